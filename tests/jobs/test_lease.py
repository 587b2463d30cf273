import errno
import os
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import pytest

from cdhgc.errors import InputError
from cdhgc.jobs import lease
from cdhgc.jobs.lease import Lease

JOB = """
import pathlib, sys, tempfile, time
from cdhgc.jobs import lease
lease._BEAT_SECONDS = 0.05
lease.join_run(pathlib.Path(sys.argv[1]))
with lease.use_scratch_directory():
    print(tempfile.gettempdir(), flush=True)
    time.sleep(60)
"""


@pytest.fixture(autouse=True)
def quick_beat(monkeypatch):
    monkeypatch.setattr(lease, "_BEAT_SECONDS", 0.05)


def start_job(directory, **environment):
    command = [sys.executable, "-c", JOB, directory]
    return subprocess.Popen(
        command, stdout=subprocess.PIPE, text=True, env=os.environ | environment
    )


def test_one_run_at_a_time_holds_the_directory(tmp_path):
    with closing(Lease(tmp_path)), pytest.raises(InputError, match="Another run"):
        Lease(tmp_path)
    with closing(Lease(tmp_path)) as later:
        assert not later.resumes


def test_without_file_locks_a_live_run_is_told_from_a_dead_one(tmp_path, monkeypatch):
    def no_locks(*arguments):
        raise OSError(errno.ENOLCK, "No locks available")

    monkeypatch.setattr(lease.fcntl, "flock", no_locks)
    with closing(Lease(tmp_path)), pytest.raises(InputError, match="Another run"):
        Lease(tmp_path)
    (tmp_path / ".cdhgc.run").write_text("dead another-host")
    with closing(Lease(tmp_path)) as later:
        assert later.resumes


def test_the_jobs_of_a_killed_run_end_before_the_next_run_begins(tmp_path):
    (tmp_path / ".cdhgc.run").write_text("killed another-host")
    with start_job(tmp_path, CDHGC_RUN="killed") as running:
        scratch = Path(running.stdout.readline().strip())
        assert scratch.name.startswith("cdhgc-killed") and scratch.is_dir()
        Lease(tmp_path).close()
        assert running.wait(1) == 1 and not scratch.exists()
    with start_job(tmp_path, CDHGC_RUN="killed") as still_queued:
        assert still_queued.wait() == 1 and not still_queued.stdout.read()
