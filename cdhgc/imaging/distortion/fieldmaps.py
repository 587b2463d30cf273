"""Turn a gradient-echo field map, in any of its BIDS forms, into hertz."""

import numpy as np

from cdhgc.dataset.bids.fieldmap_metadata import Fieldmaps, compute_hertz_factor, get_magnitude
from cdhgc.dataset.bids.scans import Scan
from cdhgc.errors import UnusableScanError
from cdhgc.imaging.frames import read_first_frame
from cdhgc.imaging.masks import extract_epi_brain
from cdhgc.imaging.volume import Volume


def compute_field_hertz(fieldmaps: Fieldmaps) -> tuple[Volume, Volume, np.ndarray]:
    """The field, carried on past the brain; its magnitude image without shading; the brain."""
    magnitude, mask = extract_epi_brain(read_first_frame(get_magnitude(fieldmaps)))
    factor, scans = compute_hertz_factor(fieldmaps), {k: found[0] for k, found in fieldmaps.items()}
    hertz = magnitude.like(factor * _read_field(scans, magnitude, mask))
    # The phase is noise at the brain's edge, and the scanner centres its frequency on the brain.
    core = ~hertz.within(1.01 * hertz.spacing.min(), ~mask)
    return hertz.like(hertz.data - np.median(hertz.data[core])).spread(core, 2), magnitude, mask


def unwrap_phase(phase: np.ndarray, mask: np.ndarray) -> np.ndarray:
    """Unwrap `phase` (radians) inside `mask`, up to a constant (Abdul-Rahman et al. 2005)."""
    from skimage import restoration

    # The algorithm treats the array's border as unreliable, which a slab's outer slices are not.
    wrapped = np.pad(np.angle(np.exp(1j * phase)), 1, mode="edge")
    masked = np.ma.masked_array(wrapped, ~np.pad(mask, 1, mode="edge"))
    return restoration.unwrap_phase(masked, rng=0).filled(0)[1:-1, 1:-1, 1:-1].astype(np.float32)


def _read_field(scans: dict[str, Scan], magnitude: Volume, mask: np.ndarray) -> np.ndarray:
    """Return a direct field map in its own units, or the unwrapped phase difference."""

    def on_grid(scan: Scan) -> np.ndarray:
        image = read_first_frame(scan)
        if image.shape != magnitude.shape:
            raise UnusableScanError(f"{scan.path.name} is not on its magnitude image's grid")
        return image.data

    if direct := scans.get("fieldmap"):
        return on_grid(direct)
    if difference := scans.get("phasediff"):
        return unwrap_phase(_convert_to_radians(on_grid(difference)), mask)
    early, late = (_convert_to_radians(on_grid(scans[suffix])) for suffix in ("phase1", "phase2"))
    return unwrap_phase(late - early, mask)


def _convert_to_radians(phase: np.ndarray) -> np.ndarray:
    """Scanners store one turn over a range of integers; the noise in air fills all of it."""
    span = np.ptp(phase)
    return phase if span < 2.02 * np.pi else (phase - phase.min()) / span * 2 * np.pi - np.pi
