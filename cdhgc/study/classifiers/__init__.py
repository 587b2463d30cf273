"""Adapt each kind of model to the `Classifier` protocol."""
