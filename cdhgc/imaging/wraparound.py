"""Read magnitude images, and undo integer wrap-around from the scanner or the converter."""

import numpy as np
from scipy import ndimage

from cdhgc.dataset.bids.images import Header, read_voxels
from cdhgc.dataset.bids.scans import Scan

SIGNED_BITS, UNSIGNED_BITS = (8, 16), (8, 12, 16)
MIN_VALUES_AT_LIMIT = 10


def read_magnitude(
    scan: Scan, header: Header, notes: list[str], limit: int | None = None
) -> np.ndarray:
    """As `read_voxels`, for an image whose true values are not negative."""
    data = read_voxels(scan, header, limit)
    slope, intercept = header.stored.get_slope_inter()
    if intercept:  # The stored integers then use the whole signed range on purpose.
        return data
    step = abs(slope or 1.0)
    highest = data.max() / step
    if data.min() < 0:
        bits = next((n for n in SIGNED_BITS if 0.9 < highest / (2 ** (n - 1) - 0.5) < 1), 0)
        count = bits and _unwrap_signed(data, 2**bits * step)
        remedy = "read them as unsigned"
    else:
        bits = next((n for n in UNSIGNED_BITS if 0.97 < highest / (2**n - 0.5) < 1), 0)
        count = bits and _unwrap_unsigned(data, 2**bits * step)
        if count and "bval" not in scan.companions:
            _unwrap_in_time(data, 2**bits * step)
        remedy = "restored them from their neighbours"
    if count:
        notes.append(
            f"{scan.path.name}: {count:,} values had wrapped around the {bits}-bit integer range; "
            f"{remedy}."
        )
    return data


def _unwrap_signed(data: np.ndarray, period: float) -> int:
    """Wrapped values border on bright voxels, and true negative values on voxels near zero."""
    frames = np.moveaxis(data, 3, 0)
    darkest = min(frames, key=np.min)
    negative = darkest < -period / 16
    border = ndimage.binary_dilation(negative) & (darkest >= 0)
    if not border.any() or np.median(darkest[border]) < period / 8:
        return 0
    count = 0
    for frame in frames:
        # Small negative values are interpolation's ringing, unless they touch wrapped ones.
        wrapped = ndimage.binary_propagation(frame < -period / 16, mask=frame < 0)
        frame[wrapped] += period
        count += int(wrapped.sum())
    return count


def _unwrap_unsigned(data: np.ndarray, period: float) -> int:
    """Wrapped values are dark voxels that touch voxels near the top of the range."""
    frames = np.moveaxis(data, 3, 0)
    # Clipping piles values up at the top of the range, and scaling to the maximum leaves few there.
    top, below = (np.count_nonzero(data > share * period) for share in (0.98, 0.96))
    if top < MIN_VALUES_AT_LIMIT or not 0.3 < top / below < 0.7:
        return 0
    count = 0
    for frame in frames:
        wrapped = _find_unsigned_wraps(frame, period)
        frame[wrapped] += period
        count += len(wrapped[0])
    return count


def _unwrap_in_time(data: np.ndarray, period: float) -> None:
    """Put each voxel's time series on one side of the limit: BOLD changes by a few percent."""
    crossing = np.ptp(data, axis=3) > 0.7 * period
    series = data[crossing]
    jumps = series - np.median(series, axis=1, keepdims=True)
    series -= period * np.sign(jumps) * (abs(jumps) > 0.7 * period)
    data[crossing] = series + period * (series.min(axis=1, keepdims=True) < 0)


def _find_unsigned_wraps(frame: np.ndarray, period: float) -> tuple[np.ndarray, ...]:
    """Return the indices of dark connected components whose border is bright."""
    components, count = ndimage.label(frame < 0.35 * period)
    border = ndimage.maximum_filter(components, footprint=ndimage.generate_binary_structure(3, 1))
    is_border = (components == 0) & (border > 0)
    totals, sizes = (np.bincount(border[is_border], w, count + 1) for w in (frame[is_border], None))
    is_wrapped = totals > 0.7 * period * sizes
    is_wrapped[components[:: frame.shape[0] - 1, :: frame.shape[1] - 1]] = False  # The air.
    return np.nonzero(is_wrapped[components])
