"""Each kind of defect is repaired or excludes its scan. benchmarks/defects.py has the sweep."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from cdhgc.dataset.bids.gradients import Gradients
from cdhgc.dataset.bids.images import read_header
from cdhgc.dataset.bids.scans import Run
from cdhgc.errors import UnusableScanError
from cdhgc.imaging.anat.anatomy import Anatomy
from cdhgc.imaging.bold import artefacts
from cdhgc.imaging.bold.preprocessing import compute_duration, prepare_bold
from cdhgc.imaging.distortion.field import Distortion
from cdhgc.imaging.dwi.gain import correct_gain, estimate_log_gain
from cdhgc.imaging.masks import extract_epi_brain, extract_surround, find_acquired_voxels
from cdhgc.imaging.registration import motion
from cdhgc.imaging.registration.coregistration import Standard
from cdhgc.imaging.registration.verification import Epi, verify_run
from cdhgc.imaging.wraparound import read_magnitude
from cdhgc.simulate import activity, defects, fibres, scanner
from cdhgc.simulate.defect_trials import MIN_CORRELATION, Phantom

VOLUME_COUNT = 40


def simulate_run(subject, poses):
    rng = np.random.default_rng(0)
    signals = activity.simulate_activity(rng, len(poses), 2.0, patient=False)
    grid = scanner.make_centred_grid(scanner.EPI_BOX_MM, 4)
    return activity.simulate_bold(subject.head, signals, poses, rng, grid)


@pytest.fixture(scope="module")
def series(subject):
    image = simulate_run(
        subject, scanner.simulate_poses(np.random.default_rng(0), VOLUME_COUNT, 0.03)
    )
    return image.like(image.data.astype(np.float32))


@pytest.fixture(scope="module")
def still_series(subject):
    image = simulate_run(subject, np.tile(np.eye(4), (VOLUME_COUNT, 1, 1)))
    return image.like(image.data.astype(np.float32))


@pytest.fixture(scope="module")
def mask(series):
    return extract_epi_brain(series.frame(0))[1]


@pytest.fixture(scope="module")
def phantom(tmp_path_factory):
    return Phantom(tmp_path_factory.mktemp("phantom"), seed=3)


@given(st.integers(0, VOLUME_COUNT - 1), st.integers(10, 32), st.sampled_from([0, 0.5, 0.9, 1.2]))
def test_exactly_the_scaled_slice_is_detected_and_restored(still_series, mask, volume, index, gain):
    series = still_series
    defective = series.like(series.data.copy())
    defective.data[:, :, index, volume] *= gain
    outliers = artefacts.detect_outliers(
        defective, mask, series.frame(0), np.zeros((VOLUME_COUNT, 6)), 2
    )
    assert np.argwhere(outliers).tolist() == [[index, volume]]
    artefacts.interpolate_outliers(defective, outliers, 2)
    error = (defective.data - series.data)[:, :, index, volume][mask[:, :, index]]
    assert abs(error.mean()) < 0.02 * series.data[mask].mean()


def test_artefacts_do_not_reach_the_motion_estimate(series, store):
    data = series.data.copy()
    data[:, :, 12:26, 7] = np.roll(data[:, :, 12:26, 7], 2, axis=1)
    data[..., 20] = np.random.default_rng(0).uniform(0, 1000, series.shape)
    clean, defective = (
        prepare_bold(Run((store("bold", series.like(each), RepetitionTime=2),)), 0, [])
        for each in (series.data, data)
    )
    assert not clean.outliers.any()
    assert np.flatnonzero(defective.outliers.any(axis=0)).tolist() == [7, 20]
    assert motion.compute_framewise_displacement(defective.motion).max() < 0.6


def test_head_motion_is_not_an_artefact(subject, store):
    rng = np.random.default_rng(1)
    parameters = np.cumsum(rng.normal(0, 0.15, (VOLUME_COUNT, 6)), axis=0)
    parameters[10] += [0, 2, 3, 3, 0, 0]
    parameters[18:20] += [0, 0, 0, 0, 2, 2]
    parameters[28:] += [2, 0, -3, 0, 0, 2]
    scan = store(
        "bold", simulate_run(subject, scanner.make_rigid_poses(parameters)), RepetitionTime=2
    )
    assert not prepare_bold(Run((scan,)), 0, notes := []).outliers.any()
    assert not [note for note in notes if "intensity" in note]


def test_dvars_is_the_rms_change_in_percent():
    voxels = np.array([[100.0, 100], [103, 96], [97, 104]])
    np.testing.assert_allclose(artefacts.compute_dvars(voxels), [np.nan, 12.5**0.5, 50**0.5])


def test_volumes_discarded_by_the_user_are_not_dropped_again(series, store):
    run = Run((store("bold", series, RepetitionTime=2, NumberOfVolumesDiscardedByUser=4),))
    assert compute_duration(run, 10) == 2 * (VOLUME_COUNT - 6)
    assert prepare_bold(run, 10, []).start_time == 12


@pytest.mark.parametrize("strength", [0, 0.5, 1])
def test_signed_wraparound_is_undone_exactly(series, store, strength):
    wrapped = defects.wrap_signed(series.data[..., :3], strength, None)
    scan = store("bold", series.like(wrapped))
    restored = read_magnitude(scan, read_header(scan), notes := [])
    np.testing.assert_array_equal(restored, wrapped.view(np.uint16))
    assert "unsigned" in notes[0]


@pytest.mark.parametrize("kind", ["ringing", "clipped", "scaled"])
def test_full_range_image_without_wraparound_is_unchanged(series, store, kind):
    scaled = series.data[..., :3] / series.data[..., :3].max()
    data = {
        "ringing": 35000 * scaled - 2300,
        "clipped": np.minimum(6000 * scaled, 4095),
        "scaled": 4095 * scaled,
    }
    scan = store("bold", series.like(stored := data[kind].astype(np.int16)))
    np.testing.assert_array_equal(read_magnitude(scan, read_header(scan), notes := []), stored)
    assert not notes


@given(
    st.integers(0, 1000),
    st.integers(3, 57),
    st.sampled_from([-0.4, -0.1, 0, 0.1, 0.2]),
    st.sampled_from([0, 0.15]),
)
def test_dwi_gain_is_recovered_without_taking_anisotropy_for_it(seed, start, step, drift):
    rng, index = np.random.default_rng(seed), np.arange(60)
    bvals = np.where(index % 15 == 0, 0, np.where(index < 30, 1000, 2000))
    bvecs = fibres.make_spiral_directions(60) * (bvals > 0)[:, None]
    expected = step * (index >= start) + drift * index / 59
    levels = expected - bvals / 1500 + 0.03 * bvecs[:, 2] ** 2 + rng.normal(0, 0.003, 60)
    found = estimate_log_gain(levels, Gradients(bvals, bvecs))
    assert np.std(found - expected) < 0.012
    assert found.any() == bool(step or drift)


@pytest.mark.parametrize(
    ("volumes", "gain"), [([0], 0.0), ([0], 0.1), ([0, 1], 0.0), ([7, 8], 0.0)]
)
def test_volumes_without_signal_are_not_taken_for_a_gain_step(series, volumes, gain):
    bvals = np.where(np.arange(VOLUME_COUNT) % 10 < 2, 0, 1000)
    gradients = Gradients(bvals, fibres.make_spiral_directions(VOLUME_COUNT) * (bvals > 0)[:, None])
    defective = series.like(series.data.copy())
    defective.data[..., volumes] *= gain
    expected = defective.data.copy()
    correct_gain(defective, gradients, 2, "dwi.nii", notes := [])
    assert not notes and np.array_equal(defective.data, expected)


def verify(subject, store, image, distortion=None, standard=None):
    flat, signal = extract_epi_brain(image)
    epi, notes = Epi(flat, signal, find_acquired_voxels(image, signal)), []
    return verify_run(
        store("bold", image), epi, distortion, standard or subject.standard, notes
    ), notes


@pytest.mark.parametrize(
    ("stated_scale", "has_t1w"), [(1, True), (-1, True), (4, True), (-1, False)]
)
def test_distortion_is_applied_at_the_scale_that_fits(subject, store, stated_scale, has_t1w):
    image = subject.epi()
    squared_mm = np.square(image.points() - [0, 45, -5]).sum(axis=1).reshape(image.shape)
    shift = image.like(12 * np.exp(-squared_mm / (2 * 30**2)))
    standard = subject.standard if has_t1w else Standard(subject.standard.atlas)
    distorted, stated = (
        scanner.distort_image(image, shift.data, 1),
        Distortion(shift, 1).scale_by(stated_scale),
    )
    verified, notes = verify(subject, store, distorted, stated, standard)
    assert verified.distortion.shift.data.max() == pytest.approx(12, rel=0.2)
    assert verified.measures["distortion_gain"] > 0
    assert len(notes) == (stated_scale != 1)
    assert ("PhaseEncodingDirection" in "".join(notes)) == (stated_scale < 0)


def test_correction_of_an_undistorted_scan_is_not_applied(subject, store):
    image = subject.epi()
    shift = image.like(6 * np.sin(image.points()[:, 2] / 15).reshape(image.shape))
    verified, notes = verify(subject, store, image, Distortion(shift, 1))
    assert verified.distortion is None
    assert "not applied" in notes[0]


def test_t1w_with_other_folds_is_not_used(subject, store):
    own = subject.standard.personal
    noise = own.brain.like(np.random.default_rng(0).normal(size=own.brain.shape)).smoothed(3).data
    brain = own.brain.like(np.maximum(80 + 20 * noise / noise.std(), 1) * own.mask)
    standard = replace(subject.standard, personal=Anatomy(brain, own.tissues, own.labels))
    verified, notes = verify(subject, store, subject.epi(), standard=standard)
    assert verified.standard.personal is None
    assert "another subject's" in notes[0]


def test_upside_down_scan_without_t1w_is_rejected(subject, store):
    image = subject.epi()
    flat, signal = extract_epi_brain(image.like(image.data[:, :, ::-1]))
    with pytest.raises(UnusableScanError, match="which side is left"):
        Standard(subject.standard.atlas).coregister(
            flat,
            signal,
            find_acquired_voxels(flat, signal),
            store("bold", image),
            [],
            t1_contrast=False,
        )


def test_surround_shows_tissue_outside_the_mask_up_to_its_margin(subject):
    brain = subject.standard.personal.brain
    mask = brain.like(np.linalg.norm(brain.points(), axis=1).reshape(brain.shape) < 30)
    surround = extract_surround(brain.like(np.ones(brain.shape, np.float32)), mask)
    assert np.linalg.norm(surround.points(surround.data > 0), axis=1).max() == pytest.approx(
        42, abs=2
    )


@pytest.mark.parametrize(
    ("modality", "name", "strength", "cause"),
    [
        ("BOLD", "dark slices", 0.9, None),
        ("BOLD", "gain step", 0.8, None),
        ("BOLD", "flipped axis", 0, "left and right are swapped"),
        ("DWI", "gain step", 0.7, None),
        ("DWI", "flipped axis", 0, "left and right are swapped"),
    ],
)
def test_defective_scan_is_repaired_or_excluded(phantom, modality, name, strength, cause):
    outcome = phantom.run_trial(modality, name, strength, np.random.default_rng(1))
    assert cause in outcome.exclusion if cause else not outcome.exclusion
    assert cause or outcome.correlation >= MIN_CORRELATION
    assert not [note for note in outcome.notes if "b-vectors" in note]
