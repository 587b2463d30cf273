"""Import connectivity matrices that other tools wrote."""
