"""A study's figures, drawn with matplotlib and fit for a manuscript."""
