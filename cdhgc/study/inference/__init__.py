"""Build a calibrated final model that detects out-of-distribution input."""
