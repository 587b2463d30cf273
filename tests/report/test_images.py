import numpy as np
import pytest
from PIL import Image, ImageColor
from scipy import ndimage
from scipy.spatial.transform import Rotation

from cdhgc.dataset.derivatives import find_product
from cdhgc.dataset.files import read_own_matrix, write_matrix
from cdhgc.imaging.volume import Volume
from cdhgc.jobs import page
from cdhgc.report.images import palette
from cdhgc.report.images.raster import draw_heatmap
from cdhgc.report.images.session import draw_session, get_images_directory, read_drawing
from cdhgc.report.images.slices import WIDTH, Mosaic, draw_projections

TURNED = np.eye(4)
TURNED[:3, :3] = Rotation.from_euler("xz", [15, 10], degrees=True).as_matrix()
STORED = {
    "RAS": (np.diag([5.0, 5, 5, 1]), (30, 36, 28)),
    "LAS, thick slices": (np.diag([-2.0, 2, 7, 1]), (70, 84, 20)),
    "PSL": (np.diag([-4.0, -4, 4, 1])[:, [1, 2, 0, 3]], (44, 34, 36)),
    "oblique": (TURNED @ np.diag([-3.0, 3, 5, 1]), (50, 60, 30)),
}


@pytest.mark.parametrize("storage", STORED)
def test_left_is_on_the_left_and_pixels_are_square(head, storage, tmp_path):
    head(*STORED[storage])[0].save(tmp_path / "brain.nii")
    brain = Volume.load(tmp_path / "brain.nii")
    mosaic = Mosaic.of(brain)
    values = mosaic.sample(brain)
    blobs, _ = ndimage.label(values > 0.5)
    values = values[ndimage.find_objects(blobs)[blobs[140, WIDTH // 2] - 1]]  # the middle slice
    left, right = np.array_split(values, 2, axis=1)
    assert np.median(left[left > 0]) == pytest.approx(2)
    assert np.median(right[right > 0]) == pytest.approx(1)
    assert values.shape[0] / values.shape[1] == pytest.approx(70 / 55, rel=0.08)
    assert mosaic.points[0, 0, 1] > mosaic.points[100, 0, 1]  # the front is at the top


def test_labels_on_another_grid_land_on_their_brain(head):
    brain, labels = head()
    fine = labels.onto(labels.grid(2), order=0)
    flip = np.diag([-1.0, 1, 1, 1])
    flip[0, 3] = fine.shape[0] - 1
    mosaic = Mosaic.of(brain)
    codes = mosaic.sample(Volume(fine.data[::-1], fine.affine @ flip), order=0)
    assert np.mean(codes == mosaic.sample(labels, order=0)) > 0.95
    assert np.median(mosaic.sample(brain)[codes == 1]) == pytest.approx(2)


def test_tracts_keep_their_side_and_colour(head):
    labels = head()[1]
    colours = np.array([[0, 0, 0], [200, 0, 0], [0, 0, 200]], np.uint8)
    pixels = np.asarray(draw_projections(labels.like(colours[labels.data])))[
        :, : WIDTH // 3
    ].astype(int)
    redness = pixels[..., 0] - pixels[..., 2]
    assert np.nonzero(redness > 100)[1].max() <= np.nonzero(redness < -100)[1].min()


def test_heatmap_spans_its_colours_and_greys_the_unknown():
    picture = draw_heatmap(np.array([[-3, 1, np.nan]]), palette.DIVERGING, (3, 1)).convert("RGB")
    expected = (palette.DIVERGING[0], palette.DIVERGING[-1], palette.MISSING)
    assert [picture.getpixel((x, 0)) for x in range(3)] == list(map(ImageColor.getrgb, expected))


@pytest.mark.parametrize("simulated", [True, False])
def test_only_simulated_pictures_are_stamped(untrained, simulated):
    root = untrained(simulated=simulated)
    pictures = [Image.open(path) for path in get_images_directory(root, "sub-00").glob("*.[pw]*")]
    corners = [x.convert("RGB").getpixel((x.width - 2, 1)) for x in pictures if x.mode != "RGBA"]
    stamped = np.abs(np.subtract(corners, ImageColor.getrgb(palette.SIMULATED))).max(axis=1) < 20
    assert stamped.tolist() == [simulated] * 8


def test_only_a_changed_or_new_session_is_drawn_again(untrained):
    root, stems = untrained(4), ("sub-00", "sub-01", "sub-02", "sub-03")

    def times():
        return [
            max(x.stat().st_mtime_ns for x in get_images_directory(root, s).iterdir())
            for s in stems
        ]

    before = times()
    for stem, factor in (("sub-00", 1), ("sub-02", 0.5)):
        path = find_product(root, stem, "fc", "fc")
        names = path.read_text().splitlines()[0].split("\t")[1:]
        path.touch() if factor == 1 else write_matrix(path, factor * read_own_matrix(path), names)
    (get_images_directory(root, "sub-03") / "fc.png").unlink()
    page.Job(root, stems, simulated=False).run()
    assert np.equal(times(), before).tolist() == [True, True, False, False]


def test_blank_images_and_an_empty_matrix_do_not_fail(untrained, head):
    root, blank = untrained(), head()[0].like(np.zeros((4, 4, 4), np.float32))
    blank.save(find_product(root, "sub-00", "fc", "boldref"))
    write_matrix(find_product(root, "sub-00", "sc", "sc"), np.zeros((3, 3)), "abc")
    draw_session(root, "sub-00", simulated=False)
    pictures = read_drawing(root, "sub-00")["pictures"]
    assert "sc" in pictures
    assert "boldref" not in pictures
