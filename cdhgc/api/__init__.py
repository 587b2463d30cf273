"""The implementations of `cdhgc.load_cohort` and `cdhgc.load_model`."""
