"""Compute metrics, comparisons and the confound audit from held-out scores."""
