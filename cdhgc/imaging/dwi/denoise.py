"""MP-PCA denoising (Veraart et al. 2016), on overlapping blocks in place of one patch a voxel."""

from functools import partial

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from cdhgc.imaging.threads import iterate_parallel

FEWEST_VOLUMES = 10


def denoise_mppca(data: np.ndarray, mask: np.ndarray) -> np.ndarray:
    """`data` (x, y, z, volumes) without the components that random-matrix theory calls noise."""
    volumes = data.shape[3]
    side = min(max(5, int(np.ceil(np.cbrt(1.5 * volumes)))), *mask.shape)
    xs, ys, zs = (
        np.unique([*range(0, size - side, side // 2 + 1), size - side]) for size in mask.shape
    )
    touched = sliding_window_view(mask, (side,) * 3)[np.ix_(xs, ys, zs)].any(axis=(3, 4, 5))

    total = np.zeros(data.shape, np.float32, "F")
    weight = np.zeros((*mask.shape, 1), np.float32, "F")
    for z, layer in zip(zs, np.moveaxis(touched, 2, 0), strict=True):
        # One slab at a time is laid out voxel by voxel, as the blocks need it.
        slab = np.ascontiguousarray(data[:, :, z : z + side])
        sums = np.zeros_like(slab)
        rows = [
            [np.s_[x : x + side, y : y + side] for y in ys[row]]
            for x, row in zip(xs, layer, strict=True)
            if row.any()
        ]
        for boxes, found in zip(
            rows, iterate_parallel(partial(_denoise_blocks, slab), rows), strict=True
        ):
            for box, block, share in zip(boxes, *found, strict=True):
                sums[box] += block
                weight[(*box, slice(z, z + side))] += share
        total[:, :, z : z + side] += sums
    np.divide(total, weight, out=total, where=weight > 0)
    np.copyto(total, data, where=weight == 0)
    return total


def _denoise_blocks(
    slab: np.ndarray, boxes: list[tuple[slice, slice]]
) -> tuple[np.ndarray, np.ndarray]:
    """The blocks in `boxes`, each times its share in the mean of overlapping blocks; the shares."""
    blocks = np.array([slab[box] for box in boxes])
    signal, ranks = _keep_signal(blocks.reshape(len(boxes), -1, slab.shape[3]))
    # A block that kept fewer components kept less noise (Manjon et al. 2013).
    shares = (1 / (1 + ranks)).astype(np.float32)
    return (signal * shares[:, None, None]).reshape(blocks.shape), shares


def _keep_signal(blocks: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Blocks x voxels x volumes, projected on their signal components, and how many those are."""
    voxels, volumes = blocks.shape[1:]
    mean = blocks.mean(axis=1, keepdims=True)
    centred = blocks - mean
    variances, axes = np.linalg.eigh(centred.mT @ centred)
    # The smallest `count` eigenvalues are noise if they span no more than Marchenko-Pastur allows,
    # in the finite-size form of Cordero-Grande et al. 2019.
    count = np.arange(1, volumes + 1)
    aspect = count / np.maximum(voxels - (volumes - count), 1)
    allowed = 4 * np.sqrt(aspect) * np.cumsum(variances, axis=1) / count
    noise = np.max((variances - variances[:, :1] < allowed) * count, axis=1)
    kept = (axes * (count > noise[:, None])[:, None])[..., noise.min() :]
    return centred @ kept @ kept.mT + mean, volumes - noise
