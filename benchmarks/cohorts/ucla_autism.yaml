matrices: ../shared/data/cohorts/ucla_autism/participants.tsv
output: results/ucla_autism
models: [cdhgc, cdhgc-plus, cdhgc-plus-no-hypergraph, linear, tangent]
