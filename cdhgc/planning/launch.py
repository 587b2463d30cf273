"""Start the bundled workflow from anywhere, with Snakemake's state in the output directory."""

import argparse
import json
import os
import subprocess
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NoReturn

from cdhgc import BUNDLE
from cdhgc.config import Config, load_config
from cdhgc.dataset.files import read_table
from cdhgc.errors import InputError
from cdhgc.planning.output import require_usable
from cdhgc.planning.ownership import release_directory, require_same_source

# Not --config or --configfile: Snakemake keeps only the last of each, and those are the user's.
_VARIABLE = "CDHGC_LAUNCH"
_PLACING_FLAGS = ("-e", "--executor", "--profile", "-j", "--jobs")


def exec_workflow(source: str, output_directory: Path, snakemake_args: Sequence[str]) -> NoReturn:
    """Replace this process with Snakemake's, so that a signal to the command reaches it."""
    command, environment = build_invocation(source, output_directory, snakemake_args, {})
    os.execve(command[0], command, environment)


def build_connectomes(
    source: Path,
    output_directory: Path,
    settings: Mapping[str, Any],
    snakemake_args: Sequence[str] = (),
) -> None:
    """Run the `connectomes` target on subjects who need no labels."""
    # A clone's config.yaml describes the training study. Snakemake drops it only for a --config.
    arguments = ["connectomes", "--config", "device=cpu", "--replace-workflow-config"]
    fixed = {**settings, "tasks": {}}
    release_directory(output_directory)
    command, environment = build_invocation(
        source, output_directory, [*arguments, *snakemake_args], fixed
    )
    (table := output_directory / "cohort.tsv").unlink(
        missing_ok=True
    )  # It may be of other subjects.
    with subprocess.Popen(command, env=environment) as snakemake:
        try:
            snakemake.wait()
        except KeyboardInterrupt:  # Snakemake got it too, and needs time to stop its jobs.
            snakemake.wait()
    if snakemake.returncode:
        raise InputError(f"The connectomes of {source} could not be built; the reason is above.")
    if not table.exists() or "pending" in read_table(table).filter(like="_status").to_numpy():
        raise InputError(
            "The connectomes are not all made, so nobody was diagnosed. Leave out flags such as "
            "--dry-run and --until."
        )


def build_invocation(
    source: str | Path,
    output_directory: Path,
    snakemake_args: Sequence[str],
    settings: Mapping[str, Any],
) -> tuple[list[str], dict[str, str]]:
    """The command and environment of a run on a BIDS root, a table of matrices or `demo`.

    `settings` are config keys that outrank any config file. A directory that cannot take the
    results is refused here, since Snakemake would write its own state into it first.
    """
    output_directory, path = output_directory.resolve(), Path(source).absolute()
    given: dict[str, Any] = {"bids": "demo", "matrices": None}
    if source == "demo":
        require_usable(output_directory, [], "demo")
    elif path.is_file():
        path = path.parent.resolve() / path.name
        require_usable(output_directory, [path], "matrices")
        require_same_source(output_directory, [path])
        given = {"matrices": str(path)}
    elif path.exists():
        require_usable(output_directory, [path.resolve()], "scans")
        if any(path.glob("sub-*")):  # Otherwise the config lists the sources inside it.
            require_same_source(output_directory, [path.resolve()])
        given["bids"] = str(path.resolve())
    else:
        raise InputError(f"{source} does not exist. Expected a BIDS root, a table or `demo`.")
    launch = {
        "base": str(Path.cwd()),
        "settings": {**settings, **given, "output": str(output_directory)},
    }
    environment = {"SNAKEMAKE_CONDA_PREFIX": str(Path.home() / ".cache" / "cdhgc" / "conda")}
    environment |= {**os.environ, _VARIABLE: json.dumps(launch)}
    placed = any(x.startswith(_PLACING_FLAGS) or x.endswith("slurm") for x in snakemake_args)
    command = [sys.executable, "-P", "-m", "snakemake", *([] if placed else ["--cores", "all"])]
    command += [
        "--snakefile",
        str(BUNDLE / "workflow" / "Snakefile"),
        "--directory",
        str(output_directory),
    ]
    return [*command, *_anchor_report(snakemake_args)], environment


def _anchor_report(arguments: Sequence[str]) -> list[str]:
    """Snakemake would write `--report FILE` in the output directory, perhaps over report.html."""
    parser = argparse.ArgumentParser(add_help=False, allow_abbrev=False)
    parser.add_argument("--report", nargs="?", const="report.html", type=Path)
    known, others = parser.parse_known_args(arguments)
    return [f"--report={known.report.absolute()}", *others] if known.report else list(arguments)


def build_config(settings: Mapping[str, Any]) -> Config:
    """Snakemake's config, under whatever `build_invocation` fixed.

    The command line names one directory, so several roots or tables inside it come from the config.
    """
    launch = json.loads(os.environ.get(_VARIABLE, "{}"))
    base, fixed = Path(launch.get("base", Path.cwd())), launch.get("settings", {})
    directory = fixed.get("bids")
    for key in ("bids", "matrices"):
        if directory and isinstance(listed := settings.get(key), list) and len(listed) > 1:
            paths = getattr(load_config({key: listed}, base), key)
            if all(Path(path).is_relative_to(directory) for path in paths):
                fixed[key] = listed
    if "bold" in fixed and isinstance(bold := settings.get("bold"), dict) and "task" in bold:
        fixed["bold"]["task"] = bold["task"]  # It only says what the new scans are called.
    return load_config({**settings, **fixed}, base)
