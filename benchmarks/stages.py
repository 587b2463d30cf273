"""Each heavy imaging stage beside its peer on simulated scans, then the whole chain on real ones.

    micromamba create --prefix PEERS --file benchmarks/peers.yml
    python benchmarks/stages.py --peers PEERS --scans SCANS [STAGE ...]

Each side is a process of its own that goes from uncompressed files to files, with the same threads.
"""

import argparse
import os
import shutil
import sys
import tempfile
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path

import nibabel as nib
import numpy as np
import stage_peers as peers
import stage_phantoms as phantoms
from measure import Measured, measure, print_hardware, print_table
from nibabel.affines import from_matvec
from scipy.io import loadmat
from scipy.spatial.transform import Rotation
from stage_cdhgc import SEEDS

from cdhgc.dataset.atlas import load_atlas
from cdhgc.dataset.bids.confounds import MOTION_PARAMETERS
from cdhgc.dataset.derivatives import find_product, read_status
from cdhgc.dataset.files import read_table
from cdhgc.imaging.dwi.counting import Tally
from cdhgc.imaging.dwi.tracking import Streamlines
from cdhgc.imaging.masks import compute_dice
from cdhgc.imaging.volume import Volume, transform_points

HERE = Path(__file__).resolve().parent
PEER_SCRIPT = f"python '{HERE / 'stage_peers.py'}'"
LPS = np.diag([-1.0, -1, 1, 1])  # ITK's axes.
STEM = "sub-01"
WARP = ("warp1Warp.nii.gz", "warp0GenericAffine.mat")


def load_voxels(name: str) -> np.ndarray:
    return np.array(Volume.load(Path(f"{name}.nii")).data, np.float32)


def measure_residual_bias() -> str:
    left = (load_voxels("truth") / np.maximum(load_voxels("result"), 1e-6))[load_voxels("mask") > 0]
    return f"{left.std() / left.mean():.1%}"


def label_dice() -> str:
    truth, found = load_voxels("truth"), load_voxels("result")
    return f"{np.mean([compute_dice(truth == k, found == k) for k in range(1, 91)]):.3f}"


def load_poses() -> np.ndarray:
    if Path("result.npy").exists():
        return np.load("result.npy")
    if Path("rigid0GenericAffine.mat").exists():
        numbers, centre = (x.ravel() for x in loadmat("rigid0GenericAffine.mat").values())
        matrix = numbers[:9].reshape(3, 3)
        return LPS @ from_matvec(matrix, numbers[9:] + centre - matrix @ centre)[None] @ LPS
    rows = np.loadtxt("mocoMOCOparams.csv", delimiter=",", skiprows=1)[:, 2:]
    if rows.shape[1] == 6:
        matrices = Rotation.from_euler("ZXY", rows[:, [2, 0, 1]]).as_matrix()
    else:
        matrices = rows[:, :9].reshape(-1, 3, 3)
    return LPS @ np.array(list(map(from_matvec, matrices, rows[:, -3:], strict=True))) @ LPS


def measure_pose_error() -> str:
    found, truth, mask = load_poses(), np.load("truth.npy"), Volume.load(Path("mask.nii"))
    if len(found) < len(truth):
        truth = truth[np.loadtxt("subset.txt", int)]
    points = mask.points(mask.data > 0)[::50]
    wrong = (found - truth)[len(found) > 1 :]  # A series' first frame is the reference.
    errors = [np.linalg.norm(transform_points(x, points), axis=1).mean() for x in wrong]
    return f"{np.mean(errors):.3f}"


def format_agreement(found: np.ndarray) -> str:
    truth, edges = np.load("truth.npy"), np.triu_indices(90, 1)
    return f"{np.corrcoef(found[edges], truth[edges])[0, 1]:.4f}"


def measure_rms_error() -> str:
    errors = (load_voxels("result") - load_voxels("truth"))[load_voxels("mask") > 0]
    return f"{np.sqrt(np.mean(errors**2)):.3g}"


def measure_tract_agreement() -> str:
    """Both sides' streamlines are counted alike."""
    labels = Volume.load(Path("labels.nii"))
    if Path("result.tck").exists():
        lines = nib.streamlines.load("result.tck").streamlines
        found = Streamlines(labels.voxels(lines.get_data()), np.array(list(map(len, lines))))
    else:
        found = Streamlines(**np.load("result.npz"))
    (tally := Tally(labels, np.ones(labels.shape), 90)).add(found)
    return format_agreement(tally.matrices(np.ones(90, bool))["sc"])


@dataclass(frozen=True)
class Peer:
    name: str
    command: str
    subset: int | None = None  # It sees so many volumes besides the first, and its time is scaled.


@dataclass(frozen=True)
class Stage:
    title: str
    accuracy: str
    score: Callable[[], str]
    peers: tuple[Peer, ...]


def declare_stage(title: str, accuracy: str, score: Callable[[], str], *rivals: Peer) -> Stage:
    return Stage(title, accuracy, score, rivals)


STAGES = {
    "bias": declare_stage(
        "Bias correction, 1 mm",
        "shading left",
        measure_residual_bias,
        Peer("ANTs N4", f"{peers.N4} -i t1w.nii -x mask.nii -o [corrected.nii,result.nii]"),
    ),
    "warp": declare_stage(
        "Template warp, 1 mm",
        "label Dice",
        label_dice,
        Peer(
            "ANTs SyNQuick",
            f"{peers.SYN_QUICK} -f brain.nii -m template.nii -o warp && "
            + peers.propagate_labels("atlas.nii", "brain.nii", "result.nii", *WARP),
        ),
    ),
    "bold_motion": declare_stage(
        "BOLD motion, 3 mm, 150 volumes",
        "mm of error",
        measure_pose_error,
        Peer("antsMotionCorr", peers.motion_corr("Rigid"), subset=20),
    ),
    "bold_to_t1w": declare_stage(
        "BOLD to T1w",
        "mm of error",
        measure_pose_error,
        Peer("ANTs SyNQuick, rigid", f"{peers.SYN_QUICK} -t r -f brain.nii -m epi.nii -o rigid"),
    ),
    "region_signals": declare_stage(
        "Region signals and FC",
        "r with the true FC",
        lambda: format_agreement(np.load("result.npy")),
        Peer("nilearn masker", f"{PEER_SCRIPT} nilearn_signals"),
    ),
    "denoising": declare_stage(
        "MP-PCA, 2 mm, 33 volumes",
        "RMS error; raw 15",
        measure_rms_error,
        Peer("dwidenoise", "dwidenoise -mask mask.nii dwi.nii result.nii"),
    ),
    "dwi_motion": declare_stage(
        "DWI motion and eddy currents",
        "mm of error",
        measure_pose_error,
        Peer("antsMotionCorr", peers.motion_corr("Affine"), subset=8),
        Peer("DIPY motion_correction", f"{PEER_SCRIPT} dipy_motion", subset=2),
    ),
    "tensor": declare_stage(
        "Tensor, FA and main axis",
        "RMS error of FA",
        measure_rms_error,
        Peer(
            "dwi2tensor, tensor2metric",
            f"{peers.TENSOR} dwi.nii dt.nii && "
            "tensor2metric -mask mask.nii -fa result.nii -vector direction.nii dt.nii",
        ),
    ),
    "tracking": declare_stage(
        "Tracking, 200,000 seeds",
        "r with the true SC",
        measure_tract_agreement,
        Peer("tckgen", f"{peers.TRACK} -seeds {SEEDS} dwi.nii result.tck"),
    ),
    "counting": declare_stage(
        "Counting, 200,000 streamlines",
        "r with the true SC",
        lambda: format_agreement(np.loadtxt("result.csv", delimiter=",")),
        Peer("tck2connectome, tcksample", peers.THREE_MATRICES),
        Peer("tck2connectome, counts alone", f"{peers.COUNT} result.csv"),
    ),
}


def take_subset(series: Path, count: int) -> float:
    """Write the first volume and `count` more, evenly spread. Returns the factor to the whole."""
    image = nib.load(series)
    volumes = np.linspace(0, image.shape[3] - 1, count + 1).round().astype(int)
    data = np.asarray(image.dataobj)
    for name, part in (("subset", data[..., volumes]), ("first", data[..., 0])):
        nib.Nifti1Image(part, image.affine, image.header).to_filename(f"{name}.nii")
    np.savetxt("subset.txt", volumes, "%d")
    return (image.shape[3] - 1) / count


def run_peer(peer: Peer, environment: Path, series: Path = Path("series.nii")) -> Measured:
    factor = take_subset(series, peer.subset) if peer.subset else 1
    path = f"{environment / 'bin'}{os.pathsep}{os.environ['PATH']}"
    took = measure("bash", "-c", peer.command, env={"PATH": path})
    if PEER_SCRIPT in peer.command:  # Python starts once, however many volumes there are.
        return replace(took, seconds=took.seconds + (factor - 1) * subtract_import_time(took))
    return replace(took, seconds=factor * took.seconds)


def subtract_import_time(took: Measured) -> float:
    return float(took.output.split()[-1])


def enter_directory(directory: Path, inputs: Path | None = None) -> None:
    """Work in a new directory, which holds only `inputs`."""
    shutil.rmtree(directory, ignore_errors=True)
    directory.mkdir()
    for path in inputs.iterdir() if inputs else ():
        (directory / path.name).symlink_to(path)
    os.chdir(directory)


def compare_stage(name: str, work: Path, environment: Path | None) -> Iterator[list[str]]:
    stage, inputs = STAGES[name], work / name
    if not inputs.exists():
        inputs.mkdir()
        getattr(phantoms, name)(inputs)
    enter_directory(work / "run", inputs)
    ours = measure(sys.executable, HERE / "stage_cdhgc.py", name)
    own = [f"{ours.seconds:.1f} ({subtract_import_time(ours):.1f})", f"{ours.peak_mb:.0f}"]
    own.append(f"{stage.score()} ({stage.accuracy})")
    if not environment:
        yield [stage.title, *own]
    for peer in stage.peers if environment else ():
        enter_directory(work / "run", inputs)
        theirs = run_peer(peer, environment)
        scaled = f", scaled from {peer.subset} volumes" * bool(peer.subset)
        compute_seconds = theirs.seconds
        if PEER_SCRIPT in peer.command and not peer.subset:
            compute_seconds = subtract_import_time(theirs)
        ratio = (
            f"{theirs.seconds / ours.seconds:.1f} "
            f"({compute_seconds / subtract_import_time(ours):.1f})"
        )
        figures = [f"{theirs.seconds:.1f}", f"{theirs.peak_mb:.0f}", stage.score()]
        yield [stage.title, *own, peer.name + scaled, *figures, ratio]


def build_fc_chain(bids: Path, output_directory: Path) -> tuple[Path, list[Peer]]:
    """The peers are spared brain extraction and the nuisance regressors: they get cdhgc's."""
    atlas, brain = load_atlas("aal90"), find_product(output_directory, STEM, "anat", "t1w")
    t1w, bold = (next(bids.glob(f"sub-*/*/*_{x}.nii.gz")) for x in ("T1w", "bold"))
    motion = read_table(find_product(output_directory, STEM, "fc", "motion"))[MOTION_PARAMETERS]
    np.savetxt("confounds.txt", motion)
    nib.load(bold).slicer[..., -len(motion) :].to_filename("series.nii")
    to_bold = "[rigid0GenericAffine.mat,1]"
    return Path("series.nii"), [
        Peer(
            "N4 at 1 mm",
            f"mrcalc '{brain}' 0 -gt mask.nii && "
            f"antsApplyTransforms -d 3 -i '{t1w}' -r mask.nii -o t1w.nii && "
            f"{peers.N4} -i t1w.nii -x mask.nii -o n4.nii && "
            "mrcalc n4.nii mask.nii -mult brain.nii",
        ),
        Peer("SyNQuick", f"{peers.SYN_QUICK} -f brain.nii -m '{atlas.template}' -o warp"),
        Peer("antsMotionCorr", peers.motion_corr("Rigid"), subset=20),
        Peer(
            "rigid SyNQuick",
            f"{peers.SYN_QUICK} -t r -f brain.nii -m first.nii -o rigid && "
            + peers.propagate_labels(
                f"'{atlas.labels}'", "first.nii", "labels.nii", to_bold, *WARP
            ),
        ),
        Peer("masker", f"{PEER_SCRIPT} nilearn_signals"),
    ]


def build_sc_chain(bids: Path, output_directory: Path) -> tuple[Path, list[Peer]]:
    atlas, dwi = load_atlas("aal90"), next(bids.glob("sub-*/dwi/*_dwi.nii.gz"))
    for kind in ("bval", "bvec"):
        shutil.copy(next(dwi.parent.glob(f"*.{kind}")), kind)
    seeds = read_status(output_directory, STEM, "sc").measures["dwi_streamlines"]
    return Path("dwi.nii"), [
        Peer(
            "dwi2mask, dwidenoise",
            f"dwi2mask -fslgrad bvec bval '{dwi}' mask.nii && "
            f"dwidenoise -mask mask.nii '{dwi}' dwi.nii",
        ),
        Peer("antsMotionCorr", peers.motion_corr("Affine"), subset=8),
        Peer(
            "tensor",
            f"{peers.TENSOR} dwi.nii dt.nii && tensor2metric -mask mask.nii -fa fa.nii dt.nii && "
            "mrcalc fa.nii 0.2 -gt seeds.nii",
        ),
        Peer(
            "SyNQuick",
            f"{peers.SYN_QUICK} -f fa.nii -m '{atlas.template}' -o warp && "
            + peers.propagate_labels(f"'{atlas.labels}'", "fa.nii", "labels.nii -u int", *WARP),
        ),
        Peer(
            "tckgen, tck2connectome",
            f"{peers.TRACK} -seeds {seeds} dwi.nii tracts.tck && {peers.THREE_MATRICES}",
        ),
    ]


def compare_chains(scans: Path, work: Path, environment: Path | None) -> Iterator[list[str]]:
    program, totals = Path(sys.executable).with_name("cdhgc"), np.zeros(2)
    for target, dataset, chain in (
        ("fc", "philips_t1_bold", build_fc_chain),
        ("sc", "philips_dwi32", build_sc_chain),
    ):
        enter_directory(work / "run")
        bids, output_directory = scans / dataset, work / "run" / "out"
        flags = ["--cores", os.environ["OMP_NUM_THREADS"], "--config", "bold={task: oneback}"]
        ours = measure(program, "run", bids, output_directory, target, *flags)
        row = [f"`{target}` on {dataset}", f"{ours.seconds:.1f}", f"{ours.peak_mb:.0f}"]
        if environment:
            series, steps = chain(bids, output_directory)
            took = {step.name: run_peer(step, environment, series) for step in steps}
            seconds = sum(step.seconds for step in took.values())
            row += ["; ".join(f"{name} {step.seconds:.1f}" for name, step in took.items())]
            row += [f"{seconds:.0f}", f"{max(step.peak_mb for step in took.values()):.0f}"]
            row += [f"{seconds / ours.seconds:.1f}"]
            totals += [ours.seconds, seconds]
        yield row
    if environment:
        ratio = f"{totals[1] / totals[0]:.1f}"
        yield ["Both", f"{totals[0]:.1f}", "", "", f"{totals[1]:.0f}", "", ratio]


NOTES = """\
Simulated scans for the stages, real ones for the chain. In brackets: without Python's imports.
antsMotionCorr's times are scaled from 20 BOLD or 8 DWI volumes, in the chain too.
cdhgc's motion stages resample the brain by cubic spline; the peers', the whole image linearly.
Counting gives mean length and FA too; cdhgc's also a picture. Its chain adds Snakemake, brain
extraction, tissue classes, nuisance signals, slice replacement, the b-vector check and QC.
"""


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("stages", nargs="*", help=f"of {', '.join(STAGES)}, chain; default: all")
    parser.add_argument("--peers", type=Path, help="their environment; without it, cdhgc alone")
    parser.add_argument("--scans", type=Path, help="holds philips_t1_bold and philips_dwi32")
    parser.add_argument("--threads", default=str(os.cpu_count()))
    parser.add_argument(
        "--keep", type=Path, help="a directory that keeps the phantoms between runs"
    )
    options = parser.parse_args()
    names = options.stages or [*STAGES, *["chain"] * bool(options.scans)]
    if set(names) - {*STAGES, "chain"} or ("chain" in names and not options.scans):
        parser.error(f"the stages are {', '.join(STAGES)} and, with --scans, chain")
    environment, scans, keep = (
        path and path.resolve() for path in (options.peers, options.scans, options.keep)
    )
    for name in ("OMP_NUM_THREADS", "MRTRIX_NTHREADS", "ITK_GLOBAL_DEFAULT_NUMBER_OF_THREADS"):
        os.environ[name] = options.threads

    print_hardware()
    print(f"{options.threads} threads. {NOTES}")
    rival = ["Peer", "Its s", "Its MB", "Its accuracy", "Times faster"] * bool(environment)
    with tempfile.TemporaryDirectory() as scratch:
        (work := keep or Path(scratch)).mkdir(exist_ok=True)
        if stages := [name for name in names if name in STAGES]:
            rows = (row for name in stages for row in compare_stage(name, work, environment))
            print_table(["Stage", "cdhgc s", "MB", "Accuracy", *rival], rows)
        if "chain" in names:
            rival = ["Peers, s", "In all", "Their MB", "Times faster"] * bool(environment)
            print_table(
                ["Command", "cdhgc s", "MB", *rival], compare_chains(scans, work, environment)
            )


if __name__ == "__main__":
    main()
