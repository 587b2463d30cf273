"""Scanner and conversion defects, to inject into a 4-D array whose third axis holds the slices.

Each function takes a float array, a `strength` from 0 to 1 and a generator that draws the
defect's position and extent. It returns the defective array, and may modify its input.
"""

from collections.abc import Callable, Iterator

import numpy as np

type Defect = Callable[[np.ndarray, float, np.random.Generator], np.ndarray]


def darken_slices(data: np.ndarray, strength: float, rng: np.random.Generator) -> np.ndarray:
    for image in _draw_slices(data, rng):
        image *= 1 - _interpolate_log(0.02, 1, strength)
    return data


def darken_slice_for_long(
    data: np.ndarray, strength: float, rng: np.random.Generator
) -> np.ndarray:
    """Darken one to three adjacent slices for up to half of the run."""
    index, length = _draw_slice_index(data, rng), rng.integers(4, data.shape[3] // 2)
    start = rng.integers(data.shape[3] - length)
    loss = _interpolate_log(0.02, 1, strength)
    data[:, :, index : index + rng.integers(1, 4), start : start + length] *= 1 - loss
    return data


def add_stripes(data: np.ndarray, strength: float, rng: np.random.Generator) -> np.ndarray:
    """Add the plane wave that a spike in k-space gives."""
    amplitude = _interpolate_log(0.02, 2, strength) * _estimate_brain_level(data)
    for image in _draw_slices(data, rng):
        phase = np.tensordot(rng.uniform(-1, 1, 2), np.indices(image.shape), 1)
        image[:] = abs(image + amplitude * np.cos(phase))
    return data


def add_voxel_spikes(data: np.ndarray, strength: float, rng: np.random.Generator) -> np.ndarray:
    amplitude = _interpolate_log(1, 30, strength) * _estimate_brain_level(data)
    for image in _draw_slices(data, rng):
        x, y = (rng.uniform(0.3, 0.7, 2) * image.shape).astype(int)
        image[x : x + 2, y : y + 2] += amplitude
    return data


def shift_slices(data: np.ndarray, strength: float, rng: np.random.Generator) -> np.ndarray:
    for image in _draw_slices(data, rng):
        image[:] = np.roll(image, round(_interpolate_log(1, 20, strength)), rng.integers(2))
    return data


def roll_slice_order(data: np.ndarray, strength: float, rng: np.random.Generator) -> np.ndarray:
    """Move a slice to another position in every volume."""
    order = list(range(data.shape[2]))
    index = _draw_slice_index(data, rng)
    order.insert((index + round(_interpolate_log(1, 15, strength))) % len(order), order.pop(index))
    return data[:, :, order]


def darken_volumes(data: np.ndarray, strength: float, rng: np.random.Generator) -> np.ndarray:
    data[..., _draw_volumes(data, rng)] *= 1 - _interpolate_log(0.02, 1, strength)
    return data


def add_noise_to_volumes(data: np.ndarray, strength: float, rng: np.random.Generator) -> np.ndarray:
    sd = _interpolate_log(0.03, 3, strength) * _estimate_brain_level(data)
    for volume in _draw_volumes(data, rng):
        data[..., volume] = abs(data[..., volume] + rng.normal(0, sd, data.shape[:3]))
    return data


def add_gain_step(data: np.ndarray, strength: float, rng: np.random.Generator) -> np.ndarray:
    gain = (1 + _interpolate_log(0.02, 1, strength)) ** rng.choice([-1, 1])
    data[..., rng.integers(2, data.shape[3] - 1) :] *= gain
    return data


def add_gain_drift(data: np.ndarray, strength: float, rng: np.random.Generator) -> np.ndarray:
    change = _interpolate_log(0.02, 0.3, strength) * rng.choice([-1, 1])
    return data * (1 + change * np.linspace(0, 1, data.shape[3]) ** rng.integers(1, 3))


def wrap_signed(data: np.ndarray, strength: float, rng: np.random.Generator) -> np.ndarray:
    return _scale_beyond(data, 2**15, strength).clip(0, 65535).astype(np.uint16).view(np.int16)


def wrap_unsigned(data: np.ndarray, strength: float, rng: np.random.Generator) -> np.ndarray:
    period = int(rng.choice([2**12, 2**16]))
    return (_scale_beyond(data, period, strength) % period).astype(np.uint16)


def flip_axis(data: np.ndarray, strength: float, rng: np.random.Generator) -> np.ndarray:
    return np.flip(data, int(rng.integers(3)))


def _interpolate_log(low: float, high: float, strength: float) -> float:
    return low * (high / low) ** strength


def _estimate_brain_level(data: np.ndarray) -> float:
    first = data[..., 0]
    return float(np.median(first[first > first.mean()]))


def _scale_beyond(data: np.ndarray, limit: int, strength: float) -> np.ndarray:
    """Scale so that 0.1% to 10% of the first volume's brain exceeds `limit`."""
    first = data[..., 0]
    threshold = np.quantile(first[first > first.mean()], 1 - _interpolate_log(0.001, 0.1, strength))
    return np.rint(data * (limit / threshold))


def _draw_slice_index(data: np.ndarray, rng: np.random.Generator) -> int:
    return int(rng.uniform(0.15, 0.85) * data.shape[2])


def _draw_slices(data: np.ndarray, rng: np.random.Generator) -> Iterator[np.ndarray]:
    """Yield views of 1 to 400 slices, most often few."""
    for _ in range(round(_interpolate_log(1, 400, rng.random()))):
        yield data[:, :, _draw_slice_index(data, rng), rng.integers(data.shape[3])]


def _draw_volumes(data: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Return up to 15% of the volumes, scattered or consecutive."""
    count = round(_interpolate_log(1, 0.15 * data.shape[3], rng.random()))
    if rng.random() < 0.5:
        return rng.choice(data.shape[3], count, replace=False)
    return rng.integers(data.shape[3] - count) + np.arange(count)
