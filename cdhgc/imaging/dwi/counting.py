"""Count streamlines between regions as they come, so that none need be kept."""

import numpy as np
from scipy import ndimage

from cdhgc.imaging.dwi.tracking import STEP_MM, Streamlines
from cdhgc.imaging.volume import Volume

SEARCH_MM = 4.0


class Tally:
    """Sums over streamlines whose two ends lie in different regions of `labels`.

    An end outside every region takes the nearest one within SEARCH_MM, because tracking stops
    where FA falls, just short of the grey matter.
    """

    def __init__(self, labels: Volume, fa: np.ndarray, regions: int) -> None:
        distance, nearest = ndimage.distance_transform_edt(
            labels.data == 0, sampling=labels.spacing, return_indices=True
        )
        self.labels = labels.like(labels.data[tuple(nearest)] * (distance <= SEARCH_MM + 1e-3))
        self.fa, self.side = fa.ravel(), regions + 1
        self.sums = np.zeros((3, self.side**2))
        self.colour = np.zeros((3, fa.size))
        self.pass_counts = np.zeros(fa.size, np.int32)
        self.streamlines = 0

    def add(self, streamlines: Streamlines) -> Streamlines:
        """Count a batch, given in voxel coordinates, and pass it on."""
        points, sizes = streamlines
        starts = np.cumsum(sizes) - sizes
        voxels = np.ravel_multi_index(
            tuple(np.rint(points.T).astype(int, "C")), self.labels.shape, "clip"
        )
        ends = self.labels.data.ravel()[voxels[[starts, starts + sizes - 1]]].astype(int)
        mean_fa = np.add.reduceat(self.fa[voxels], starts) / sizes
        for total, weights in zip(self.sums, (None, (sizes - 1) * STEP_MM, mean_fa), strict=True):
            total += np.bincount(ends[0] * self.side + ends[1], weights, len(total))
        self.streamlines += len(sizes)
        is_entry = np.diff(voxels, prepend=-1) != 0
        is_entry[starts] = True
        np.add.at(self.pass_counts, voxels[is_entry], np.int32(1))

        # Long tracts show the anatomy; a few of their steps are enough for the picture.
        shown = np.flatnonzero(np.repeat(sizes * STEP_MM > 40, sizes)[:-1])[::5]
        steps = (points[shown + 1] - points[shown]) @ self.labels.affine[:3, :3].T
        within = np.linalg.norm(steps, axis=1) < 1.5 * STEP_MM
        for total, along in zip(self.colour, abs(steps.T) * within, strict=True):
            np.add.at(total, voxels[shown], along)
        return streamlines

    def matrices(self, covered: np.ndarray) -> dict[str, np.ndarray]:
        """Fibre count, mean length in mm and mean FA. Uncovered regions are NaN."""
        sums = self.sums.reshape(3, self.side, self.side)[:, 1:, 1:]
        sums = (sums + sums.transpose(0, 2, 1)) * (1 - np.eye(self.side - 1))
        count, length, fa = np.where(np.outer(covered, covered), sums, np.nan)
        fibres = np.maximum(count, 1)
        return {"sc": count, "mean_length": length / fibres, "mean_fa": fa / fibres}

    def get_density(self) -> Volume:
        """Return the number of streamline passes through each voxel."""
        return self.labels.like(self.pass_counts.reshape(self.labels.shape))

    def compute_colours(self) -> Volume:
        """Return the density of long tracts as bytes: red for x, green for y and blue for z."""
        scaled = self.colour / max(np.percentile(self.colour.max(axis=0), 99.8), 1)
        colours = (255 * np.clip(scaled, 0, 1)).astype(np.uint8)
        return self.labels.like(colours.T.reshape(*self.labels.shape, 3))
