"""The simulated scans that stages.py times. Each function writes a stage's inputs and its truth."""

from functools import cache
from pathlib import Path

import numpy as np
from nibabel.streamlines import TckFile, Tractogram

from cdhgc.dataset.bids.gradients import Gradients
from cdhgc.dataset.bids.scans import Scan
from cdhgc.imaging.dwi.tensor import fit_tensors
from cdhgc.imaging.volume import IDENTITY, Volume, transform_points
from cdhgc.simulate import activity, fibres, scanner
from cdhgc.simulate.head import Head, load_colin, synthesize_template_contrast
from cdhgc.simulate.subject import write_dwi

FRAMES, TR, STREAMLINES = 150, 2.0, 200_000
BVALS = np.append(0, np.full(32, 1000))
# Opposite directions weigh alike but induce opposite eddy currents.
DIRECTIONS = np.vstack(
    [np.zeros(3), fibres.make_spiral_directions(32) * np.tile([[1], [-1]], (16, 1))]
)
HEAD = Head.random(np.random.default_rng(11), warp_mm=3)
T1W_GRID = scanner.make_centred_grid((176, 208, 176), 1)
BOLD_GRID = scanner.make_centred_grid(scanner.EPI_BOX_MM, 3)
DWI_GRID = scanner.make_centred_grid((192, 208, 164), 2)


def seeded() -> np.random.Generator:
    return np.random.default_rng(0)


def save(directory: Path, **images: Volume) -> None:
    for name, image in images.items():
        stored = np.uint8 if image.data.dtype == bool else image.data.dtype
        image.like(image.data.astype(stored)).save(directory / f"{name}.nii")


def save_dwi(directory: Path, image: Volume) -> None:
    tables = {kind: directory / kind for kind in ("bval", "bvec")}
    write_dwi(Scan(directory / "dwi.nii", companions=tables), image, BVALS, DIRECTIONS)
    save(directory, mask=still_dwi().like(still_dwi().data[..., 0] > 300))
    np.savez(directory / "gradients.npz", bvals=BVALS, bvecs=DIRECTIONS)


def noisy(image: Volume, sigma: float = fibres.NOISE) -> Volume:
    return image.like(scanner.add_noise(image.data, sigma, seeded()))


@cache
def brain() -> Volume:
    image = HEAD.warp_image(
        load_colin().brain.like(8 * load_colin().brain.data.astype(np.float32)), T1W_GRID
    )
    return image.like(noisy(image).data * (image.data > 0))


@cache
def bundles() -> list[fibres.Bundle]:
    return fibres.build_subject_bundles(HEAD, seeded(), patient=False)


@cache
def still_dwi() -> Volume:
    """Free of noise."""
    poses = np.tile(IDENTITY, (len(BVALS), 1, 1))
    image = fibres.simulate_dwi(
        HEAD, bundles(), BVALS, DIRECTIONS, poses, seeded(), DWI_GRID, noise=0
    )
    return image.like(image.data.astype(np.float32))


def restless(frames: int, step: float) -> np.ndarray:
    """Poses from that of the first frame."""
    poses = scanner.simulate_poses(seeded(), frames, step)
    return poses @ np.linalg.inv(poses[0])


def bias(directory: Path) -> None:
    flat = HEAD.warp_image(
        synthesize_template_contrast(np.array([300, 750, 1000], np.float32)), T1W_GRID
    )
    shading = flat.like(scanner.simulate_bias_field(flat, seeded()))
    t1w = noisy(flat.like(flat.data * shading.data))
    save(directory, t1w=t1w, mask=flat.like(flat.data > 200), truth=shading)


def warp(directory: Path) -> None:
    truth = HEAD.warp_image(load_colin().labels, T1W_GRID, order=0)
    save(
        directory,
        brain=brain(),
        template=load_colin().brain,
        atlas=load_colin().labels,
        truth=truth,
    )


def bold_motion(directory: Path) -> None:
    signals, poses = (
        activity.simulate_activity(seeded(), FRAMES, TR, patient=False),
        restless(FRAMES, 0.1),
    )
    series = activity.simulate_bold(HEAD, signals, poses, seeded(), BOLD_GRID)
    save(directory, series=series, mask=series.like(series.data[..., 0] > 300))
    np.save(directory / "truth.npy", poses)


def bold_to_t1w(directory: Path) -> None:
    pose = scanner.make_rigid_poses(np.array([[4, -6, 5, 6, -3, 4]]))
    epi = activity.simulate_bold(HEAD, np.zeros((1, 90)), pose, seeded(), BOLD_GRID).frame(0)
    save(directory, epi=epi, brain=brain(), mask=brain().like(brain().data > 0))
    np.save(directory / "truth.npy", pose)


def region_signals(directory: Path) -> None:
    signals = activity.simulate_activity(seeded(), FRAMES, TR, patient=False)
    series = activity.simulate_bold(
        HEAD, signals, np.tile(IDENTITY, (FRAMES, 1, 1)), seeded(), BOLD_GRID
    )
    labels = HEAD.warp_image(load_colin().labels, BOLD_GRID, order=0)
    save(directory, series=series, labels=labels)
    unlabelled = series.data[(labels.data == 0) & (series.data[..., 0] > 300)].mean(axis=0)
    drifts = np.cumsum(seeded().normal(size=(FRAMES, 6)), axis=0)
    np.savetxt(directory / "confounds.txt", np.column_stack([drifts, unlabelled]))
    np.save(directory / "truth.npy", np.corrcoef(signals.T))


def denoising(directory: Path) -> None:
    save_dwi(directory, noisy(still_dwi()))
    save(directory, truth=still_dwi())


def dwi_motion(directory: Path) -> None:
    poses, data = restless(len(BVALS), 0.3), still_dwi().data.copy()
    for index, direction in enumerate(DIRECTIONS):
        current = np.eye(4)
        current[1] += [*(0.02 * direction), 1.5 * direction[2]]
        poses[index] = current @ poses[index]
        data[..., index] = scanner.apply_pose(still_dwi().frame(index), poses[index], order=3)
        data[..., index] /= np.linalg.det(current)
    save_dwi(directory, series := noisy(DWI_GRID.like(data)))
    save(directory, series=series)
    np.save(directory / "truth.npy", poses)


def tensor(directory: Path) -> None:
    """The truth is the FA of the same scan without its noise."""
    save_dwi(directory, noisy(still_dwi()))
    mask, fa = still_dwi().data[..., 0] > 300, np.zeros(DWI_GRID.shape, np.float32)
    fa[mask] = fit_tensors(still_dwi().data[mask], Gradients(BVALS, DIRECTIONS)).fa
    save(directory, truth=DWI_GRID.like(fa))


def tracking(directory: Path) -> None:
    tensor(directory)
    fa = Volume.load(directory / "truth.nii")
    save(
        directory,
        seeds=fa.like(fa.data > 0.2),
        labels=HEAD.warp_image(load_colin().labels, fa, order=0),
    )
    np.save(directory / "truth.npy", fibres.compute_true_sc(bundles(), 90))


def counting(directory: Path) -> None:
    """Streamlines in 1 mm steps, scattered about the bundles' axes."""
    rng, lines, truth = seeded(), [], np.zeros((90, 90))
    for bundle in bundles():
        steps = round(np.linalg.norm(np.diff(bundle.line, axis=0), axis=1).sum())
        axis = bundle.line[np.rint(np.linspace(0, len(bundle.line) - 1, steps)).astype(int)]
        truth[bundle.regions] = count = STREAMLINES // len(bundles())
        lines += list((axis + rng.normal(0, 2, (count, 1, 3))).astype(np.float32))
    TckFile(Tractogram(lines, affine_to_rasmm=IDENTITY)).save(directory / "tracts.tck")
    voxels = transform_points(np.linalg.inv(DWI_GRID.affine), np.concatenate(lines)).astype(
        np.float32, "C"
    )
    np.savez(directory / "tracts.npz", points=voxels, sizes=list(map(len, lines)))
    fa = DWI_GRID.like(rng.random(DWI_GRID.shape, np.float32))
    save(directory, labels=HEAD.warp_image(load_colin().labels, DWI_GRID, order=0), fa=fa)
    np.save(directory / "truth.npy", truth + truth.T)
