"""Estimate and correct susceptibility distortion."""
