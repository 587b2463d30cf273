"""Time and peak memory of each imaging job on one large simulated subject, through `cdhgc run`.

    python benchmarks/large_scans.py [--share 0.35] [--threads 2]

A 1,000-volume multiband BOLD at 2.4 mm, a DWI of 200 volumes at 1.5 mm, and 400 regions.
"""

import argparse
import json
import os
import sys
import tempfile
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import nibabel as nib
import numpy as np
import pandas as pd
from measure import measure, print_hardware, print_table
from scipy.cluster.vq import kmeans2

from cdhgc.dataset.atlas import load_atlas
from cdhgc.dataset.derivatives import find_product, read_status
from cdhgc.dataset.files import read_own_matrix, write_json, write_table
from cdhgc.simulate import activity, fibres, scanner
from cdhgc.simulate.demo import plan_session, write_description
from cdhgc.simulate.head import Head, load_colin
from cdhgc.simulate.settings import DemoSettings
from cdhgc.simulate.subject import write_dwi, write_scan

REGIONS, FRAMES, TR, MULTIBAND, DWI_VOLUMES = 400, 1000, 0.8, 6, 200
STEM, EDGES = "sub-sim01", np.triu_indices(90, 1)


def write_atlas(directory: Path, rng: np.random.Generator) -> np.ndarray:
    """Split AAL90's regions, where the truth is known. Returns each piece's region, from 0."""
    drawn = load_colin().labels
    sizes = np.bincount(drawn.data.ravel())[1:]
    pieces = 1 + np.diff(np.rint(np.cumsum([0, *sizes]) / sizes.sum() * (REGIONS - 90))).astype(int)
    labels = np.zeros(drawn.shape, np.int16)
    for region, count in enumerate(pieces):
        where = drawn.data == region + 1
        _, piece = kmeans2(drawn.points(where), count, minit="++", rng=rng)
        labels[where] = 1 + pieces[:region].sum() + piece
    directory.mkdir()
    drawn.like(labels).save(directory / "labels.nii.gz")
    write_table(
        directory / "regions.tsv", pd.DataFrame({"name": [f"P{n}" for n in range(REGIONS)]})
    )
    files = {"Labels": "labels.nii.gz", "Template": load_atlas("aal90").template}
    write_json(directory / "atlas.json", {"Name": "Split", **files})
    return np.repeat(np.arange(90), pieces)


def simulate_shifts(rng: np.random.Generator, frames: int, step: float) -> np.ndarray:
    """Poses without rotation, which are far quicker to simulate."""
    return scanner.make_rigid_poses(
        np.cumsum(rng.normal(0, step, (frames, 6)), axis=0) * np.repeat([1, 0], 3)
    )


def write_subject(root: Path, share: float, rng: np.random.Generator) -> dict[str, np.ndarray]:
    """Returns the true connectomes."""
    write_description(root, DemoSettings(people=1))
    session, head = plan_session(root, 1), Head.random(rng)
    write_scan(session.t1w, scanner.simulate_t1w(head, 0.8, rng))

    frames, grid = round(share * FRAMES), scanner.make_centred_grid((216, 216, 144), 2.4)
    signals = activity.simulate_activity(rng, frames, TR, patient=False)
    # The times make the job correct them, though these slow signals hardly change within a volume.
    times = np.tile(np.linspace(0, TR, grid.shape[2] // MULTIBAND, endpoint=False), MULTIBAND)
    sidecar = {"TaskName": "rest", "RepetitionTime": TR, "SliceTiming": times}
    series = activity.simulate_bold(head, signals, simulate_shifts(rng, frames, 0.03), rng, grid)
    write_scan(replace(session.bold[0].scan, metadata=sidecar), series)

    volumes, grid = round(share * DWI_VOLUMES), scanner.make_centred_grid((210, 210, 138), 1.5)
    bvals = np.where(np.arange(volumes) % 20, 1000 + 1000 * (np.arange(volumes) % 2), 0)
    directions = fibres.make_spiral_directions(volumes) * (bvals > 0)[:, None]
    bundles = fibres.build_subject_bundles(head, rng, patient=False)
    series = fibres.simulate_dwi(
        head, bundles, bvals, directions, simulate_shifts(rng, volumes, 0.1), rng, grid
    )
    write_dwi(session.dwi[0].scan, series, bvals, directions)
    return {"fc": np.corrcoef(signals.T), "sc": fibres.compute_true_sc(bundles, 90)}


def format_agreement(found: np.ndarray, truth: np.ndarray, parents: np.ndarray, stage: str) -> str:
    """Over pairs of AAL90's regions: the mean of their pieces' FC, or the sum of their counts."""
    members = np.eye(90)[parents]
    total, known = (members.T @ x @ members for x in (np.nan_to_num(found), np.isfinite(found)))
    pooled = (total / np.maximum(known, 1) if stage == "fc" else total)[EDGES]
    return f"r = {np.corrcoef(pooled[known[EDGES] > 0], truth[EDGES][known[EDGES] > 0])[0, 1]:.3f}"


def measure_rows(directory: Path, share: float, threads: int) -> Iterator[list[str]]:
    bids, output_directory, rng = directory / "bids", directory / "out", np.random.default_rng(21)
    parents, truth = write_atlas(directory / "atlas", rng), write_subject(bids, share, rng)
    program, session = Path(sys.executable).with_name("cdhgc"), plan_session(bids, 1)
    flags = ["--cores", threads, "--config", f"atlas={json.dumps(str(directory / 'atlas'))}"]
    for stage, scan in {
        "anat": session.t1w,
        "fc": session.bold[0].scan,
        "sc": session.dwi[0].scan,
    }.items():
        took, status = (
            measure(program, "run", bids, output_directory, stage, *flags),
            read_status(output_directory, STEM, stage),
        )
        shape = nib.load(scan.path).shape
        image_mb, result = 4 * np.prod(shape) / 1e6, status.reason or status.status
        if stage in truth and status.status == "included":
            found = read_own_matrix(find_product(output_directory, STEM, stage, stage))
            result = format_agreement(found, truth[stage], parents, stage)
        times = [f"{took.seconds:.0f}", f"{took.cpu_seconds:.0f}"]
        memory = [f"{took.peak_mb:.0f}", f"{took.peak_mb / image_mb:.2f}" * (stage in truth)]
        yield [
            f"`{stage}`",
            " x ".join(map(str, shape)),
            f"{image_mb:.0f}",
            *times,
            *memory,
            result,
        ]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--share", type=float, default=1, help="of the volumes; FC needs 0.35")
    parser.add_argument("--threads", type=int, default=os.cpu_count())
    options = parser.parse_args()
    print_hardware()
    print(
        f"Simulated; {REGIONS} regions, {options.threads} threads. Memory includes Snakemake's.\n"
    )
    header = ["Target", "Image", "MB as float32", "Seconds", "CPU seconds", "Peak MB"]
    with tempfile.TemporaryDirectory() as scratch:
        table = measure_rows(Path(scratch), options.share, options.threads)
        print_table([*header, "Times the image", "Against the truth"], table)
