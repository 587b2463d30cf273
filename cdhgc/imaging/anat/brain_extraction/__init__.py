"""Brain extraction from a T1w, with the architecture and weights of deepbet."""
