"""Simulated cohorts of connectomes, with a known group difference.

Everyone shares one anatomy: mirrored regions in six functional networks, with fibre counts that
fall with distance. A subject departs from it by region and by edge. Their FC is the correlation of
a short scan in which network signals and noise spread along their wiring, which resembles their
SC without being it. The coupling differences change that resemblance and nothing else, so FC alone
and SC alone are distributed alike in the two groups.
"""

from dataclasses import dataclass
from typing import Literal

import numpy as np
import pandas as pd

from cdhgc.dataset.edges import extract_edges
from cdhgc.study.cohort import Cohort

Difference = Literal[
    "none", "fc", "fc-edges", "sc", "both", "coupling", "local-coupling", "strength-coupling"
]

NETWORKS = 6
VOLUMES = 150
SC_DENSITY = 0.3
RESEMBLANCE = 0.9


def get_planted_regions(regions: int, planted: int = 5) -> np.ndarray:
    """The indices of the regions that differ between the groups."""
    return np.sort(np.random.default_rng(regions).permutation(regions)[:planted])


def simulate_cohort(
    subject_count: int = 100,
    regions: int = 30,
    difference: Difference = "fc",
    *,
    effect: float = 1.0,
    planted: int = 5,
    positive_share: float = 0.5,
    sites: int = 1,
    site_effect: float = 1.0,
    site_bias: float = 0.0,
    seed: int = 0,
) -> Cohort:
    """Subjects drawn by `seed` from a population that depends only on the number of regions.

    In patients, by `difference`:

    - `fc`: the planted regions drift from their own network to another.
    - `fc-edges`: scattered functional connections change their strength.
    - `sc`: the planted regions' connections have fewer fibres, and FC does not show it.
    - `both`: `fc` and `sc`.
    - `coupling`: each functional connection follows the subject's fibre count less closely.
    - `local-coupling`: the same, in the planted regions only.
    - `strength-coupling`: a region's functional strength follows its structural one less closely.

    An `effect` of 1 is large. `site_effect` scales each site's mark on the matrices. `site_bias`
    is the share of subjects whose site is set by their label: at 1, site gives the label away.
    """
    rng = np.random.default_rng(seed)
    anatomy = _Anatomy.of(regions)
    labels = rng.permutation(
        np.arange(subject_count) < round(positive_share * subject_count)
    ).astype(int)
    site = np.where(
        rng.random(subject_count) < site_bias,
        labels % sites,
        rng.integers(sites, size=subject_count),
    )
    marked = np.isin(np.arange(regions), get_planted_regions(regions, planted))
    scanner = site_effect if sites > 1 else 0
    fc, sc = np.empty((2, subject_count, regions, regions), dtype=np.float32)
    for row in range(subject_count):
        fc[row], sc[row] = _simulate_subject(
            anatomy, difference, effect * labels[row], marked, site[row], scanner, rng
        )
    table = pd.DataFrame(
        {
            "participant_id": [f"sub-sim{seed}x{row:04d}" for row in range(subject_count)],
            "session_id": "n/a",
            "label": labels,
            "site": [f"site{number + 1}" for number in site],
            "age": rng.uniform(20, 80, subject_count).round(1),
            "sex": rng.choice(["F", "M"], subject_count),
        }
    )
    region_table = pd.DataFrame(anatomy.positions.round(1), columns=["x", "y", "z"])
    region_table.insert(0, "name", [f"Region{i // 2 + 1}_{'LR'[i % 2]}" for i in range(regions)])
    return Cohort(table, region_table, fc, sc, (sc > 0).astype(np.float32))


@dataclass(frozen=True)
class _Anatomy:
    positions: np.ndarray
    log_fibres: np.ndarray
    loadings: np.ndarray
    scattered: np.ndarray

    @classmethod
    def of(cls, regions: int) -> "_Anatomy":
        rng = np.random.default_rng([regions, 1])
        pair = np.arange(regions) // 2
        half = rng.uniform([8, -85, -20], [55, 50, 55], (pair[-1] + 1, 3))
        positions = half[pair]
        positions[::2, 0] *= -1
        seeds = half[np.arange(NETWORKS) % len(half)]
        network = np.linalg.norm(half[:, None] - seeds, axis=2).argmin(axis=1)[pair]
        hubness = rng.normal(0, 0.5, len(half))[pair]
        log_fibres = (
            -np.linalg.norm(positions[:, None] - positions, axis=2) / 11
            + 1.5 * (network[:, None] == network)
            + 3.0 * (pair[:, None] == pair)
            + hubness[:, None]
            + hubness
            + _draw_symmetric_noise(regions, rng)
        )
        log_fibres -= np.quantile(extract_edges(log_fibres), 1 - SC_DENSITY)
        log_fibres = np.minimum(log_fibres, 7 * np.tanh(np.abs(log_fibres) / 7))
        loadings = 0.8 * np.eye(NETWORKS)[network] + rng.normal(0, 0.2, (len(half), NETWORKS))[pair]
        scattered = _draw_symmetric_noise(regions, rng)
        return cls(positions, log_fibres, loadings, np.sign(scattered) * (abs(scattered) > 1.65))


def _simulate_subject(
    anatomy: _Anatomy,
    difference: Difference,
    effect: float,
    marked: np.ndarray,
    site: int,
    site_effect: float,
    rng: np.random.Generator,
) -> tuple[np.ndarray, np.ndarray]:
    regions = len(marked)
    marked_edges = marked[:, None] | marked
    scanner = np.random.default_rng([regions, 2, site])

    def planted(*kinds: Difference) -> float:
        return effect if difference in kinds else 0.0

    by_region, by_edge = rng.normal(size=regions), _draw_symmetric_noise(regions, rng)
    log_fibres = _simulate_wiring(anatomy, by_region, by_edge) + rng.normal(0, 0.15)
    log_fibres += site_effect * (
        scanner.normal(0, 0.2) + 0.15 * _draw_symmetric_noise(regions, scanner)
    )
    log_fibres -= planted("sc", "both") * marked_edges
    sc = np.triu(rng.poisson(np.exp(log_fibres)), 1)

    edge_loss = planted("coupling") + planted("local-coupling") * marked_edges
    by_edge = _draw_correlated(by_edge, _draw_symmetric_noise(regions, rng), edge_loss)
    by_region = _draw_correlated(by_region, rng.normal(size=regions), planted("strength-coupling"))
    wiring = np.sqrt(np.exp(_simulate_wiring(anatomy, by_region, by_edge)))
    wiring *= np.exp(1.5 * planted("fc-edges") * anatomy.scattered)
    np.fill_diagonal(wiring, 0)
    # Dividing by the square roots of the strengths bounds the spectrum by 1: the spread is stable.
    root = np.sqrt(wiring.sum(axis=1))
    spread = np.eye(regions) - 0.6 * wiring / np.outer(root, root)

    shape = anatomy.loadings.shape
    loadings = anatomy.loadings * np.exp(0.15 * by_region)[:, None] + rng.normal(0, 0.2, shape)
    loadings += site_effect * scanner.normal(0, 0.07, shape)
    drift = np.roll(anatomy.loadings, 1, axis=1) - anatomy.loadings
    loadings += 0.7 * planted("fc", "both") * marked[:, None] * drift
    drive = 0.6 * loadings @ rng.normal(size=(NETWORKS, VOLUMES))
    drive += rng.normal(size=(regions, VOLUMES))
    drive += rng.lognormal(-2, 0.4) * rng.normal(size=VOLUMES)  # the global signal
    return np.corrcoef(np.linalg.solve(spread, drive)), sc + sc.T


def _simulate_wiring(anatomy: _Anatomy, by_region: np.ndarray, by_edge: np.ndarray) -> np.ndarray:
    return anatomy.log_fibres + 0.25 * (by_region[:, None] + by_region) + 0.6 * by_edge


def _draw_correlated(own: np.ndarray, other: np.ndarray, loss: float | np.ndarray) -> np.ndarray:
    """Standard normal values that correlate with `own`: not at all at a `loss` of 1."""
    correlation = np.clip(RESEMBLANCE * (1 - loss), -1, 1)
    return correlation * own + np.sqrt(1 - correlation**2) * other


def _draw_symmetric_noise(regions: int, rng: np.random.Generator) -> np.ndarray:
    upper = np.triu(rng.normal(size=(regions, regions)), 1)
    return upper + upper.T
