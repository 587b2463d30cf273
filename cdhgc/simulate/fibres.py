"""Simulated fibre bundles with a known structural connectome, and the DWI run that shows them."""

from dataclasses import dataclass, replace
from functools import cache

import numpy as np
from scipy.spatial import KDTree

from cdhgc.imaging.volume import Volume
from cdhgc.simulate import scanner
from cdhgc.simulate.head import Head, compute_template_fractions, load_colin

RADIUS_MM = 4.0
CLEARANCE_MM = 11.0
B0_CONTRAST = np.array([2200, 1100, 850], np.float32)  # CSF, grey matter, white matter
DIFFUSIVITY = np.array([3.0, 0.9, 0.7], np.float32) * 1e-3
ALONG, ACROSS = 1.7e-3, 0.3e-3
NOISE = 15


@dataclass(frozen=True)
class Bundle:
    """A tube around `line` that joins two regions, counted from 0."""

    regions: tuple[int, int]
    line: np.ndarray
    radius: float = RADIUS_MM

    @property
    def volume(self) -> float:
        return np.pi * self.radius**2 * np.linalg.norm(np.diff(self.line, axis=0), axis=1).sum()


@cache
def build_template_bundles() -> list[Bundle]:
    """The population's bundles: as many as fit without crossing, which a tensor cannot resolve."""
    rng = np.random.default_rng(0)
    labels, (csf, *_) = load_colin().labels, compute_template_fractions()
    tissue = load_colin().brain.like(load_colin().brain.data > 0).coarsened(2)
    tissue = tissue.like(tissue.data - csf.data).smoothed(2)
    points = tissue.points(tissue.data > 0.85)
    region = labels.at(points, order=0).astype(int)
    # A bundle's whole end face has to lie in one region.
    for step in 5 * np.vstack([make_spiral_directions(8), -make_spiral_directions(8)]):
        deep = (region > 0) & (labels.at(points + step, order=0) == region)
        points, region = points[deep], region[deep]
    region -= 1

    # Every region is as likely an end as any other, whatever its size.
    chance = 1 / np.bincount(region)[region]
    ends = rng.choice(len(points), (30_000, 2), p=chance / chance.sum())
    length = np.linalg.norm(points[ends[:, 0]] - points[ends[:, 1]], axis=1)
    ends = ends[(length > 25) & (length < 65) & (region[ends[:, 0]] < region[ends[:, 1]])]
    lines = np.linspace(points[ends[:, 0]], points[ends[:, 1]], 20, axis=1)
    free = tissue.at(lines.reshape(-1, 3)).reshape(-1, 20).min(axis=1) > 0.75
    bundles = []
    while free.any():
        first = int(np.argmax(free))
        bundles.append(Bundle(tuple(region[ends[first]]), lines[first]))
        gaps, _ = KDTree(lines[first]).query(lines[free], distance_upper_bound=CLEARANCE_MM)
        free[free] = np.isinf(gaps).all(axis=1)
        free &= np.any(region[ends] != region[ends[first]], axis=1)
    return bundles


def build_subject_bundles(head: Head, rng: np.random.Generator, *, patient: bool) -> list[Bundle]:
    """The bundles as they lie in `head`. In patients every third one is thinner."""
    bundles = []
    for number, bundle in enumerate(build_template_bundles()):
        radius = (
            bundle.radius * rng.uniform(0.92, 1.08) * (0.65 if patient and number % 3 == 0 else 1)
        )
        line = head.from_template(np.linspace(bundle.line[0], bundle.line[-1], 60))
        bundles.append(replace(bundle, line=line, radius=radius))
    return bundles


def compute_true_sc(bundles: list[Bundle], regions: int) -> np.ndarray:
    """Bundle volumes in mm3. Seeds fill white matter evenly, so counts are in proportion."""
    sc = np.zeros((regions, regions))
    for bundle in bundles:
        sc[bundle.regions] = bundle.volume
    return sc + sc.T


def make_spiral_directions(count: int) -> np.ndarray:
    """Evenly spread unit vectors on one half of the sphere."""
    height = (np.arange(count) + 0.5) / count
    angle = np.arange(count) * np.pi * (3 - np.sqrt(5))
    ring = np.sqrt(1 - height**2)
    return np.column_stack([ring * np.cos(angle), ring * np.sin(angle), height])


def simulate_dwi(
    head: Head,
    bundles: list[Bundle],
    bvals: np.ndarray,
    directions: np.ndarray,
    poses: np.ndarray,
    rng: np.random.Generator,
    grid: Volume,
    noise: float = NOISE,
) -> Volume:
    """`directions` are in world space. Tissue outside the bundles diffuses alike in all of them."""
    shares = scanner.compute_tissue_fractions(head, grid)
    centres = np.concatenate([bundle.line for bundle in bundles])
    tangents = np.concatenate([np.gradient(bundle.line, axis=0) for bundle in bundles])
    radii = np.concatenate([np.full(len(bundle.line), bundle.radius) for bundle in bundles])
    inside = shares.sum(axis=-1) > 0.5
    distance, nearest = KDTree(centres).query(grid.points(inside))
    fibre = np.clip(0.3 + (radii[nearest] - distance) / grid.spacing.min(), 0, 1)
    ends = np.concatenate([bundle.line[[0, -1]] for bundle in bundles])
    fibre[(centres[:, None] == ends).all(axis=2).any(axis=1)[nearest]] = 0  # No rounded caps.
    axes = (tangents / np.linalg.norm(tangents, axis=1, keepdims=True))[nearest]

    shading = scanner.simulate_bias_field(grid, rng)
    data = np.empty((*grid.shape, len(bvals)), np.int16, order="F")
    for index, (b, direction, pose) in enumerate(zip(bvals, directions, poses, strict=True)):
        signal = shares @ (B0_CONTRAST * np.exp(-b * DIFFUSIVITY))
        squared_cosine = (axes @ pose[:3, :3].T @ direction) ** 2
        in_bundle = B0_CONTRAST[2] * np.exp(-b * (ACROSS + (ALONG - ACROSS) * squared_cosine))
        signal[inside] += fibre * (in_bundle - signal[inside])
        recorded = scanner.apply_pose(grid.like(signal), pose, order=3)
        data[..., index] = scanner.add_noise(recorded * shading, noise, rng)
    return grid.like(data)
