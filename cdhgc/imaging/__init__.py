"""Anatomy, BOLD, DWI, registration and tractography: images in, images and matrices out."""
