"""cdhgc-plus: several paths to a score, each weighed by how well it predicts held-out subjects."""
