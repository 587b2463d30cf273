"""cdhgc's stages one by one, from files to files in the current directory, as their peers run.

Each prints its seconds without the imports, which a job pays once for all of its stages.
"""

import sys
import time
from pathlib import Path

import numpy as np
from threadpoolctl import threadpool_limits

from cdhgc.imaging.volume import Volume

SEEDS = 200_000
started = 0.0


def load(name: str, dtype: type = np.float32) -> Volume:
    global started
    started = started or time.perf_counter()
    image = Volume.load(Path(f"{name}.nii"))
    return image.like(image.data.astype(dtype))


def gradients():
    from cdhgc.dataset.bids.gradients import Gradients

    return Gradients(**np.load("gradients.npz"))


def save_realigned(series: Volume, poses: np.ndarray, mask: np.ndarray) -> None:
    from cdhgc.imaging.distortion.field import Resampler

    realigned = np.zeros_like(series.data)
    realigned[mask] = Resampler(series.points(mask)).frames(series, poses).T
    series.like(realigned).save(Path("realigned.nii"))
    np.save("result.npy", poses)


def bias() -> None:
    from cdhgc.imaging.bias import estimate_bias_field

    t1w = load("t1w")
    field = estimate_bias_field(t1w, load("mask", bool).data).onto(t1w)
    t1w.like(t1w.data / np.maximum(field.data, 0.01)).save(Path("corrected.nii"))
    field.save(Path("result.nii"))


def warp() -> None:
    import picsl_greedy  # noqa: F401
    import SimpleITK  # noqa: F401

    from cdhgc.dataset.atlas import load_atlas
    from cdhgc.imaging.anat.anatomy import Anatomy, fit_template, propagate_labels

    brain, template = load("brain"), Anatomy.of_template(load_atlas("aal90"))
    propagate_labels(template, brain, fit_template(brain, template)).save(Path("result.nii"))


def bold_motion() -> None:
    from cdhgc.imaging.masks import extract_epi_brain
    from cdhgc.imaging.registration.motion import estimate_motion

    series = load("series")
    _, mask = extract_epi_brain(series.frame(0))
    save_realigned(series, estimate_motion(series, series.frame(0), mask), mask)


def bold_to_t1w() -> None:
    from cdhgc.imaging.masks import extract_epi_brain
    from cdhgc.imaging.registration.multiresolution import register_rigid

    (flat, _), brain = extract_epi_brain(load("epi")), load("brain")
    np.save("result.npy", [register_rigid(flat, brain, brain.data > 0).transform])


def region_signals() -> None:
    import nilearn.signal  # noqa: F401

    from cdhgc.imaging.bold.cleaning import clean_signals, compute_pearson_fc, compute_region_means
    from cdhgc.imaging.settings import BoldSettings

    series, labels = load("series"), load("labels", int).data
    means = compute_region_means(series.data[labels > 0].T, labels[labels > 0], 90)
    kept = np.ones(len(means), bool)
    signals, _ = clean_signals(means, np.loadtxt("confounds.txt"), kept, 2.0, BoldSettings())
    np.save("result.npy", compute_pearson_fc(signals))


def denoising() -> None:
    from cdhgc.imaging.dwi.denoise import denoise_mppca

    series = load("dwi")
    series.like(denoise_mppca(series.data, load("mask", bool).data)).save(Path("result.nii"))


def dwi_motion() -> None:
    from cdhgc.imaging.dwi.eddy import estimate_poses

    series, mask = load("dwi"), load("mask", bool).data
    save_realigned(series, estimate_poses(series, mask, gradients(), encoding_axis=1), mask)


def tensor() -> None:
    from cdhgc.imaging.dwi.tensor import fit_tensors

    series, mask = load("dwi"), load("mask", bool).data
    tensors, maps = fit_tensors(series.data[mask], gradients()), np.zeros((*mask.shape, 4), "f")
    maps[mask] = np.column_stack([tensors.fa, tensors.direction])
    series.like(maps[..., 0]).save(Path("result.nii"))
    series.like(maps[..., 1:]).save(Path("direction.nii"))


def tracking() -> None:
    import dipy.tracking.tracker  # noqa: F401

    from cdhgc.imaging.dwi.merging import Diffusion
    from cdhgc.imaging.dwi.tensor import fit_tensors
    from cdhgc.imaging.dwi.tracking import track_streamlines
    from cdhgc.imaging.settings import DwiSettings

    series, mask = load("dwi"), load("mask", bool)
    diffusion = Diffusion(mask, series.data[mask.data], gradients(), series.frame(0))
    tensors = fit_tensors(diffusion.signals, diffusion.gradients)
    settings = DwiSettings(seeds_per_mm3=SEEDS / (np.sum(tensors.fa > 0.2) * mask.voxel_mm3))
    batches = list(track_streamlines(diffusion, tensors, np.ones(len(tensors.fa), bool), settings))
    points, sizes = (np.concatenate(part) for part in zip(*batches, strict=True))
    np.savez("result.npz", points=points, sizes=sizes)


def counting() -> None:
    from cdhgc.imaging.dwi.counting import Tally
    from cdhgc.imaging.dwi.tracking import SEEDS_AT_ONCE, Streamlines

    labels = load("labels", int)
    tally, (points, sizes) = Tally(labels, load("fa").data, 90), np.load("tracts.npz").values()
    ends = range(SEEDS_AT_ONCE, len(sizes), SEEDS_AT_ONCE)
    for batch in zip(
        np.split(points, np.cumsum(np.append(0, sizes))[ends]), np.split(sizes, ends), strict=True
    ):
        tally.add(Streamlines(*batch))
    np.savetxt("result.csv", tally.matrices(np.ones(90, bool))["sc"], delimiter=",")


if __name__ == "__main__":
    with threadpool_limits(1, "blas"):
        globals()[sys.argv[1]]()
    print(time.perf_counter() - started)
