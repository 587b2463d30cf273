matrices: ../shared/data/cohorts/lausanne_schizophrenia/participants.tsv
output: results/lausanne_schizophrenia
models: all
