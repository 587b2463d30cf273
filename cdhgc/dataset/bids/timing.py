"""Read when and along which axis an EPI scan was encoded. Nothing missing is guessed."""

from dataclasses import dataclass

import numpy as np

from cdhgc.dataset.bids.images import Header
from cdhgc.dataset.bids.scans import Scan
from cdhgc.errors import UnusableScanError

PLAUSIBLE_TR = (0.1, 10.0)
PARALLEL_DEGREES = 15
MAX_INTERVAL_JITTER = 0.1
SECONDS_PER_UNIT = {8: 1.0, 16: 1e-3, 24: 1e-6}  # By the time bits of NIfTI's xyzt_units.
DIRECTIONS = ("i", "j", "k", "i-", "j-", "k-")
# Any one of each pair will do as +1: a reversed pair is corrected the same either way.
LABEL_POLARITY = {"AP": -1, "PA": 1, "RL": -1, "LR": 1, "SI": -1, "IS": 1}


@dataclass(frozen=True)
class Timing:
    """Seconds. `slice_times` has one entry a slice along the RAS axis `slice_axis`.

    `corrected_time` is the time within a volume to which another tool has moved every slice.
    """

    tr: float
    slice_axis: int
    slice_times: np.ndarray | None
    corrected_time: float | None = None

    @property
    def is_corrected(self) -> bool:
        return self.slice_times is not None or self.corrected_time is not None

    @property
    def reference_time(self) -> float:
        """The time within a volume that its voxels stand for, after slice-timing correction."""
        if self.slice_times is None:
            return self.corrected_time or 0.0
        return float(self.slice_times.min() + self.slice_times.max()) / 2


@dataclass(frozen=True)
class Encoding:
    """Phase encoding along a RAS axis; what the sidecar does not give is None.

    `sign` is the sidecar's polarity. `label_sign` comes from the `dir-` label: it tells two scans
    apart as opposite, but not which way either runs. `heading` is the axis in world space.
    """

    axis: int | None = None
    sign: int | None = None
    label_sign: int | None = None
    mm_per_hertz: float | None = None
    heading: np.ndarray | None = None

    def get_polarity_to(self, other: Encoding) -> int | None:
        """1 if the two are distorted alike, -1 if oppositely, 0 if neither; None if unknown."""
        signs = [x.sign for x in (self, other) if x.sign]
        labels = [x.label_sign for x in (self, other) if x.label_sign]
        if self.heading is None or other.heading is None:
            return None
        if abs(cosine := self.heading @ other.heading) < np.cos(np.radians(PARALLEL_DEGREES)):
            return 0
        # One sidecar that both inherit gives them one sign. Pairing two alike does no harm.
        if len(signs) == 2 and sorted(labels) != [-1, 1]:
            return int(np.prod(signs) * np.sign(cosine))
        return int(np.prod(labels)) if len(labels) == 2 else None

    def compute_sensitivity_ratio(self, other: Encoding) -> float:
        """How many times further one field shifts this scan; 1 if that is not known."""
        return (
            self.mm_per_hertz / other.mm_per_hertz
            if self.mm_per_hertz and other.mm_per_hertz
            else 1
        )


def read_timing(scan: Scan, header: Header, notes: list[str]) -> Timing:
    tr = _read_repetition_time(scan, header, notes)
    axis, sign = _read_slice_direction(scan, header)
    name, listed = scan.path.name, scan.metadata.get("SliceTiming")
    if scan.metadata.get("SliceTimingCorrected") is True:
        return Timing(tr, axis, None, _parse_number(scan.metadata.get("StartTime")) or 0.0)
    if scan.preprocessed_by and ("space" in scan.entities or listed is None):
        # Resampling to another space mixes the slices, so their times no longer apply.
        notes.append(f"{name}: SliceTimingCorrected is not true; slice timing stays uncorrected.")
        return Timing(tr, axis, None)
    if listed is None:
        notes.append(f"{name}: no SliceTiming; skipped slice-timing correction.")
        return Timing(tr, axis, None)
    slices = header.stored_shape[header.orientation[:, 0].tolist().index(axis)]
    times = np.array(
        [_parse_number(time) for time in listed] if isinstance(listed, list) else [], float
    )
    if len(times) != slices or not np.all((times >= 0) & (times < tr)):
        notes.append(
            f"{name}: SliceTiming is not {slices} times between 0 and the TR of {tr:g} s; "
            "skipped slice-timing correction."
        )
        return Timing(tr, axis, None)
    return Timing(tr, axis, times[::sign])


def count_discarded_volumes(scan: Scan) -> int:
    """Return the number of leading volumes that were removed before the file was saved."""
    count = _parse_number(scan.metadata.get("NumberOfVolumesDiscardedByUser"))
    return int(count) if count is not None and 0 <= count < 1e4 else 0


def read_slice_axis(scan: Scan, header: Header) -> int:
    return _read_slice_direction(scan, header)[0]


def read_encoding(scan: Scan, header: Header) -> Encoding:
    metadata = scan.metadata
    direction = metadata.get("PhaseEncodingDirection")
    code = direction if direction in DIRECTIONS else metadata.get("PhaseEncodingAxis")
    label_sign = LABEL_POLARITY.get(scan.entities.get("dir", "").upper())
    if code not in DIRECTIONS:
        return Encoding(label_sign=label_sign)
    axis, sign = header.direction(code)
    readout = _read_readout_time(scan, header.stored_shape["ijk".index(code[0])])
    step = header.affine[:3, axis]
    spacing_mm = float(np.linalg.norm(step))
    per_hertz = readout * spacing_mm if readout is not None and 0 < readout < 0.5 else None
    return Encoding(
        axis, sign if code == direction else None, label_sign, per_hertz, step / spacing_mm
    )


def get_echo_time(scan: Scan, key: str = "EchoTime") -> float | None:
    seconds = _parse_number(scan.metadata.get(key))
    return seconds if seconds is not None and 0 < seconds < 1 else None


def _read_readout_time(scan: Scan, line_count: int) -> float | None:
    """For Philips scans, dcm2niix writes only the `Estimated` fields."""
    line_count_pe = _parse_number(scan.metadata.get("ReconMatrixPE")) or line_count
    for prefix in ("", "Estimated"):
        if (readout := _parse_number(scan.metadata.get(f"{prefix}TotalReadoutTime"))) is not None:
            return readout
        if spacing := _parse_number(scan.metadata.get(f"{prefix}EffectiveEchoSpacing")):
            return spacing * (line_count_pe - 1)
    return None


def _read_volume_interval(scan: Scan, header: Header) -> float:
    """Return the constant interval between the onsets in `VolumeTiming`."""
    listed = scan.metadata["VolumeTiming"]
    onsets = np.array(
        [_parse_number(each) for each in listed] if isinstance(listed, list) else [], float
    )
    if len(onsets) != header.volumes or len(onsets) < 2 or not np.isfinite(onsets).all():
        raise UnusableScanError(
            f"{scan.path.name} has {header.volumes} volumes, but its VolumeTiming is not a list of "
            "that many onsets in seconds. Correct its sidecar."
        )
    intervals = np.diff(onsets)
    if np.ptp(intervals) > MAX_INTERVAL_JITTER * abs(intervals.mean()):
        raise UnusableScanError(
            f"{scan.path.name} has VolumeTiming intervals from {intervals.min():g} to "
            f"{intervals.max():g} s; band-pass filtering needs a constant interval. Use a run "
            "with evenly spaced volumes."
        )
    return round(float(intervals.mean()), 6)


def _read_slice_direction(scan: Scan, header: Header) -> tuple[int, int]:
    code = scan.metadata.get("SliceEncodingDirection")
    if code not in DIRECTIONS:
        slice_dim = header.stored.get_dim_info()[2]
        code = "k" if slice_dim is None else "ijk"[slice_dim]
    return header.direction(code)


def _read_repetition_time(scan: Scan, header: Header, notes: list[str]) -> float:
    name, (low, high) = scan.path.name, PLAUSIBLE_TR
    unit = SECONDS_PER_UNIT.get(int(header.stored["xyzt_units"]) & 0x38)
    in_header = float(header.stored["pixdim"][4]) * (unit or 1.0)
    stated = scan.metadata.get("RepetitionTime")
    if scan.metadata.get("VolumeTiming") is not None:
        stated = _read_volume_interval(scan, header)
    # Tools that rewrite an image reset its TR to 1, so that value alone is no evidence.
    fallback = in_header if unit and in_header != 1 else None
    tr = fallback if stated is None else _parse_number(stated)
    if tr is None or not low <= tr <= high:
        raise UnusableScanError(
            f"{name} has RepetitionTime {stated!r} in its sidecar and {in_header:g} in its header; "
            f"expected {low} to {high} seconds. Set RepetitionTime with a metadata override."
        )
    if stated is None:
        notes.append(f"{name}: no RepetitionTime in the sidecar; used the header's {tr:g} s.")
    elif abs(in_header - tr) > 0.01 * tr:
        notes.append(f"{name}: the header's TR is {in_header:g}; used the sidecar's {tr:g} s.")
    return tr


def _parse_number(value: object) -> float | None:
    try:
        return float(str(value))
    except ValueError:
        return None
