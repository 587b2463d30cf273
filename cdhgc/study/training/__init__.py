"""Fit classifiers on folds: covariate adjustment, the training loop and cross-validation."""
