"""The colours that pages, images and figures share. Each pair survives colour blindness."""

INK = "#1c2733"
MUTED = "#66727f"
RULE = "#d9dee4"
MISSING = "#b4bac1"
SIMULATED = "#7a3fb0"
POSITIVE = "#c8502c"
NEGATIVE = "#2b6cb0"

DIVERGING = ("#0b2f5b", NEGATIVE, "#93bfe0", "#f8f8f6", "#f2b48f", POSITIVE, "#651410")
SEQUENTIAL = ("#f8f8f6", "#cfe8d5", "#74c0b4", "#2488a3", "#1f4b8e", "#111c44")
GREYS = ("#000000", "#ffffff")
