"""Find scans, read labels, check input, import matrices, name and write outputs."""
