"""Carry out one `JobParameters`, read from standard input, in the output directory."""

import json
import logging
import signal
import sys
from importlib import import_module
from pathlib import Path

from pydantic import TypeAdapter

from cdhgc import faults, startup
from cdhgc.jobs import lease
from cdhgc.jobs.parameters import DONE, JobParameters, create_empty_outputs, write_completion_record


def run_job(parameters: JobParameters) -> None:
    parameters.record.unlink(missing_ok=True)
    if parameters.unless_skipped and json.loads(parameters.unless_skipped.read_bytes())["skipped"]:
        create_empty_outputs(parameters.outputs)
    else:
        TypeAdapter(import_module(parameters.module).Job).validate_python(parameters.job).run()
    write_completion_record(Path(), parameters)


if __name__ == "__main__":
    startup.configure_gc()
    logging.basicConfig(stream=sys.stdout, format="%(asctime)s %(message)s", datefmt="%H:%M:%S")
    logging.raiseExceptions = False  # On a full disk, each line would bring a traceback.
    logging.getLogger("cdhgc").setLevel(logging.INFO)
    # Unwinding removes the scratch files when a scheduler ends the job.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with faults.report_errors():
        lease.join_run(Path())
        with lease.use_scratch_directory():
            run_job(TypeAdapter(JobParameters).validate_json(sys.stdin.buffer.read()))
    print(DONE)
