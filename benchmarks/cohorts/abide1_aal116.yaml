# FC only, so `all` means the models that need no SC.
matrices: ../shared/data/cohorts/abide1_aal116/participants.tsv
output: results/abide1_aal116
models: all
