"""Stub for run_job.py: write a job's outputs and completion record, and log that it ran."""

import json
import os
import sys
from pathlib import Path

os.chdir(sys.argv[2])
parameters = json.load(sys.stdin)
record = Path(parameters["record"])
name = record.relative_to(".cdhgc").with_suffix("").as_posix()
if name == os.environ.get("FAIL_JOB"):
    sys.exit("The disk is full.")

files = []
for path in map(Path, parameters["outputs"]):
    (path.parent if path.suffix else path).mkdir(parents=True, exist_ok=True)
    content = {"skipped": None}
    if path.name.endswith("_status.json"):
        content = {"status": "included"}
        files.append(path.with_name(path.name.replace("status.json", "product.tsv")))
        files[-1].touch()
    if path.suffix:
        files.append(path)
        path.write_text(json.dumps(content))
record.parent.mkdir(parents=True, exist_ok=True)
record.write_text(
    json.dumps({"fingerprint": parameters["fingerprint"], "files": list(map(str, files))})
)
with Path(os.environ["JOBS_RUN"]).open("a") as log:
    print(name, file=log)
