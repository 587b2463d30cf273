import logging
import time

import snakemake.api  # noqa: F401 (Snakemake's modules import only in this order)
from snakemake_interface_logger_plugins.common import LogEvent

from cdhgc.planning.progress import shorten_job_messages


def test_finished_jobs_get_a_line_only_after_a_long_silence(capsys, monkeypatch):
    handler, logger = logging.StreamHandler(), logging.getLogger("snakemake.logging")
    handler.name, handler.formatter = "DefaultStreamHandler", logging.Formatter()
    monkeypatch.setattr(logger, "handlers", [handler])
    monkeypatch.setattr(logging, "raiseExceptions", True)  # So that it is put back afterwards.
    shorten_job_messages()
    for done, seconds in enumerate([5, 40, 50, 80], 1):
        fields = {"event": LogEvent.PROGRESS, "done": done, "total": 8}
        handler.handle(logging.makeLogRecord(fields | {"created": time.time() + seconds}))
    lines = [line[9:] for line in capsys.readouterr().err.splitlines()]
    assert lines == [" 25%  2 of 8 jobs are done", " 50%  4 of 8 jobs are done"]
