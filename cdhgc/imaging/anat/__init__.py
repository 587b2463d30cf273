"""Segment a T1w, and label it with an atlas."""
