"""Tractography with DIPY, on a clean isotropic grid. Points are in voxels of that grid."""

from collections.abc import Iterator
from functools import partial
from types import SimpleNamespace
from typing import Any, NamedTuple, Self

import numpy as np

from cdhgc.errors import UnusableScanError
from cdhgc.imaging.dwi.merging import Diffusion
from cdhgc.imaging.dwi.tensor import Tensors
from cdhgc.imaging.settings import DwiSettings
from cdhgc.imaging.threads import iterate_parallel

STEP_MM = 1.0
LENGTH_MM = (10, 250)
SEEDS_AT_ONCE = 5000
CSD_DIRECTIONS, CSD_B = 28, 950


class Streamlines(NamedTuple):
    """The points of many streamlines end to end, and how many each has."""

    points: np.ndarray
    sizes: np.ndarray

    @classmethod
    def of(cls, lines: list[np.ndarray]) -> Self:
        points = np.concatenate([np.empty((0, 3)), *lines], dtype=np.float32)
        return cls(points, np.fromiter(map(len, lines), int))

    def split_lines(self) -> list[np.ndarray]:
        return np.split(self.points, np.cumsum(self.sizes))[:-1]


def track_streamlines(
    diffusion: Diffusion, tensors: Tensors, white: np.ndarray, settings: DwiSettings
) -> Iterator[Streamlines]:
    """Batches of streamlines through `white`, the voxels of `diffusion` that tracts may enter."""
    from dipy.tracking import tracker
    from dipy.tracking.stopping_criterion import ThresholdStoppingCriterion

    fa = diffusion.image(tensors.fa * white).data
    if settings.tracking == "tensor":
        follow = partial(tracker.eudx_tracking, pam=_build_peaks(diffusion, tensors))
    else:
        probabilistic = settings.tracking == "csd-probabilistic"
        method = tracker.probabilistic_tracking if probabilistic else tracker.deterministic_tracking
        follow = partial(method, sh=_fit_fibre_odfs(diffusion, tensors, fa > settings.min_fa / 2))
    spacing = diffusion.mask.spacing[0]
    stopping = ThresholdStoppingCriterion(fa, settings.min_fa)
    directions = diffusion.image(tensors.direction).data

    def from_seeds(seeds: np.ndarray) -> Streamlines:
        streamlines = follow(
            seeds,
            stopping,
            np.eye(4),
            seed_directions=directions[tuple(np.rint(seeds).astype(int).T)],
            voxel_size=np.full(3, spacing),
            step_size=STEP_MM,
            max_angle=settings.max_angle,
            min_len=LENGTH_MM[0],
            max_len=LENGTH_MM[1],
            nbr_threads=1,
            random_seed=1,
        )
        return Streamlines.of(list(streamlines))

    # DIPY hands its streamlines over on one thread. With a batch a thread, the others track on.
    return iterate_parallel(
        from_seeds, _sample_seeds(fa > settings.min_fa, settings.seeds_per_mm3 * spacing**3)
    )


def _sample_seeds(mask: np.ndarray, per_voxel: float) -> list[np.ndarray]:
    rng = np.random.default_rng(0)
    voxels = np.argwhere(mask)
    picks = np.arange(0, len(voxels), 1 / per_voxel).astype(int).clip(max=len(voxels) - 1)
    seeds = voxels[picks] + rng.uniform(-0.499, 0.499, (len(picks), 3))
    return [seeds[start : start + SEEDS_AT_ONCE] for start in range(0, len(seeds), SEEDS_AT_ONCE)]


def _build_peaks(diffusion: Diffusion, tensors: Tensors) -> Any:
    """Each voxel is given a vertex of its own, so directions are not rounded to a sphere's."""
    indices = diffusion.image(np.arange(1, len(tensors.fa) + 1, dtype=np.int32)).data - 1
    return SimpleNamespace(
        peak_indices=indices[..., None],
        peak_values=diffusion.image(tensors.fa).data[..., None],
        odf_vertices=tensors.direction,
    )


def _fit_fibre_odfs(diffusion: Diffusion, tensors: Tensors, where: np.ndarray) -> np.ndarray:
    from dipy.core.gradients import gradient_table
    from dipy.reconst.csdeconv import ConstrainedSphericalDeconvModel, response_from_mask_ssst

    gradients = diffusion.gradients
    shells = [x for x in gradients.shells if len(x) >= CSD_DIRECTIONS]
    if not shells or gradients.bvals[shells[-1]].mean() < CSD_B:
        raise UnusableScanError(
            f"CSD needs {CSD_DIRECTIONS} directions on one shell of b >= {CSD_B}; found shells of "
            f"{[len(x) for x in gradients.shells]} directions. Set `dwi.tracking: tensor`"
        )
    volumes = np.concatenate([np.flatnonzero(~gradients.weighted), shells[-1]])
    table = gradient_table(gradients.bvals[volumes], bvecs=gradients.bvecs[volumes])
    signals = diffusion.signals[:, volumes]
    low, high = np.percentile(tensors.fa, [98, 99.5])
    response, _ = response_from_mask_ssst(table, signals, (low < tensors.fa) & (tensors.fa < high))
    order = 8 if len(shells[-1]) >= 45 else 6
    model = ConstrainedSphericalDeconvModel(table, response, sh_order_max=order)
    return model.fit(diffusion.image(signals).data, mask=where).shm_coeff
