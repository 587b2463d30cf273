"""Known answers on the real scans. Run with `-rP` to see the figures that docs/methods.md gives."""

import json
import shutil
from dataclasses import replace
from functools import cache

import nibabel as nib
import numpy as np
import pandas as pd
import pytest
from nilearn.glm.first_level import compute_regressor

from cdhgc.dataset.atlas import load_atlas
from cdhgc.dataset.bids.confounds import MOTION_PARAMETERS
from cdhgc.dataset.bids.gradients import Gradients, read_gradients
from cdhgc.dataset.bids.images import read_header, read_voxels
from cdhgc.dataset.bids.scans import Run, Scan
from cdhgc.dataset.derivatives import find_product, get_sidecar_path, read_status
from cdhgc.dataset.edges import extract_edges
from cdhgc.dataset.files import read_own_matrix, read_table
from cdhgc.imaging.anat.standard_space import _load_mni152_template
from cdhgc.imaging.bold.preprocessing import prepare_bold
from cdhgc.imaging.distortion.field import Resampler, undistort_image
from cdhgc.imaging.distortion.routes import measure_distortion
from cdhgc.imaging.dwi.coherence import CANDIDATES, check_gradients
from cdhgc.imaging.dwi.preprocessing import prepare_dwi, realign_coarsely
from cdhgc.imaging.frames import read_first_frame
from cdhgc.imaging.masks import compute_dice, extract_epi_brain
from cdhgc.imaging.registration.linear import AFFINE
from cdhgc.imaging.registration.multiresolution import register_rigid
from cdhgc.imaging.registration.template import warp_template
from cdhgc.imaging.settings import AnatSettings, BoldSettings, DwiSettings
from cdhgc.imaging.volume import Volume, extract_rotation, transform_points
from cdhgc.jobs import anat, fc, sc

pytestmark = pytest.mark.real

STEM, VISUAL = "sub-01", ("Calcarine", "Cuneus", "Lingual", "Occipital", "Fusiform")


@pytest.fixture(scope="module")
def scans(shared_data):
    def find(dataset, pattern):
        paths = sorted((shared_data / "scans" / dataset / STEM).glob(f"*/*{pattern}.nii.gz"))
        return [
            Scan(
                path,
                dict(part.split("-") for part in path.name.split("_")[:-1]),
                json.loads(get_sidecar_path(path).read_text()),
                {kind: get_sidecar_path(path).with_suffix(f".{kind}") for kind in ("bval", "bvec")},
            )
            for path in paths
        ]

    return find


@pytest.fixture(scope="module")
def processed(scans, tmp_path_factory):
    """A dataset's finished job, with default settings."""

    @cache
    def process(dataset, pattern="dwi"):
        where = {"root": tmp_path_factory.mktemp(dataset), "stem": STEM, "atlas": "aal90"}
        for t1w in scans(dataset, "T1w"):
            anat.Job(**where, t1w=t1w, settings=AnatSettings()).run()
        runs = tuple(Run((scan,)) for scan in scans(dataset, pattern))
        stage, settings = (fc, BoldSettings()) if pattern == "bold" else (sc, DwiSettings())
        job = stage.Job(**where, runs=runs, settings=settings)
        job.run()
        return job

    return process


def log_counts(job):
    return np.log1p(read_own_matrix(find_product(job.root, STEM, "sc", "sc")))


def test_visual_regions_follow_the_task_and_homologues_correlate(processed):
    job = processed("philips_t1_bold", "bold")
    series = read_table(find_product(job.root, STEM, "fc", "timeseries"))
    events = pd.read_csv(next(job.runs[0].scan.path.parent.glob("*events.tsv")), sep="\t")
    blocks = (events["onset"], events["duration"], np.ones(len(events)))
    task = compute_regressor(blocks, "spm", np.arange(156) * 2.0)[0][10:, 0]
    best = series.corrwith(pd.Series(task)).nlargest(10).index
    across = read_own_matrix(find_product(job.root, STEM, "fc", "fc"))[::2, 1::2]
    homotopic, others = np.diag(across).mean(), across[~np.eye(45, dtype=bool)].mean()
    print(f"{list(best)}; homotopic r {homotopic:.2f}, other left-right pairs {others:.2f}")
    assert sum(name.startswith(VISUAL) for name in best) >= 8
    assert homotopic - others >= 0.3


def test_labels_lie_on_the_t1ws_grid_with_left_on_the_left(processed, scans):
    labels = nib.load(
        find_product(processed("philips_t1_bold", "bold").root, STEM, "anat", "labels")
    )
    t1w = nib.load(scans("philips_t1_bold", "T1w")[0].path)
    assert labels.shape == t1w.shape
    np.testing.assert_allclose(labels.affine, t1w.affine, atol=1e-4)
    coarse = labels.slicer[::3, ::3, ::3]
    volume = Volume(np.asarray(coarse.dataobj), coarse.affine)
    x = np.array([volume.points(volume.data == k)[:, 0].mean() for k in range(1, 91)])
    assert all(name.endswith("_L") for name in load_atlas("aal90").names[::2])
    assert np.all(x[::2] < x[1::2])


@pytest.mark.parametrize(
    ("dataset", "kind"), [("philips_t1_bold", "bold"), ("siemens_trimodal", "dwi")]
)
def test_without_its_t1w_a_scan_gets_much_the_same_regions(processed, tmp_path, dataset, kind):
    job = processed(dataset, kind) if kind == "bold" else processed(dataset)
    (alone := replace(job, root=tmp_path)).run()
    first, second = (
        Volume.load(find_product(x.root, STEM, job.stage, f"{kind}_labels")).data
        for x in (job, alone)
    )
    overlap = np.array([compute_dice(first == k, second == k) for k in range(1, 91)])
    print(f"Dice {overlap.mean():.2f}; basal ganglia and thalamus {overlap[70:78].mean():.2f}")
    assert min(overlap.mean(), overlap[70:78].mean()) > 0.6


def test_one_head_at_two_angles_has_one_connectome(processed, agreement):
    pair = [log_counts(processed("siemens_dwi_oblique", f"{x}_dwi")) for x in ("ortho", "2axis")]
    # The sagittal and thick-slice datasets show this head again: they have its folds.
    strangers = ("philips_dwi32", "siemens_trimodal", "canon_dwi_appa")
    others = [agreement(own, log_counts(processed(x))) for x in strangers for own in pair]
    print(f"same head {agreement(*pair):.3f}; other subjects {np.round(others, 3)}")
    assert agreement(*pair) >= max(0.85, max(others) + 0.1)


@pytest.mark.parametrize(
    "dataset",
    [
        "canon_dwi_appa",
        "philips_dwi32",
        "siemens_dwi_sagittal",
        "siemens_t1_dwi_thick",
        "siemens_trimodal",
    ],
)
def test_each_dwi_gives_a_connectome_and_only_wrong_vectors_are_repaired(processed, dataset):
    job = processed(dataset)
    status = read_status(job.root, STEM, "sc")
    print(status.measures)
    assert (status.status, status.measures["dwi_runs"]) == ("included", len(job.runs))
    repaired = [note.split(":")[0] for note in status.notes if "b-vectors" in note]
    assert repaired == ["sub-01_dir-AP_dwi.nii.gz"] * (dataset == "canon_dwi_appa")


def test_another_storage_order_gives_the_same_counts(processed, store, tmp_path):
    job = processed("siemens_t1_dwi_thick")
    scan = job.runs[0].scan
    header = read_header(scan)
    table, image = (
        read_gradients(scan, header, []),
        Volume(read_voxels(scan, header), header.affine),
    )
    world = table.bvecs @ extract_rotation(header.affine).T
    sidecar = {"PhaseEncodingDirection": "i", "SliceEncodingDirection": "j"}
    copy = store("dwi", image, table.bvals, world, axes="PSL", **sidecar)
    assert np.linalg.det(read_header(copy).stored_affine) * np.linalg.det(header.stored_affine) < 0
    before = log_counts(job)
    replace(job, runs=(Run((copy,)),)).run()
    edges = np.isfinite(before)
    r = np.corrcoef(before[edges], log_counts(job)[edges])[0, 1]
    print(f"r = {r:.4f}")
    assert r >= 0.95


def test_every_flip_and_swap_of_a_real_table_is_put_right(scans):
    run = prepare_dwi(Run((*scans("philips_dwi32", "dwi"),)), [], denoising=True)
    aligned = realign_coarsely(run.series, run.mask, run.poses)
    truth = run.gradients.bvecs @ extract_rotation(run.series.affine)
    for number, candidate in enumerate(CANDIDATES):
        given = Gradients(run.gradients.bvals, truth @ candidate)
        table, repair = check_gradients(aligned, run.mask, given)
        np.testing.assert_allclose(abs(np.sum(table.bvecs * truth, axis=1))[1:], 1)
        assert (repair is None) == (number == 0)


def test_ap_and_pa_agree_after_correction_and_fit_the_t1w(processed, scans):
    job = processed("siemens_trimodal")
    anatomy = job.standard(load_atlas("aal90")).personal
    runs = [prepare_dwi(run, [], denoising=False) for run in job.runs]
    raw = [run.picture for run in runs]
    found = [
        measure_distortion(own.run, own.picture, own.mask, [other.run], "measured", [])[0]
        for own, other in (runs, runs[::-1])
    ]
    corrected = [undistort_image(*pair) for pair in zip(raw, found, strict=True)]
    mask = runs[0].mask

    def aligned(ap, pa):
        return ap.data, pa.onto(ap, register_rigid(pa, ap, mask).transform, order=3).data

    def fit(image):
        flat = image.like(image.data / image.spread(mask, 15).data)
        return register_rigid(flat, anatomy.brain, anatomy.mask).correlation

    def sharpness(data):
        return np.linalg.norm(np.gradient(data), axis=0)[mask].mean()

    before, after = aligned(*raw), aligned(*corrected)
    drop = 1 - np.mean(np.subtract(*after)[mask] ** 2) / np.mean(np.subtract(*before)[mask] ** 2)
    # Modulation flattens piled-up signal, whose edges were false; resampling must flatten nothing.
    moved_only = after[0] / found[0].stretch.near(raw[0].points()).reshape(mask.shape)
    of_pair = sharpness(sum(after)) / sharpness(sum(before))
    modulated, resampled = (sharpness(x) / sharpness(before[0]) for x in (after[0], moved_only))
    print(f"difference down {drop:.1%}; fit {fit(raw[0]):.2f} -> {fit(corrected[0]):.2f}")
    print(f"sharpness: pair {of_pair:.3f}, AP resampled {resampled:.3f}, modulated {modulated:.3f}")
    assert drop >= 0.9
    assert fit(corrected[0]) > fit(raw[0])
    assert of_pair >= 1 and resampled >= 0.98

    fieldmaps = {x: (*scans("siemens_trimodal", x),) for x in ("phasediff", "magnitude1")}
    mapped = Run(runs[0].run.echoes, fieldmaps)
    by_map = measure_distortion(mapped, runs[0].picture, mask, [], "measured", [])[0]
    shifts = [x.shift.near(raw[0].points(mask)) for x in (found[0], by_map)]
    print(f"field map against reversed pair: r = {np.corrcoef(shifts)[0, 1]:.2f}")
    assert np.corrcoef(shifts)[0, 1] > 0.8


def test_twenty_volumes_are_too_few(scans, tmp_path):
    runs = (Run((*scans("siemens_trimodal", "bold"),)),)
    fc.Job(root=tmp_path, stem=STEM, atlas="aal90", runs=runs, settings=BoldSettings()).run()
    status = read_status(tmp_path, STEM, "fc")
    assert (status.status, status.products) == ("excluded", {})
    assert "10 s of usable data" in status.reason


@pytest.mark.slow
@pytest.mark.parametrize(("has_t1w", "min_dice"), [(True, 0.85), (False, 0.72)])
def test_standard_space_bold_gets_the_raw_routes_regions(
    processed, scans, store, tmp_path, has_t1w, min_dice
):
    """The scans are warped to MNI152 as fMRIPrep would, and the raw route's labels with them."""
    raw = processed("philips_t1_bold", "bold")
    own, mni = raw.standard(load_atlas("aal90")).personal, _load_mni152_template()
    warp = warp_template(mni, own.brain, own.fixed_brain.register(mni, AFFINE).transform)
    bold, grid = prepare_bold(raw.runs[0], 0, []), mni.grid(3)
    points = warp.to_template(grid.points())
    to_run = own.fixed_brain.register(extract_epi_brain(bold.picture)[0]).transform
    frames = Resampler(transform_points(to_run, points)).frames(bold.series, bold.poses).T
    frames *= bold.series.contains(transform_points(to_run, points))[:, None]
    head = read_first_frame(scans("philips_t1_bold", "T1w")[0]).at(warp.to_template(mni.points()))

    companions = {"confounds": tmp_path / "confounds.tsv"}
    pd.DataFrame(bold.motion, columns=MOTION_PARAMETERS).to_csv(companions["confounds"], sep="\t")
    if has_t1w:
        companions["t1w"] = store("T1w", mni.like(head.reshape(mni.shape))).path
    image = grid.like(frames.reshape(*grid.shape, -1))
    scan = store("space-MNI152NLin2009cAsym_bold", image, RepetitionTime=2)
    scan = replace(scan, preprocessed_by="fMRIPrep", companions=companions)
    if has_t1w:
        shutil.copytree(raw.root / STEM / "anat", tmp_path / STEM / "anat")
    replace(raw, root=tmp_path, runs=(Run((scan,)),)).run()

    found = Volume.load(find_product(tmp_path, STEM, "fc", "bold_labels")).data
    expected = own.labels.at(points, order=0).reshape(grid.shape) * frames[:, 0].reshape(
        grid.shape
    ).astype(bool)
    overlap = np.mean([compute_dice(found == k, expected == k) for k in range(1, 91)])
    matrices = [
        extract_edges(read_own_matrix(find_product(x, STEM, "fc", "fc")))
        for x in (raw.root, tmp_path)
    ]
    print(f"label Dice {overlap:.2f}, FC r {np.corrcoef(matrices)[0, 1]:.2f}")
    assert overlap > min_dice
