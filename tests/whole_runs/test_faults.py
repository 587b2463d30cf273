"""Whatever stops a run, no partial file passes for a result, and the next run finishes it."""

import itertools
import os
import random
import shlex
import signal
import subprocess
import time
from contextlib import suppress

import psutil
import pytest

from cdhgc.dataset.files import read_table

GO_ON = "run the same command to go on"
# Each rule with the end of its log's name, in the order of a run.
STAGES = {
    "import_matrices": "import",
    "process_t1w": "_anat",
    "process_bold": "_fc",
    "process_dwi": "_sc",
    "binarise_sc": "_topology",
    "assemble_task": "assemble",
    "cross_validate": "_repeat-1",
    "fit_final_model": "_final",
    "evaluate_task": "evaluate",
    "explain_task": "explain",
    "write_report": "report",
}


def power_cut(run):
    os.killpg(run.pid, signal.SIGKILL)


def ctrl_c(run):
    os.killpg(run.pid, signal.SIGINT)


def scheduler_ends_it(run):
    os.killpg(run.pid, signal.SIGTERM)


def only_snakemake_dies(run):
    run.kill()


def only_jobs_die(run):
    for job in psutil.Process(run.pid).children(recursive=True):
        job.kill()


def seconds_of(stage, output_directory):
    """How long the stage's shortest job took; None if the study has no such stage."""
    records = output_directory.glob(f"logs/**/*{stage}.benchmark.tsv")
    return min((read_table(record)["s"][0] for record in records), default=None)


def wait_for(stage, run, output_directory):
    started = time.time()
    while run.poll() is None:
        if any(
            log.stat().st_mtime > started for log in output_directory.glob(f"logs/**/*{stage}.log")
        ):
            return True
        time.sleep(0.02)
    return False


def test_a_run_is_killed_in_every_stage(trial):
    runner, chance = trial.runner, random.Random(int(os.environ.get("FAULT_SEED", 0)))
    kills = [power_cut, ctrl_c, scheduler_ends_it, only_snakemake_dies, only_jobs_die]
    chance.shuffle(kills)
    seconds = {
        rule: seconds_of(log, trial.undisturbed.output_directory) for rule, log in STAGES.items()
    }
    for rule, kill in zip(filter(seconds.get, STAGES), itertools.cycle(kills)):
        delay, is_killed = chance.uniform(0, seconds[rule]), False
        while not is_killed:  # Sooner each time that the stage ends first.
            run = runner.start("--forcerun", rule, "--until", rule)
            assert wait_for(STAGES[rule], run, runner.output_directory), runner.printed
            time.sleep(delay)
            with suppress(ProcessLookupError, psutil.Error):
                kill(run)
            is_killed, delay = bool(run.wait()), delay / 2
        assert "Traceback" not in runner.printed
        assert run.returncode < 0 or GO_ON in runner.printed
        if kill is not only_snakemake_dies:  # Whose jobs are still at work.
            trial.assert_nothing_is_partial()
    trial.assert_next_run_recovers()


def on_small_disk(runner, spare_bytes):
    """A prefix under which the output and temporary directories have only so much room left."""
    used = sum(4096 + path.stat().st_size for path in runner.directory.rglob("*") if path.is_file())
    here, disk = shlex.quote(str(runner.directory)), shlex.quote(f"{runner.directory}.disk")
    script = f"""
        mkdir -p {disk} && mount -t tmpfs -o size={used + spare_bytes} none {disk} || exit 99
        mkdir -p {here}/out
        for x in out tmp; do cp -a {here}/$x {disk} && mount --bind {disk}/$x {here}/$x; done
        "$@"; status=$?
        for x in out tmp; do umount {here}/$x; rm -r {here}/$x; cp -a {disk}/$x {here}; done
        exit $status"""
    return ["unshare", "--map-root-user", "--mount", "sh", "-c", script, "sh"]


def test_the_disk_fills_up(trial):
    if subprocess.run("unshare --map-root-user --mount true", shell=True).returncode:
        pytest.skip("this user cannot mount a small disk")
    runner, chance = trial.runner, random.Random(int(os.environ.get("FAULT_SEED", 0)))
    runner.directory.mkdir(exist_ok=True)
    files = (path for path in trial.undisturbed.output_directory.rglob("*") if path.is_file())
    needed = sum(path.stat().st_size for path in files)
    for _ in range(3):
        prefix = on_small_disk(runner, int(chance.uniform(0.05, 0.25) * needed))
        assert runner.start(prefix=prefix).wait() not in (0, 99), runner.printed
        assert "Free some space" in runner.printed, runner.printed
        assert "Traceback" not in runner.printed, runner.printed
        trial.assert_nothing_is_partial()
    trial.assert_next_run_recovers()


def test_memory_is_capped(trial):
    runner, failures = trial.runner, 0
    for megabytes in (300, 700, 1300):
        if runner.start(prefix=["prlimit", f"--data={megabytes * 10**6}"]).wait(600) == 0:
            break
        failures += 1
        assert "memory" in runner.printed, runner.printed
        trial.assert_nothing_is_partial()
    assert failures
    trial.assert_next_run_recovers()


def test_a_second_run_into_the_directory_is_refused_whatever_its_settings(trial):
    runner = trial.runner
    first = runner.start()
    assert wait_for("", first, runner.output_directory)
    os.kill(first.pid, signal.SIGSTOP)
    second = runner.start(topology={"density": 0.3}).wait()
    os.kill(first.pid, signal.SIGCONT)
    assert second and "Another run is writing" in runner.printed
    assert first.wait() == 0
    trial.assert_next_run_recovers()
