"""Estimate the intensity bias field of an image with N4 (Tustison et al. 2010)."""

import numpy as np

from cdhgc.imaging.volume import Volume

SAMPLE_MM = 7
ITERATIONS_PER_LEVEL = (25, 25, 20)


def estimate_bias_field(image: Volume, mask: np.ndarray) -> Volume:
    """Return the multiplicative field on a `SAMPLE_MM` grid, with a median of 1 in `mask`."""
    import SimpleITK

    # Block means would mix the tissues, and blur the histogram that N4 sharpens.
    steps = np.maximum(np.round(SAMPLE_MM / image.spacing), 1).astype(int)
    sample = tuple(slice(None, None, step) for step in steps)
    coarse = Volume(image.data[sample], image.affine * np.append(steps, 1))
    inside = mask[sample] & (coarse.data > 0)

    n4 = SimpleITK.N4BiasFieldCorrectionImageFilter()
    n4.SetMaximumNumberOfIterations(ITERATIONS_PER_LEVEL)
    intensities = SimpleITK.GetImageFromArray(coarse.data.astype(np.float32))
    # The summation order of the B-spline fit depends on ITK's global thread count.
    thread_count = n4.GetGlobalDefaultNumberOfThreads()
    n4.SetGlobalDefaultNumberOfThreads(1)
    try:
        n4.Execute(intensities, SimpleITK.GetImageFromArray(inside.astype(np.uint8)))
    finally:
        n4.SetGlobalDefaultNumberOfThreads(thread_count)
    field = np.exp(SimpleITK.GetArrayFromImage(n4.GetLogBiasFieldAsImage(intensities)))
    return coarse.like(field / np.median(field[inside]))
