import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis.extra.numpy import arrays
from scipy import ndimage

from cdhgc.errors import UnusableScanError
from cdhgc.imaging.anat.brain_extraction.inference import _fill_holes, predict_brain_mask
from cdhgc.imaging.anat.brain_extraction.network import InstanceNorm, load_network
from cdhgc.imaging.masks import compute_dice
from cdhgc.simulate.head import load_colin


def test_mask_matches_deepbet_on_colin27():
    """The template's brain image was masked by deepbet 1.0.2 itself."""
    head = load_colin().head
    expected = load_colin().brain.onto(head, order=0).data > 0
    assert compute_dice(predict_brain_mask(head.data), expected) > 0.998


def test_nearly_constant_image_is_rejected():
    image = np.zeros((40, 40, 40), np.float32)
    image[:2, :2, :2] = 1
    with pytest.raises(UnusableScanError, match="not a brain"):
        predict_brain_mask(image)


@torch.inference_mode()
def test_logits_do_not_depend_on_thread_count():
    network, logits = load_network("localization"), []
    image = torch.rand(1, 1, 128, 128, 128, generator=torch.Generator().manual_seed(0))
    original_count = torch.get_num_threads()
    try:
        for thread_count in (1, 3):
            torch.set_num_threads(thread_count)
            logits.append(network(image))
    finally:
        torch.set_num_threads(original_count)
    assert torch.equal(*logits)


def test_instance_norm_matches_torch():
    features = 3 + torch.rand(2, 4, 5, 6, 7, generator=torch.Generator().manual_seed(0))
    expected = torch.nn.functional.instance_norm(features)
    torch.testing.assert_close(InstanceNorm()(features), expected)


@given(arrays(bool, (5, 4, 6)))
def test_fill_holes_matches_scipy(mask):
    np.testing.assert_array_equal(_fill_holes(mask), ndimage.binary_fill_holes(mask))
