"""Time `check` and a run with nothing to do: python benchmarks/planning.py [SUBJECTS ...]"""

import gzip
import json
import sys
import tempfile
from pathlib import Path

import nibabel as nib
import numpy as np
from measure import measure, print_hardware, print_table

from cdhgc.config import load_config
from cdhgc.dataset.files import write_json
from cdhgc.jobs.parameters import create_empty_outputs, write_completion_record
from cdhgc.planning.launch import build_invocation
from cdhgc.planning.output import claim_output
from cdhgc.planning.plan import Plan
from cdhgc.planning.study import read_study

CDHGC = Path(sys.executable).with_name("cdhgc")
PRODUCTS_A_SCAN = 5
SNAKEMAKE_WITHOUT_PAUSES = """
import snakemake.cli, snakemake.executors.touch
snakemake.executors.touch.Executor.SLEEPING_TIME = 0
snakemake.cli.main()
"""


def write_dataset(root: Path, subject_count: int) -> None:
    """Tiny images: no command here reads a voxel."""
    root.mkdir()
    image = nib.Nifti1Image(np.zeros((8, 8, 8, 7), np.int16), np.diag([20.0, 20, 20, 1]))
    image.header.set_zooms((20, 20, 20, 2))
    scan = gzip.compress(image.to_bytes())
    directions = np.random.default_rng(0).normal(size=(3, 7))
    np.savetxt(root / "dwi.bvec", directions / np.linalg.norm(directions, axis=0))
    np.savetxt(root / "dwi.bval", [[0] + [1000] * 6])
    sidecar = json.dumps({"RepetitionTime": 2, "SliceTiming": [n / 4 for n in range(8)]})
    rows = ["participant_id\tdiagnosis"]
    for number in range(subject_count):
        subject = f"sub-{number:05}"
        rows.append(f"{subject}\t{('AD', 'NC')[number % 2]}")
        for directory, name in (("anat", "T1w"), ("func", "task-rest_bold"), ("dwi", "dwi")):
            (root / subject / directory).mkdir(parents=True)
            stem = root / subject / directory / f"{subject}_{name}"
            stem.with_suffix(".nii.gz").write_bytes(scan)
            stem.with_suffix(".json").write_text(sidecar)
    (root / "participants.tsv").write_text("\n".join(rows))


def write_results(bids: Path, output_directory: Path) -> None:
    """Empty stand-ins for every job's files, with the records that a real run leaves of them."""
    study = read_study(load_config({"bids": str(bids), "output": str(output_directory)}))
    claim_output(output_directory, "scans", simulated=False)
    for step in Plan(study, study.atlas):
        create_empty_outputs(output_directory / path for path in step.parameters.outputs)
        first = output_directory / step.outputs[0]
        if first.name.endswith("_status.json"):
            products = {str(n): f"{first.stem}{n}.tsv" for n in range(PRODUCTS_A_SCAN)}
            create_empty_outputs(map(first.with_name, products.values()))
            write_json(first, {"status": "included", "products": products})
        elif first.name == "task.json":
            write_json(first, {"skipped": None})
        write_completion_record(output_directory, step.parameters)
    unbounded = ["--cores", "100000", "--resources", f"mem_mb={10**9}"]
    for forced in (["--forceall"], []):  # The first leaves cohort.tsv newer than the report.
        command, environment = build_invocation(
            bids, output_directory, ["--touch", *forced, *unbounded], {}
        )
        arguments = command[command.index("snakemake") + 1 :]
        measure(sys.executable, "-c", SNAKEMAKE_WITHOUT_PAUSES, *arguments, env=environment)


def time_commands(subject_count: int) -> list[float]:
    with tempfile.TemporaryDirectory() as scratch:
        bids, output_directory = Path(scratch, "bids"), Path(scratch, "out")
        write_dataset(bids, subject_count)
        check = measure(CDHGC, "run", bids, output_directory, "check")
        write_results(bids, output_directory)
        idle = measure(CDHGC, "run", bids, output_directory)
        assert "Nothing to be done" in idle.output, idle.output
        return [check.seconds, idle.seconds]


if __name__ == "__main__":
    sizes = list(map(int, sys.argv[1:])) or [100, 1000]
    print_hardware()
    seconds = np.array(list(map(time_commands, sizes))).T
    print_table(
        [
            "Command",
            *(f"{subject_count:,} subjects" for subject_count in sizes),
            "Last size against the one before",
        ],
        (
            [name, *(f"{x:.1f} s" for x in row), f"{row[-1] / row[-2:][0]:.1f}x"]
            for name, row in zip(["`check`", "A run with nothing to do"], seconds, strict=True)
        ),
    )
