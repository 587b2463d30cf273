"""Compute functional connectivity from BOLD runs."""
