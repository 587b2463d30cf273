# config/README.md lists every key. A file given with --configfile needs only those it changes.

bids: demo # a BIDS root, a list of roots (one a site), or "demo": a simulated cohort of raw scans
matrices: null # instead of scans: a table of participants whose `fc` and `sc` columns name files
output: results
participants: null # a list of ids, to process only those
atlas: auto # aal90 (which auto means for scans), aal116, or a directory like those in atlases/

bold:
  task: rest
  drop_volumes: 10

labels: null # a table of labels, if they are not in participants.tsv or sessions.tsv
columns: { site: site, age: age, sex: sex, group: null } # the usual names are found without this
sessions: first # each subject's earliest labelled session that passes QC; or "all"

# Derived from `diagnosis` when exactly one of its values is CN, NC, HC, TD or control. Otherwise:
# tasks:
#   ad_vs_nc: { column: diagnosis, positive: AD, negative: [NC, CN] }

models: [cdhgc, cdhgc-plus, linear] # or "all"
evaluation: { folds: 5, repeats: 1, seed: 0 }
device: auto
