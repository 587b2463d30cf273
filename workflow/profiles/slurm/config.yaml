# snakemake --workflow-profile slurm; docs/cluster.md has the rest.
executor: slurm
jobs: 100
# Each retry asks for twice the memory and time.
retries: 2
# A shared file system may show a node's files late.
latency-wait: 60
# A session's jobs take seconds each, so they go to the scheduler as one.
groups:
  simulate_person: session
  process_t1w: session
  process_bold: session
  process_dwi: session
  binarise_sc: session
  draw_visit: session
# A path in a job's command then meets one shell, not two.
slurm-pass-command-as-script: true
slurm-init-seconds-before-status-checks: 10

# As in the default profile, which this one replaces.
rerun-incomplete: true
keep-going: true
scheduler: greedy
quiet: host
nolock: true
