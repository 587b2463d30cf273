import numpy as np
import pytest

from cdhgc.dataset.bids.scans import Run
from cdhgc.imaging.distortion.field import undistort_image
from cdhgc.imaging.distortion.routes import load_encoding, measure_distortion
from cdhgc.imaging.masks import extract_epi_brain, find_acquired_voxels
from cdhgc.simulate import scanner

READOUT, SPACING = 0.03, 4.0
DIRECTIONS = ["i", "i-", "j", "j-", "k", "k-"]


@pytest.fixture(scope="module")
def scene(subject):
    """An undistorted EPI, its brain, and a field in Hz with a peak above the sinuses."""
    image = subject.epi(SPACING)
    mask, points = extract_epi_brain(image)[1], image.points()
    hertz = 70 * np.exp(-np.sum((points - [0, 45, -15]) ** 2, axis=1) / (2 * 25**2))
    hertz = hertz.reshape(image.shape)
    return image, mask, hertz - np.median(hertz[mask])


def encoded(scene, direction):
    """The distorted image and its true shift, for an image stored as LAS."""
    image, _, hertz = scene
    axis = "ijk".index(direction[0])
    sign = (-1 if direction.endswith("-") else 1) * (-1 if axis == 0 else 1)
    shift = sign * hertz * READOUT * SPACING
    return scanner.distort_image(image, shift, axis), shift


def measure(store, scene, direction, fieldmaps, **sidecar):
    image, shift = encoded(scene, direction)
    sidecar = {"PhaseEncodingDirection": direction, "TotalReadoutTime": READOUT} | sidecar
    scan, notes = store("bold", image, axes="LAS", **sidecar), []
    run = Run(
        (scan,),
        {
            suffix: found if isinstance(found, tuple) else (found,)
            for suffix, found in fieldmaps.items()
        },
    )
    return *measure_distortion(run, image, scene[1], [], "measured", notes), notes, image, shift


def error_left(distortion, shift, scene):
    image, mask, _ = scene
    return np.std(distortion.shift.near(image.points(mask)) - shift[mask]) / shift[mask].std()


def stored_phase(scene, seconds):
    image, mask, hertz = scene
    air = np.random.default_rng(0).uniform(0, 2 * np.pi, image.shape)
    turns = (np.where(mask, 2 * np.pi * hertz * seconds + np.pi, air) / (2 * np.pi)) % 1
    return image.like((turns * 4096).astype(np.int16))


@pytest.mark.parametrize("direction", DIRECTIONS)
def test_a_wrapped_phase_difference_undoes_each_direction(store, scene, direction):
    fieldmaps = {
        "magnitude1": store("magnitude1", scene[0]),
        "phasediff": store(
            "phasediff", stored_phase(scene, 0.01), EchoTime1=0.005, EchoTime2=0.015
        ),
    }
    distortion, route, _, image, shift = measure(store, scene, direction, fieldmaps)
    assert route == "fieldmap"
    assert error_left(distortion, shift, scene) < 0.15
    before, after = (
        np.mean((x.data - scene[0].data) ** 2) for x in (image, undistort_image(image, distortion))
    )
    assert after < 0.2 * before


@pytest.mark.parametrize("kind", ["fieldmap", "phases"])
def test_other_field_maps_give_the_same_shift(store, scene, kind):
    image, _, hertz = scene
    fieldmaps = {"magnitude": store("magnitude", image)}
    if kind == "fieldmap":
        fieldmaps["fieldmap"] = store("fieldmap", image.like(2 * np.pi * hertz), Units="rad/s")
    else:
        for name, seconds in (("phase1", 0.005), ("phase2", 0.012)):
            fieldmaps[name] = store(name, stored_phase(scene, seconds), EchoTime=seconds)
    distortion, *_, shift = measure(store, scene, "j-", fieldmaps)
    assert error_left(distortion, shift, scene) < 0.15


@pytest.mark.parametrize("direction", ["i", "j-", "k"])
def test_a_reversed_scan_gives_the_shift_though_the_head_moved(store, scene, direction):
    reverse = direction[0] + "-" * (len(direction) == 1)
    image = encoded(scene, reverse)[0]
    pose = scanner.make_rigid_poses(np.array([[1, -1, 1.5, 1, -1, 1]]))[0]
    image = image.like(1.2 * scanner.apply_pose(image, pose, order=3))
    epi = store("epi", image, axes="LAS", PhaseEncodingDirection=reverse)
    distortion, route, *_, shift = measure(store, scene, direction, {"epi": epi})
    assert route == "pepolar"
    assert error_left(distortion, shift, scene) < 0.3


@pytest.mark.parametrize("gain", [0.3, 2.5])
def test_a_reverse_series_b0_is_found_at_any_gain(store, scene, gain):
    b0 = encoded(scene, "j")[0]
    weighted = 0.4 * np.roll(b0.data, 3, axis=1)  # Displaced, so that using it would show.
    series = b0.like(gain * np.stack([weighted, b0.data, weighted], axis=-1))
    epi = store("epi", series, axes="LAS", PhaseEncodingDirection="j")
    distortion, *_, shift = measure(store, scene, "j-", {"epi": epi})
    assert error_left(distortion, shift, scene) < 0.3


def test_opposite_labels_outrank_one_inherited_direction(store, scene):
    ap, pa = (store(f"dir-{x}_dwi", scene[0], PhaseEncodingDirection="j") for x in ("AP", "PA"))
    assert load_encoding(ap).get_polarity_to(load_encoding(pa)) == -1
    assert load_encoding(ap).get_polarity_to(load_encoding(ap)) == 1


def spin_echo(store, scene, direction):
    """Another contrast than the run's, and twice its readout time."""
    image, mask, hertz = scene
    bright_csf = image.like(image.data**3 / 1e6)
    distorted = encoded((bright_csf, mask, 2 * hertz), direction)[0]
    sidecar = {"PhaseEncodingDirection": direction, "TotalReadoutTime": 2 * READOUT}
    return store(f"acq-{len(direction)}_epi", distorted, EchoTime=0.06, **sidecar)


def test_spin_echo_maps_are_compared_with_each_other_and_never_with_the_bold(store, scene):
    pair = tuple(spin_echo(store, scene, direction) for direction in ("j", "j-"))
    distortion, route, *_, shift = measure(store, scene, "j-", {"epi": pair}, EchoTime=0.03)
    assert route == "pepolar"
    assert error_left(distortion, shift, scene) < 0.3
    assert measure(store, scene, "j-", {"epi": pair[0]}, EchoTime=0.03)[1] == "none"


def test_a_damaged_map_leaves_the_next_route_open(store, scene):
    pair = tuple(spin_echo(store, scene, direction) for direction in ("j", "j-"))
    pair[0].path.write_bytes(pair[0].path.read_bytes()[:5000])
    hertz = store("fieldmap", scene[0].like(scene[2]), Units="Hz")
    fieldmaps = {"epi": pair, "fieldmap": hertz, "magnitude": store("magnitude", scene[0])}
    assert measure(store, scene, "j-", fieldmaps)[1] == "fieldmap"


def test_a_field_map_without_a_readout_time_is_skipped_openly(store, scene):
    fieldmaps = {"fieldmap": store("fieldmap", scene[0], Units="Hz")}
    distortion, route, notes, *_ = measure(store, scene, "j", fieldmaps, TotalReadoutTime=None)
    assert (distortion, route) == (None, "none")
    assert "TotalReadoutTime" in notes[0]


def test_registration_along_the_encoding_axis_lessens_distortion(subject, store, scene):
    image, shift = encoded(scene, "j")
    found = {}
    for name, epi in (("distorted", image), ("straight", scene[0])):
        flat, signal = extract_epi_brain(epi)
        scan = store("bold", epi, PhaseEncodingDirection="j")
        coregistration = subject.standard.coregister(
            flat, signal, find_acquired_voxels(epi, signal), scan, [], t1_contrast=False
        )
        found[name] = coregistration.estimate_distortion(scan)
    left = error_left(found["distorted"], shift, scene)
    invented = found["straight"].shift.near(image.points(scene[1])).std()
    print(f"{left:.0%} of the distortion left; {invented:.2f} mm invented where there was none")
    assert left < 0.9
    assert invented < 0.5
