"""Find the scans of a BIDS dataset, and read their headers and sidecars."""
