"""A fault of the machine fails the job. It never excludes the scan, nor shortens a result."""

import errno
import sys

import numpy as np
import pytest

from cdhgc.dataset.bids.scans import Run
from cdhgc.dataset.derivatives import get_status_path
from cdhgc.imaging.masks import compute_t1w_mask
from cdhgc.imaging.settings import BoldSettings
from cdhgc.imaging.volume import Volume
from cdhgc.jobs import fc
from cdhgc.simulate import scanner

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="needs /dev/full and ulimit")


@pytest.fixture(scope="module")
def epi(subject):
    return subject.epi()


@pytest.mark.parametrize("name", ["image.nii", "image.nii.gz"])
def test_an_image_on_a_full_disk_is_not_taken_as_written(tmp_path, name):
    (tmp_path / name).symlink_to("/dev/full")
    with pytest.raises(OSError, match="No space"):
        Volume(np.zeros((2, 2, 2), np.uint8), np.eye(4)).save(tmp_path / name)


def test_brain_extraction_without_memory_has_not_found_no_brain(epi, monkeypatch):
    import torch

    monkeypatch.setattr(torch, "from_numpy", lambda _: torch.empty(2**60, dtype=torch.uint8))
    with pytest.raises(RuntimeError, match="allocate"):
        compute_t1w_mask(epi)


@pytest.mark.parametrize(
    ("step", "fault"),
    [
        ("cdhgc.imaging.bold.preprocessing.read_magnitude", MemoryError()),
        ("cdhgc.imaging.registration.motion.refine_transform", MemoryError()),
        (
            "cdhgc.imaging.distortion.fieldmaps.unwrap_phase",
            OSError(errno.ENOSPC, "No space left on device"),
        ),
        ("cdhgc.imaging.distortion.routes.read_header", OSError(errno.EIO, "Input/output error")),
        (
            "cdhgc.imaging.registration.template._run_greedy",
            RuntimeError("Failed to allocate memory for image"),
        ),
    ],
)
def test_machine_fault_in_any_step_writes_no_status(epi, store, tmp_path, monkeypatch, step, fault):
    """Neither the run nor its field map may be left out instead."""

    def fail(*_, **__):
        raise fault

    frames = np.repeat(epi.data[..., None], 6, axis=3)
    series = epi.like(scanner.add_noise(frames, 10, np.random.default_rng(0)))
    encoding = {"PhaseEncodingDirection": "j", "TotalReadoutTime": 0.03}
    phase = store("phasediff", epi.like(0 * epi.data), EchoTime1=0.005, EchoTime2=0.007)
    maps = {"magnitude1": (store("magnitude1", epi),), "phasediff": (phase,)}
    run = Run((store("bold", series, RepetitionTime=2, **encoding),), maps)
    settings = BoldSettings(drop_volumes=0, min_seconds=0)
    monkeypatch.setenv("OMP_NUM_THREADS", "2")
    monkeypatch.setattr(step, fail)
    with pytest.raises(type(fault)) as caught:
        fc.Job(root=tmp_path, stem="sub-1", atlas="aal90", runs=(run,), settings=settings).run()
    assert caught.value is fault
    assert not get_status_path(tmp_path, "sub-1", "fc").exists()
