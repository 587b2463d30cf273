from dataclasses import replace

import numpy as np
import pytest
from nibabel.affines import from_matvec
from scipy import ndimage
from scipy.spatial.transform import Rotation

from cdhgc.dataset.atlas import load_atlas
from cdhgc.errors import UnusableScanError
from cdhgc.imaging.anat.anatomy import Anatomy, fit_template, segment_t1w
from cdhgc.imaging.bias import estimate_bias_field
from cdhgc.imaging.masks import compute_dice, extract_epi_brain, require_structure
from cdhgc.imaging.registration.multiresolution import register_rigid
from cdhgc.imaging.settings import AnatSettings
from cdhgc.imaging.volume import IDENTITY, Volume, transform_points
from cdhgc.simulate import scanner
from cdhgc.simulate.head import Head, load_colin, simulate_atrophy


def label_dice(template, source, spacing, *, size=0.92, header=IDENTITY):
    rng = np.random.default_rng(1)
    head = Head.random(rng, warp_mm=3, size=size)
    t1w = scanner.simulate_t1w(head, spacing, rng, source)
    if header is not IDENTITY:
        box = scanner.make_centred_grid((230, 230, 230), spacing)
        t1w = t1w.onto(box, np.linalg.inv(header))
    anatomy, _ = segment_t1w(t1w.like(t1w.data.astype(np.float32)), template)
    unturned = Volume(anatomy.labels.data, np.linalg.inv(header) @ anatomy.labels.affine)
    truth = head.warp_image(source.labels, unturned, order=0).data
    score = np.mean([compute_dice(truth == k, anatomy.labels.data == k) for k in range(1, 91)])
    print(f"label Dice {score:.3f}")
    return score


def test_labels_follow_a_known_warp(template):
    assert label_dice(template, load_colin(), 1) >= 0.9


def test_labels_follow_doubled_ventricles_and_a_wide_rim(template):
    old = simulate_atrophy(load_colin())
    assert old.ventricles().sum() >= 2 * load_colin().ventricles().sum()
    assert label_dice(template, old, 1) >= 0.8


def test_a_childs_head_lying_on_its_side_is_labelled(template):
    turn = from_matvec(Rotation.from_euler("yz", [40, 100], degrees=True).as_matrix())
    assert label_dice(template, load_colin(), 2, size=0.75, header=turn) >= 0.85


def test_a_newborns_size_is_found_from_any_start(template):
    turn = from_matvec(0.62 * Rotation.from_euler("x", 70, degrees=True).as_matrix())
    brain = template.brain.coarsened(3)
    np.testing.assert_allclose(
        fit_template(Volume(brain.data, turn @ brain.affine), template)[:3, :3],
        turn[:3, :3],
        atol=0.02,
    )


def test_inverted_contrast_is_not_taken_for_a_t1w(template, monkeypatch):
    monkeypatch.setattr("cdhgc.imaging.anat.anatomy.compute_t1w_mask", lambda head: head.data > 0)
    brain = template.brain.coarsened(3)
    with pytest.raises(UnusableScanError, match="T1 contrast"):
        segment_t1w(brain.like((160 - brain.data) * (brain.data > 15)), template)


@pytest.mark.parametrize("offset", [2000, -581])
def test_a_custom_atlas_is_numbered_in_its_tables_order(template, tmp_path, offset):
    atlas = load_atlas("aal116")
    drawn = Volume.load(atlas.labels)
    codes = np.where(drawn.data > 0, drawn.data * 10.0 + offset, np.nan)
    drawn.like(codes[..., None].astype(np.float32)).save(tmp_path / "codes.nii")
    regions = atlas.regions.assign(index=atlas.regions["index"] * 10 + offset)[::-1]
    labels = Anatomy.of_template(
        replace(atlas, regions=regions, labels=tmp_path / "codes.nii")
    ).labels
    cerebrum = template.labels.data > 0
    np.testing.assert_array_equal(labels.data[cerebrum], 117 - template.labels.data[cerebrum])


def test_a_ball_of_smooth_blobs_is_not_a_brain(template):
    grid = scanner.make_centred_grid(scanner.HEAD_BOX_MM, 3)
    blobs = grid.like(np.random.default_rng(0).normal(size=grid.shape)).smoothed(4).data
    ball = np.linalg.norm(grid.points() / [70, 85, 70], axis=1).reshape(grid.shape) < 1
    try:
        _, match = segment_t1w(grid.like((blobs / blobs.std() + 5) * ball), template)
    except UnusableScanError as error:
        assert "not a brain" in str(error)
    else:
        assert match < AnatSettings().min_match


@pytest.mark.parametrize("data", [np.zeros((30,) * 3), np.random.default_rng(0).random((30,) * 3)])
def test_blank_and_noise_images_are_not_brains(data):
    with pytest.raises(UnusableScanError, match="not a brain"):
        require_structure(Volume(data, np.diag([3.0, 3, 3, 1])))


def test_a_t1w_whose_air_is_bright_noise_is_still_labelled(template):
    rng = np.random.default_rng(1)
    t1w = scanner.simulate_t1w(Head.random(rng), 1.5, rng).padded(10)
    bright = np.percentile(t1w.data, 99)
    air = ~ndimage.binary_fill_holes(t1w.smoothed(2).data > 0.15 * bright)
    uni = t1w.like(np.where(air, rng.uniform(0, 1.3 * bright, air.shape), t1w.data).astype("f4"))
    assert np.corrcoef(uni.data[1:].ravel(), uni.data[:-1].ravel())[0, 1] < 0.5
    assert segment_t1w(uni, template)[1] > AnatSettings().min_match


def test_n4_finds_a_known_bias_field(subject):
    anatomy = subject.standard.personal
    flat = np.array([0, 300, 800, 1000], np.float32)[anatomy.tissues.data]
    truth = scanner.simulate_bias_field(anatomy.brain, np.random.default_rng(0))
    field = estimate_bias_field(anatomy.brain.like(flat * truth), anatomy.mask)
    left = truth[anatomy.mask] / field.near(anatomy.brain.points(anatomy.mask))
    assert left.std() / left.mean() < 0.4 * truth[anatomy.mask].std()


@pytest.mark.parametrize("seed", range(4))
def test_a_slab_of_another_contrast_is_found_at_any_angle_and_origin(subject, seed):
    rng, anatomy, epi = np.random.default_rng(seed), subject.standard.personal, subject.epi()
    truth = from_matvec(Rotation.random(rng=rng).as_matrix(), rng.normal(0, 100, 3))
    slab = epi.cropped(epi.points().reshape(*epi.shape, 3)[..., 2] > -25)
    flat, _ = extract_epi_brain(Volume(slab.data, truth @ slab.affine))
    found = register_rigid(flat, anatomy.brain, anatomy.mask).transform
    points = anatomy.brain.points(anatomy.mask)
    assert (
        np.linalg.norm(
            transform_points(found, points) - transform_points(truth, points), axis=1
        ).mean()
        < 1
    )
