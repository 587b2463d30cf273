# Snakemake, conda and cdhgc itself, at the versions in constraints.txt.
name: cdhgc
channels:
  - conda-forge
dependencies:
  - python=3.14
  - conda>=24.7.1 # --use-conda needs conda itself, not mamba
  - packaging<26 # as Snakemake requires
  - pip
  - pip:
      - --constraint constraints.txt
      - --editable .
