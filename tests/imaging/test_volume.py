"""The quick routes through `Volume` give SciPy's answers."""

import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from nibabel.affines import from_matvec
from scipy import ndimage

from cdhgc.imaging.distortion.field import Resampler
from cdhgc.imaging.volume import Volume

SEEDS = st.integers(0, 1000)


def random_volume(rng):
    affine = from_matvec(
        np.diag(rng.uniform(1, 4, 3) * rng.choice([-1, 1], 3)), rng.normal(0, 5, 3)
    )
    return Volume(rng.random(rng.integers(8, 16, 3), np.float32), affine)


@given(SEEDS, st.floats(0, 20))
def test_smoothing(seed, sigma):
    image = random_volume(np.random.default_rng(seed))
    expected = ndimage.gaussian_filter(
        image.data, sigma / image.spacing, mode="nearest", truncate=3
    )
    np.testing.assert_allclose(image.smoothed(sigma).data, expected, atol=1e-5)


@given(SEEDS, st.sampled_from([0, 1, 3]))
def test_resampling_onto_a_parallel_grid(seed, order):
    rng = np.random.default_rng(seed)
    image, grid = random_volume(rng), random_volume(rng)
    expected = image.at(grid.points(), order).reshape(grid.shape)
    np.testing.assert_allclose(image.onto(grid, order=order).data, expected, atol=1e-5)


@given(SEEDS, st.integers(0, 12))
def test_neighbourhoods(seed, millimetres):
    image = random_volume(np.random.default_rng(seed))
    where = image.data >= np.percentile(image.data, 99.5)
    expected = image.distance_to(where) <= millimetres + 1e-3
    np.testing.assert_array_equal(image.within(millimetres, where), expected)


@given(SEEDS)
def test_cubic_splines_up_to_the_edge_and_beyond(seed):
    rng = np.random.default_rng(seed)
    image = random_volume(rng)
    points = image.points() + rng.uniform(-2, 2, 3)
    expected = ndimage.map_coordinates(image.data, image.voxels(points).T, mode="nearest")
    np.testing.assert_allclose(Resampler(points)(image), expected, atol=2e-3)
