from dataclasses import replace

import numpy as np
import pytest
from dipy.core.gradients import gradient_table
from dipy.reconst.dti import TensorModel
from dipy.tracking.utils import connectivity_matrix
from hypothesis import given
from hypothesis import strategies as st
from nibabel.affines import from_matvec
from scipy.spatial.transform import Rotation

from cdhgc.dataset.bids.gradients import Gradients
from cdhgc.dataset.bids.scans import Run
from cdhgc.errors import UnusableScanError
from cdhgc.imaging.dwi import dropouts
from cdhgc.imaging.dwi.coherence import CANDIDATES, check_gradients
from cdhgc.imaging.dwi.connectivity import fit_fibre_model
from cdhgc.imaging.dwi.counting import Tally
from cdhgc.imaging.dwi.denoise import denoise_mppca
from cdhgc.imaging.dwi.preprocessing import prepare_dwi, resolve_directionless
from cdhgc.imaging.dwi.tensor import fit_tensors, select_tensor_volumes
from cdhgc.imaging.dwi.tracking import Streamlines
from cdhgc.imaging.masks import extract_epi_brain
from cdhgc.imaging.registration.coregistration import Standard
from cdhgc.imaging.settings import DwiSettings, TopologySettings
from cdhgc.imaging.topology import binarise_counts
from cdhgc.imaging.volume import Volume, transform_points
from cdhgc.simulate import fibres, scanner

SETTINGS = DwiSettings()


@pytest.fixture(scope="module")
def still(subject):
    image, bvals, world, _ = subject.dwi(step=0)
    return image, Gradients(bvals, world), extract_epi_brain(image.frame(1))[1]


def test_tensors_equal_dipys(still):
    image, gradients, mask = still
    signals = image.data[mask][::20]
    ours = fit_tensors(signals, gradients)
    dipys = TensorModel(gradient_table(gradients.bvals, bvecs=gradients.bvecs)).fit(signals)
    np.testing.assert_allclose(ours.fa, dipys.fa, atol=1e-3)
    np.testing.assert_allclose(abs(np.sum(ours.direction * dipys.evecs[..., 0], 1)), 1, atol=1e-3)


@pytest.mark.parametrize(("low", "used"), [(12, 13), (3, 24)])
def test_the_tensor_takes_high_shells_only_when_it_must(low, used):
    bvals = np.repeat([0, 1000, 2000, 3000], [1, low, 20, 20])
    bvecs = np.vstack([np.zeros(3), *map(fibres.make_spiral_directions, (low, 20, 20))])
    assert select_tensor_volumes(Gradients(bvals, bvecs)).tolist() == list(range(used))


def test_denoising_removes_noise_and_keeps_the_signal():
    rng = np.random.default_rng(0)
    clean = (rng.normal(size=(14, 15, 16, 3)) @ rng.normal(size=(3, 30))).astype(np.float32)
    noisy = clean + rng.normal(0, 0.5, clean.shape).astype(np.float32)
    everywhere = np.ones(clean.shape[:3], bool)
    assert np.std(denoise_mppca(noisy, everywhere) - clean) < 0.4 * 0.5
    np.testing.assert_allclose(denoise_mppca(clean, everywhere), clean, atol=1e-3)


def test_motion_and_eddy_currents_are_recovered_and_vectors_turned(subject, store):
    image, bvals, world, poses = subject.dwi(step=0.5, spacing=3, directions=24)
    # Opposite directions weigh alike but induce opposite currents.
    world = world * np.where(np.arange(len(world)) % 2, 1, -1)[:, None]
    truth = []
    for index, direction in enumerate(world):
        current = np.eye(4)
        current[1] += [*(0.02 * direction), 1.5 * direction[2]]
        frame = scanner.apply_pose(image.frame(index), current, order=3)
        image.data[..., index] = frame / np.linalg.det(current)
        truth.append(current @ poses[index] @ np.linalg.inv(poses[0]))
    scan = store("dwi", image, bvals, world, PhaseEncodingDirection="j")
    run = prepare_dwi(Run((scan,)), [], denoising=True)

    points = run.series.points(run.mask)[::50]
    errors = [
        np.linalg.norm(transform_points(x - y, points), axis=1).mean()
        for x, y in zip(run.poses, truth, strict=True)
    ]
    turned = np.einsum("vij,vi->vj", poses[:, :3, :3] @ poses[0, :3, :3].T, world)[1:]
    # A turn that all weighted volumes share is the b0's error, and moves image and vectors alike.
    shared, misfit = Rotation.align_vectors(turned, run.gradients.bvecs[1:])
    degrees, b0_degrees = np.degrees([misfit / np.sqrt(len(turned)), shared.magnitude()])
    print(f"error {np.mean(errors):.2f} mm; vectors {degrees:.2f}, b0 {b0_degrees:.2f} degrees")
    assert np.mean(errors) < 0.5
    assert degrees < 0.2
    assert b0_degrees < 0.5


def test_dropped_slices_are_replaced_and_no_others(still):
    image, gradients, mask = still
    damaged, poses = image.like(image.data.copy()), np.tile(np.eye(4), (21, 1, 1))
    assert dropouts.repair_weighted_slices(damaged, mask, gradients, poses, 2) == 0
    damaged.data[:, :, [18, 22], 5] *= 0.5
    assert dropouts.repair_weighted_slices(damaged, mask, gradients, poses, 2) == 2
    error = abs(damaged.data - image.data)[:, :, 18, 5][mask[:, :, 18]]
    assert error.mean() < 0.08 * image.data[mask][:, 5].mean()


def test_dark_b0_volumes_and_slices_are_repaired(subject, store):
    image, bvals, world, _ = subject.dwi(step=0)
    data = np.concatenate([0 * image.data[..., :1], image.data], axis=3)
    data[:, :, [16, 18, 20], 1] *= 0.4
    scan = store("dwi", image.like(data), np.append(0, bvals), np.vstack([world[0], world]))
    run = prepare_dwi(Run((scan,)), notes := [], denoising=False)
    assert (len(run.poses), run.measures["replaced_slices"]) == (21, 3)
    assert "dark b0 volumes [1]" in notes[0]
    points = run.picture.points(run.mask)
    assert run.picture.at(points).mean() == pytest.approx(image.frame(0).at(points).mean(), 0.01)


def test_free_b_values_are_not_one_shell(subject, store):
    rng, grid = np.random.default_rng(0), scanner.make_centred_grid(scanner.EPI_BOX_MM, 4)
    bvals = np.append(0, rng.permutation(np.linspace(200, 2000, 24)))
    world = np.vstack([np.zeros(3), fibres.make_spiral_directions(24)])
    poses = scanner.simulate_poses(rng, 25, 0.1)
    image = fibres.simulate_dwi(subject.head, subject.bundles, bvals, world, poses, rng, grid)
    run = prepare_dwi(Run((store("dwi", image, bvals, world),)), [], denoising=True)
    assert not run.repair and run.measures["mean_fd"] < 3


def test_a_run_too_short_to_check_does_not_join_a_repaired_one(subject, store):
    scans = []
    for directions in (20, 5):
        image, bvals, world, _ = subject.dwi(directions=directions)
        scans.append(store(f"run-{directions}_dwi", image, bvals, world * [1, -1, 1]))
    found = fit_fibre_model(
        [Run((scan,)) for scan in scans], subject.standard, SETTINGS, notes := []
    )
    assert found.measures["directions"] == 20
    assert any("run-5_dwi.nii has too few directions" in note for note in notes)


def test_a_directionless_volume_is_a_b0_or_a_trace_by_its_signal(still):
    image, gradients, _ = still
    extra = np.stack([image.data[..., 0], image.data[..., 1:].mean(axis=3)], axis=-1)
    table = Gradients(
        np.append(gradients.bvals, [1000] * 2), np.pad(gradients.bvecs, [(0, 2), (0, 0)])
    )
    series = image.like(np.concatenate([image.data, extra], axis=3))
    series, table = resolve_directionless(series, table, "dwi", notes := [])
    assert table.bvals.tolist() == [*gradients.bvals, 0]
    assert (series.data.shape[3], len(notes)) == (22, 2)


@pytest.mark.parametrize("candidate", CANDIDATES[[0, 1, 2, 3, 8, 13, 22]])
def test_flipped_and_swapped_vectors_are_put_right(still, candidate):
    image, gradients, mask = still
    given = Gradients(gradients.bvals, gradients.bvecs @ candidate)
    table, repair = check_gradients(image, mask, given)
    np.testing.assert_allclose(abs(np.sum(table.bvecs * gradients.bvecs, axis=1))[1:], 1)
    assert (repair is None) == np.array_equal(candidate, np.eye(3))


def test_vectors_in_the_wrong_order_are_unusable(still):
    image, gradients, mask = still
    shuffled = gradients.take(np.append(0, 1 + np.random.default_rng(0).permutation(20)))
    with pytest.raises(UnusableScanError, match="do not belong"):
        check_gradients(image, mask, shuffled)


def test_counts_equal_dipys_and_awkward_streamlines_do_no_harm():
    rng = np.random.default_rng(0)
    labels = rng.integers(1, 6, (8, 8, 8))
    lines = [rng.uniform(0, 7, (rng.integers(2, 9), 3)) for _ in range(300)]
    tally = Tally(Volume(labels, np.eye(4)), np.full(labels.shape, 0.4), regions=7)
    tally.add(Streamlines.of([*lines, np.ones((1, 3)), np.array([[-3.0, 0, 0], [0, -9, 0]])]))
    tally.add(Streamlines.of([]))
    matrices = tally.matrices(np.arange(7) != 6)
    expected = connectivity_matrix(lines, np.eye(4), labels)[1:, 1:] * (1 - np.eye(5))
    np.testing.assert_array_equal(matrices["sc"][:6, :6], np.pad(expected, (0, 1)))
    assert np.isnan(matrices["sc"][6]).all()
    np.testing.assert_allclose(matrices["mean_fa"][:5, :5], 0.4 * (expected > 0))


@pytest.mark.parametrize(("gap", "count"), [(3, 1), (6, 0)])
def test_a_tract_that_stops_just_short_reaches_its_region(gap, count):
    labels = np.zeros((40, 3, 3), int)
    labels[0], labels[-1] = 1, 2
    tally = Tally(Volume(labels, np.eye(4)), np.ones(labels.shape), regions=2)
    tally.add(Streamlines.of([np.array([[x, 1.0, 1] for x in range(gap, 40)])]))
    matrices = tally.matrices(np.ones(2, bool))
    assert (matrices["sc"][0, 1], matrices["mean_length"][0, 1]) == (count, count * (39 - gap))


def test_an_oblique_bundle_runs_true_through_a_tilted_sheared_thick_grid(
    subject, store, count_fibres
):
    heading = np.array([2, 3, 1]) / np.sqrt(14)
    middle = np.array([15, 0, 20])
    bundle = fibres.Bundle((0, 1), middle + np.outer(np.linspace(-35, 35, 70), heading), 6)
    axes = Rotation.from_euler("xz", [25, -20], degrees=True).as_matrix() @ np.diag([3.5, 3.5, 5])
    axes[0, 1] += 1e-3
    grid = Volume(np.zeros((56, 60, 36)), from_matvec(axes, -axes @ [28, 30, 18]))
    image, bvals, world, poses = subject.dwi(step=0, grid=grid, bundles=[bundle])
    _, found, _ = count_fibres([store("dwi", image, bvals, world)], subject.standard, SETTINGS)
    lines = [
        x for batch in found.streamlines(SETTINGS) for x in found.map_to_world(batch) if len(x) > 50
    ]
    chords = np.array([line[-1] - line[0] for line in lines])
    cosines = abs(chords @ poses[0, :3, :3] @ heading) / np.linalg.norm(chords, axis=1)
    assert len(lines) > 100
    assert np.degrees(np.arccos(np.median(cosines))) < 1.5
    np.testing.assert_allclose(np.linalg.norm(np.diff(lines[0], axis=0), axis=1), 1, atol=0.01)


def test_sc_is_recovered_whatever_the_storage_or_threads(
    subject, store, count_fibres, agreement, monkeypatch
):
    image, bvals, world, _ = subject.dwi()
    standard, matrices = Standard(subject.standard.atlas), []
    for axes, threads in (("RAS", "1"), ("PIL", "3")):
        monkeypatch.setenv("OMP_NUM_THREADS", threads)
        scan = store("dwi", image, bvals, world, axes=axes)
        sc, _, notes = count_fibres([scan], standard, SETTINGS)
        matrices.append(sc)
        assert not any("repaired" in note for note in notes)
    np.testing.assert_array_equal(*matrices)
    assert agreement(matrices[0], subject.true_sc) >= 0.8


@pytest.mark.parametrize("tracking", ["csd-deterministic", "csd-probabilistic"])
def test_csd_recovers_the_bundles(subject, store, count_fibres, agreement, tracking):
    scan = store("dwi", *subject.dwi(directions=30)[:3])
    settings = replace(SETTINGS, tracking=tracking, seeds_per_mm3=0.05)
    assert agreement(count_fibres([scan], subject.standard, settings)[0], subject.true_sc) >= 0.8


@pytest.mark.parametrize(("method", "runs"), [("measured", 2), ("none", 1)])
def test_opposite_runs_are_joined_only_once_corrected(
    subject, store, count_fibres, agreement, method, runs
):
    scans = []
    for seed, (label, sign) in enumerate((("AP", -1), ("PA", 1))):
        image, bvals, world, _ = subject.dwi(seed=seed, spacing=3.5)
        shift = sign * 5 * np.sin(image.points()[:, 1] / 30).reshape(image.shape)
        frames = [scanner.distort_image(image.frame(i), shift, 1).data for i in range(len(bvals))]
        image = Volume(np.stack(frames, axis=-1), image.affine + 1e-5 * seed * np.eye(4, k=1))
        scans.append(store(f"dir-{label}_dwi", image, bvals, world, PhaseEncodingAxis="j"))
    sc, found, notes = count_fibres(scans, subject.standard, replace(SETTINGS, distortion=method))
    assert (found.measures["runs"], found.measures["directions"]) == (runs, 20 * runs)
    assert any("distorted unlike" in note for note in notes) == (runs == 1)
    assert runs == 1 or agreement(sc, subject.true_sc) >= 0.9


def test_qsipreps_runs_are_joined_and_claim_no_motion(subject, store):
    scans = [store(f"dir-{x}_dwi", *subject.dwi(step=0)[:3]) for x in ("AP", "PA")]
    runs = [Run((replace(scan, preprocessed_by="QSIPrep"),)) for scan in scans]
    measures = fit_fibre_model(runs, subject.standard, SETTINGS, []).measures
    assert measures["runs"] == 2 and "mean_fd" not in measures


def test_a_restless_run_is_judged_and_not_replaced_by_a_short_one(subject, store):
    main, short = subject.dwi(step=0.5)[:3], subject.dwi(step=0, directions=3)[:3]
    runs = [Run((store(f"run-{n}_dwi", *scan),)) for n, scan in enumerate((main, short), 1)]
    measures = fit_fibre_model(
        runs, subject.standard, replace(SETTINGS, max_mean_fd=1), []
    ).measures
    assert measures["directions"] == 20 and measures["mean_fd"] > 1


@given(st.integers(0, 1000), st.floats(0.05, 1))
def test_topology_keeps_the_strongest_edges(seed, density):
    weights = np.triu(np.random.default_rng(seed).random((12, 12)) + 0.01, 1)
    sc = weights + weights.T
    graph = binarise_counts(sc, TopologySettings(density=density))
    assert graph.sum() == 2 * round(density * 66)
    assert sc[graph == 1].min() > sc[graph == 0].max()


def test_topology_by_count_keeps_missing_regions_missing():
    sc = np.array([[9, 1, 3, np.nan], [1, 0, 0, np.nan], [3, 0, 0, np.nan], [np.nan] * 4])
    np.testing.assert_array_equal(binarise_counts(sc, TopologySettings())[0], [0, 1, 1, np.nan])
    np.testing.assert_array_equal(
        binarise_counts(sc, TopologySettings(min_count=3))[0], [0, 0, 1, np.nan]
    )
