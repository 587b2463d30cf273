"""The SLURM profile, against the cluster that one_node_slurm.sh starts, and no other."""

import os
import signal
import subprocess
import time
import uuid
from pathlib import Path

import pytest

from tests.whole_runs.runner import differing

CONFIG = Path("/etc/slurm/slurm.conf")
PROFILE = (
    *("--workflow-profile", "slurm", "--slurm-status-command", "squeue", "--slurm-no-account"),
    *("--slurm-init-seconds-before-status-checks", "1", "--seconds-between-status-checks", "1"),
    *("--default-resources", "slurm_partition=main"),
    *("--set-resources", "cross_validate:slurm_partition=main"),
)

pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(
        not CONFIG.exists() or "one_node_slurm.sh" not in CONFIG.read_text(),
        reason="run tests/whole_runs/one_node_slurm.sh start first",
    ),
]


def submitted(runner):
    """The run's cluster jobs, oldest first."""
    fields = ("JobID", "Comment", "State", "MinMemory", "tres-per-job", "WorkDir")
    command = ["squeue", "-h", "-t", "all", "-S", "i", "-O", ":0|,".join(fields) + ":0"]
    lines = subprocess.check_output(command, text=True).splitlines()
    jobs = [dict(zip(fields, line.split("|"), strict=True)) for line in lines]
    return [job for job in jobs if job["WorkDir"] == str(runner.output_directory)]


def first_running(runner):
    while not (running := [job for job in submitted(runner) if job["State"] == "RUNNING"]):
        time.sleep(0.2)
    return running[0]


@pytest.fixture
def runner(trial):
    trial.runner.directory /= (
        f"my study {uuid.uuid4()}"  # SLURM remembers earlier tests' directories.
    )
    return trial.runner


def test_the_results_are_a_local_runs_even_if_a_job_has_to_be_retried(trial, runner):
    run = runner.start(*PROFILE)
    victim = first_running(runner)
    subprocess.run(["scancel", victim["JobID"]], check=True)
    assert run.wait() == 0, runner.printed
    assert not differing(runner.results(), trial.undisturbed.results())

    jobs = submitted(runner)
    failed = [job for job in jobs if job["State"] != "COMPLETED"]
    assert [job["JobID"] for job in failed] == [victim["JobID"]]
    alike = [megabytes(job) for job in jobs if job["Comment"] == victim["Comment"]]
    assert max(alike) == 2 * megabytes(victim)
    for job in jobs:
        assert ("gpu" in job["tres-per-job"]) == ("_cdhgc" in job["Comment"]), job
    sessions = [job for job in jobs if job["Comment"].startswith("rule_session")]
    assert len(sessions) == (7 if runner.source.is_dir() else 0)  # Six subjects, and the retry.


def megabytes(job):
    size = job["MinMemory"]
    return float(size[:-1]) * {"M": 1, "G": 1024}[size[-1]]


@pytest.mark.parametrize("trial", ["matrices"], indirect=True)
def test_the_jobs_of_a_run_that_lost_its_login_do_no_harm_to_the_next(trial, runner):
    run = runner.start(*PROFILE, topology={"density": 0.3})
    first_running(runner)
    os.killpg(run.pid, signal.SIGKILL)
    trial.assert_next_run_recovers()
