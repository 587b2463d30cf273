"""Splits, training, metrics, explanation and saved models."""
