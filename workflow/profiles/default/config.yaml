# After a kill, redo the jobs that were running. After a failure, finish everyone else.
rerun-incomplete: true
keep-going: true
# The optimal scheduler spends seconds on each choice among thousands of equal jobs.
scheduler: greedy
quiet: host
# The workflow locks the output directory itself, with a lock that a kill does not leave behind.
nolock: true
