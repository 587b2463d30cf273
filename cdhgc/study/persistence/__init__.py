"""Read and write model directories and task results."""
