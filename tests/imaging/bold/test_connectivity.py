from dataclasses import replace

import nibabel as nib
import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from nilearn.maskers import NiftiLabelsMasker
from scipy import stats

from cdhgc.dataset.bids.confounds import MOTION_PARAMETERS
from cdhgc.dataset.bids.scans import Run
from cdhgc.dataset.bids.timing import Timing
from cdhgc.errors import UnusableScanError
from cdhgc.imaging.bold.cleaning import (
    build_nuisance_regressors,
    clean_signals,
    compute_pearson_fc,
    compute_region_means,
)
from cdhgc.imaging.bold.connectivity import extract_signals
from cdhgc.imaging.bold.preprocessing import combine_echoes, correct_slice_timing
from cdhgc.imaging.masks import extract_epi_brain
from cdhgc.imaging.qc import list_failures, select_passing_runs
from cdhgc.imaging.registration import motion
from cdhgc.imaging.registration.coregistration import Standard
from cdhgc.imaging.settings import BoldSettings
from cdhgc.simulate import activity, scanner

SETTINGS = BoldSettings(drop_volumes=0)
FRAMES, TR = 140, 3.0


def simulate(subject, seed=0, step=0.03, frames=FRAMES):
    rng = np.random.default_rng(seed)
    signals = activity.simulate_activity(rng, frames, TR, patient=False)
    poses = scanner.simulate_poses(rng, frames, step)
    grid = scanner.make_centred_grid(scanner.EPI_BOX_MM, 4)
    return activity.simulate_bold(subject.head, signals, poses, rng, grid), np.corrcoef(signals.T)


@pytest.fixture(scope="module")
def resting(subject):
    return simulate(subject)


def extract(scans, standard, settings=SETTINGS, notes=None):
    runs = [Run((scan,)) for scan in scans]
    return extract_signals(runs, standard, settings, [] if notes is None else notes)


def test_motion_is_recovered_within_a_fifth_of_a_millimetre_and_degree(subject):
    rng = np.random.default_rng(0)
    truth = rng.uniform(-3, 3, (12, 6)) * (np.arange(12) > 0)[:, None]
    fine, grid = subject.epi(2), scanner.make_centred_grid(scanner.EPI_BOX_MM, 3)
    frames = [
        fine.smoothed(1).onto(grid, np.linalg.inv(x)).data for x in scanner.make_rigid_poses(truth)
    ]
    series = grid.like(scanner.add_noise(np.stack(frames, axis=-1), 20, rng))
    poses = motion.estimate_motion(series, series.frame(0), extract_epi_brain(series.frame(0))[1])
    found = motion.compute_motion_parameters(poses, np.zeros(3)) * np.repeat([1, 180 / np.pi], 3)
    error = abs(found - truth).max(axis=0)
    print(f"worst error {error[:3].max():.3f} mm, {error[3:].max():.3f} degrees")
    assert error.max() < 0.2


def test_framewise_displacement_is_powers():
    parameters = np.array([[0, 0, 0, 0, 0, 0], [0.1, -0.2, 0, 0.01, 0, -0.002]])
    np.testing.assert_allclose(motion.compute_framewise_displacement(parameters), [0, 0.9])


@pytest.mark.parametrize("axis", range(3))
def test_slice_timing_brings_every_slice_to_one_moment(axis):
    times, clock = np.array([0, 1, 0.25, 1.25, 0.5, 1.5]), np.arange(100) * 2.0
    data = np.ones((6, 6, 6, 1), np.float32) * np.sin(0.4 * (clock + times[:, None, None, None]))
    data = np.moveaxis(data, 0, axis).astype(np.float32)
    correct_slice_timing(data, Timing(2.0, axis, times))
    assert abs(data - np.sin(0.4 * (clock + 0.75)))[..., 5:-5].max() < 0.01


def test_echoes_are_weighted_by_their_bold_contrast():
    seconds, t2_star = np.array([0.015, 0.035, 0.055]), 0.04
    decay = np.exp(-seconds / t2_star)
    combined = combine_echoes([np.full((2, 2, 2, 3), 1000 * x) for x in decay], seconds)
    np.testing.assert_allclose(combined, 1000 * np.average(decay, weights=seconds * decay), 1e-5)


def test_region_means_are_nilearns():
    rng = np.random.default_rng(0)
    data, labels = rng.random((6, 6, 6, 9)), rng.integers(0, 5, (6, 6, 6), dtype=np.int16)
    masker = NiftiLabelsMasker(nib.Nifti1Image(labels, np.eye(4)), standardize=None)
    expected = masker.fit_transform(nib.Nifti1Image(data, np.eye(4)))
    np.testing.assert_allclose(
        compute_region_means(data.reshape(-1, 9).T, labels.ravel(), 4), expected
    )


@given(st.integers(0, 1000))
def test_fc_is_pearsons_r_without_shrinkage(seed):
    series = np.random.default_rng(seed).normal(size=(20, 30))
    series[:, 3] = np.nan
    np.testing.assert_allclose(compute_pearson_fc(series), pd.DataFrame(series).corr(), atol=1e-10)


@given(st.integers(0, 1000), st.floats(0, 0.1))
def test_cleaned_signals_hold_neither_nuisance_nor_fast_waves(seed, censored):
    rng = np.random.default_rng(seed)
    nuisance, kept = rng.normal(size=(200, 26)), rng.random(200) >= censored
    cleaned, dof = clean_signals(rng.normal(size=(200, 80)), nuisance, kept, 2.0, SETTINGS)
    fast = np.cos(np.pi * 150 * (np.arange(200) + 0.5) / 200)
    assert abs(cleaned.T @ np.column_stack([nuisance, fast])[kept]).max() < 1e-5
    assert dof == np.linalg.matrix_rank(cleaned, 1e-6) == 73 - 27 - np.sum(~kept)


@pytest.mark.parametrize(
    ("strategy", "count"), [("friston24", 26), ("friston24-gsr", 27), ("acompcor", 22), ("36p", 36)]
)
def test_each_strategy_has_its_regressors_and_explains_white_matter(strategy, count):
    rng = np.random.default_rng(0)
    pulse = rng.normal(size=(200, 1))
    white, csf, brain = rng.normal(size=(3, 200, 50))
    design = build_nuisance_regressors(
        strategy, rng.normal(size=(200, 6)), white + pulse, csf, brain
    )
    assert design.shape == (200, count)
    assert np.linalg.lstsq(design, pulse)[1] < 0.05 * np.sum(pulse**2)


@pytest.mark.parametrize("t1w", [True, False])
def test_fc_is_recovered_with_or_without_a_t1w(subject, resting, store, agreement, t1w):
    standard = subject.standard if t1w else Standard(subject.standard.atlas)
    signals = extract([store("bold", resting[0], RepetitionTime=TR)], standard)
    assert signals.measures["registration"] == ("T1w" if t1w else "template")
    assert not list_failures(signals.measures, SETTINGS)
    assert agreement(signals.fc, resting[1]) >= 0.8


@pytest.mark.parametrize(("t1w", "padded"), [(True, False), (False, False), (False, True)])
def test_regions_outside_a_slab_keep_their_index_as_missing(subject, resting, store, t1w, padded):
    image = resting[0]
    below = image.points().reshape(*image.shape, 3)[..., 2] < 30
    slab = image.like(image.data * below[..., None]) if padded else image.cropped(below)
    standard = subject.standard if t1w else Standard(subject.standard.atlas)
    signals = extract([store("bold", slab, RepetitionTime=TR)], standard)
    labels = subject.standard.personal.labels
    truth = [np.mean(labels.points(labels.data == k)[:, 2] < 30) for k in range(1, 91)]
    print(f"worst error in coverage {abs(signals.coverage - truth).max():.2f}")
    assert abs(signals.coverage - truth).max() < 0.25
    missing = pd.Series(np.isnan(signals.fc).all(axis=0), subject.standard.atlas.names)
    assert signals.fc.shape == (90, 90)
    assert missing["Paracentral_Lobule_L"] and not missing["Calcarine_L"]
    np.testing.assert_array_equal(missing, signals.coverage < 0.5)


def test_good_runs_are_joined_and_bad_ones_left_out(subject, resting, store):
    noise = resting[0].like(np.random.default_rng(0).random(resting[0].data.shape, np.float32))
    images = [resting[0], noise, simulate(subject, 1, step=0.25)[0], simulate(subject, 2)[0]]
    scans = [store(f"run-{n}_bold", x, RepetitionTime=TR) for n, x in enumerate(images, 1)]
    signals = extract(scans, subject.standard, notes=(notes := []))
    assert (signals.measures["runs"], signals.measures["seconds"]) == (2, 2 * FRAMES * TR)
    left_out = " ".join(note for note in notes if note.startswith("Left out"))
    assert "run-2_bold.nii: not a brain" in left_out
    assert "run-3_bold.nii: mean framewise displacement" in left_out


def test_two_failing_runs_do_not_average_into_a_pass():
    runs = {
        "run-1": {"mean_fd": 0.85, "tsnr": 50},
        "run-2": {"mean_fd": 0.1, "tsnr": 3, "match": 0},
    }
    assert select_passing_runs(runs, SETTINGS, notes := []) == ["run-1"]
    assert "run-2: " in notes[0]


def test_of_two_failing_runs_the_nearer_to_passing_is_judged():
    runs = {"run-1": {"mean_fd": 2.5}, "run-2": {"mean_fd": 0.51}}
    assert select_passing_runs(runs, SETTINGS, []) == ["run-2"]


def test_censored_frames_cost_time_and_freedom(subject, resting, store):
    scan = store("bold", resting[0], RepetitionTime=TR)
    signals = extract([scan], subject.standard, replace(SETTINGS, censor_fd=0.22))
    censored = signals.motion["framewise_displacement"] > 0.22
    assert censored.any()
    np.testing.assert_array_equal(np.isnan(signals.timeseries).all(axis=1), censored)
    assert signals.measures["seconds"] == TR * np.sum(~censored)


def test_a_run_without_freedom_is_unusable(subject, resting, store):
    scan = store("bold", resting[0].like(resting[0].data[..., :45]), RepetitionTime=TR)
    with pytest.raises(UnusableScanError, match="degrees of freedom"):
        extract([scan], subject.standard)


def test_a_preprocessed_run_takes_its_recorded_motion(subject, store, tmp_path, agreement):
    image, truth = simulate(subject, step=0)
    recorded = np.cumsum(np.random.default_rng(0).normal(0, 1e-3, (FRAMES, 6)), axis=0)
    pd.DataFrame(recorded, columns=MOTION_PARAMETERS).to_csv(tmp_path / "c.tsv", sep="\t")
    scan = store("space-T1w_bold", image, RepetitionTime=TR)
    scan = replace(scan, preprocessed_by="fMRIPrep", companions={"confounds": tmp_path / "c.tsv"})
    signals = extract([scan], subject.standard)
    np.testing.assert_allclose(signals.motion[MOTION_PARAMETERS], recorded)
    assert agreement(signals.fc, truth) >= 0.8


@pytest.mark.slow
def test_motion_alone_makes_no_group_difference(subject, store):
    """The same activity twice, in a still head and in one that moves as much as QC allows."""
    edges, raw, cleaned = np.triu_indices(90, 1), [], []
    for seed in range(4):
        for step in (0.01, 0.1):
            image, _ = simulate(subject, seed, step)
            signals = extract([store("bold", image, RepetitionTime=TR)], subject.standard)
            voxels = image.data.reshape(-1, FRAMES).T
            raw.append(
                compute_pearson_fc(compute_region_means(voxels, signals.labels.data.ravel(), 90))[
                    edges
                ]
            )
            cleaned.append(signals.fc[edges])

    def shift(fc):
        """The typical group difference of an edge, beyond what its scatter explains."""
        change = np.subtract(fc[1::2], fc[::2])
        return np.sqrt(max(np.mean(change.mean(axis=0) ** 2 - stats.sem(change) ** 2), 0))

    p = stats.ttest_ind(cleaned[1::2], cleaned[::2]).pvalue
    print(f"FD {signals.measures['mean_fd']}: shift in r {shift(raw):.3f} -> {shift(cleaned):.3f}")
    assert stats.false_discovery_control(p).min() > 0.05
    assert shift(cleaned) < shift(raw) / 3
