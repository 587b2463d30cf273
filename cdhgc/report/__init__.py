"""Figures and HTML pages, built from output files only."""
