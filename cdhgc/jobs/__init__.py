"""What each Snakemake rule runs: read files, call the library, write files."""
