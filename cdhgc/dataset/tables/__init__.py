"""Read tables of subjects: ids, labels, covariates, dates and kinship."""
