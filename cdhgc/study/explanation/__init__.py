"""Find the regions and hyperedges that separate the classes."""
