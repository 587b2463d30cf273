"""Plan a run for Snakemake: which jobs there are, what each depends on, and what the user sees."""
