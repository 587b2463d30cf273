"""Shorten what Snakemake prints to a line for each job, and the cause of any failure."""

import logging
import re
import time
from collections.abc import Callable
from pathlib import Path

from snakemake.workflow import NOTHING_TO_BE_DONE_MSG
from snakemake_interface_logger_plugins.common import LogEvent

from cdhgc.faults import MORE_MEMORY
from cdhgc.jobs.parameters import DONE

_CHATTER = re.compile(
    r"Select jobs to execute|Execute \d|Activating conda|Touching output file|Using shell"
    r"|Conda environments: ignored|Rules claiming more|Job \S+ has been submitted"
    r"|Assuming unrestricted|Provided resources|WorkflowError:\sAt least one job|Exiting because"
)
_QUIET = (LogEvent.JOB_FINISHED, LogEvent.JOB_STARTED)
_KILLED = re.compile(r"exit status 137|died with <Signals.SIGKILL")
_INTERRUPTIONS = ("Will exit after finishing", "Terminating processes on user request")
_LAST_LINES = 20
_LONG_SILENCE_SECONDS = 30


def register_idle_callback(action: Callable[[], None]) -> None:
    """Call `action` if there is nothing to be done: Snakemake then runs none of its handlers."""

    def watch(record: logging.LogRecord) -> bool:
        if record.msg == NOTHING_TO_BE_DONE_MSG:
            action()
        return True

    logging.getLogger("snakemake.logging").addFilter(watch)


def shorten_job_messages() -> None:
    """Shorten what Snakemake prints about each job. Its log file keeps everything."""
    logging.raiseExceptions = False  # On a full disk, each line would bring a traceback.
    for handler in logging.getLogger("snakemake.logging").handlers:
        if handler.name == "DefaultStreamHandler" and handler.formatter:
            handler.setFormatter(formatter := _Brief(handler.formatter))
            handler.addFilter(formatter.is_shown)


class _Brief(logging.Formatter):
    def __init__(self, usual: logging.Formatter) -> None:
        super().__init__()
        self.usual = usual
        self.percent = 0
        self.last_line_at = time.time()
        self.is_interrupted = False

    def is_shown(self, record: logging.LogRecord) -> bool:
        fields = vars(record)
        self.is_interrupted |= str(record.msg).startswith(_INTERRUPTIONS)
        if (event := fields.get("event")) == LogEvent.PROGRESS:
            self.percent = 100 * fields["done"] // fields["total"]
            # A cluster's jobs are all announced as they are queued, hours before they end.
            return record.created - self.last_line_at > _LONG_SILENCE_SECONDS
        if event == LogEvent.JOB_INFO:
            return bool(fields["rule_msg"]) and not fields["indent"]  # Its group has the line.
        if event == LogEvent.JOB_ERROR and fields["log"]:
            log = Path(fields["log"][0])
            last = "".join(_read_log_tail(log)[-1:])
            # When a group fails, so do those of its jobs that succeeded or never began.
            is_bystander = fields["indent"] and (last == DONE or not log.exists())
            return not (is_bystander or self.is_interrupted or last == "KeyboardInterrupt")
        if _is_shell_error(record):
            return bool(_KILLED.search(record.getMessage()))
        return event not in _QUIET and not _CHATTER.match(str(record.msg))

    def format(self, record: logging.LogRecord) -> str:
        fields = vars(record)
        event, now = fields.get("event"), f"{self.formatTime(record, '%H:%M:%S')} {self.percent:3}%"
        self.last_line_at = record.created
        if event == LogEvent.PROGRESS:
            return f"{now}  {fields['done']} of {fields['total']} jobs are done"
        if event == LogEvent.JOB_INFO:
            return f"{now}  {fields['rule_msg']}"
        if event == LogEvent.GROUP_INFO:
            sessions = {job.wildcards.get("stem") or job.wildcards[0] for job in fields["jobs"]}
            return f"{now}  Scans of {', '.join(sorted(sessions))}"
        if event == LogEvent.GROUP_ERROR:
            logs = "".join(f" The scheduler's log is {log}." for log in fields["aux_logs"])
            return f"The cluster job of a session failed.{logs}"
        if _is_shell_error(record):
            return f"A job was killed, most likely for lack of memory. {MORE_MEMORY}"
        if event == LogEvent.JOB_ERROR and fields["log"]:
            log = Path(fields["log"][0]).absolute()
            title = f"Error in rule {fields['rule_name']}. The end of {log}:"
            cause = [fields["rule_msg"]] if fields["rule_msg"] else []  # What a scheduler said.
            return "\n    ".join(
                [
                    title,
                    *(_read_log_tail(log) or ["It is empty. Is space or memory short?"]),
                    *cause,
                ]
            )
        return self.usual.format(record)


def _is_shell_error(record: logging.LogRecord) -> bool:
    """It would repeat the job's whole order; the job's own error follows."""
    return vars(record).get("exception") in ("CalledProcessError", "RuleException")


def _read_log_tail(log: Path) -> list[str]:
    return log.read_text(errors="replace").splitlines()[-_LAST_LINES:] if log.exists() else []
