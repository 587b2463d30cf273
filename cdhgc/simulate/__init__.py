"""The demo cohort and test phantoms, with their ground truth."""
