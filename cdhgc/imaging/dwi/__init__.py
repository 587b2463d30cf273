"""Compute structural connectivity from DWI runs."""
