"""The compared methods, one a file. docs/baselines.md lists their sources and our choices."""
