"""How the columns of cohort.tsv are named, ordered and judged."""

from math import inf
from typing import Any

SCANS = {"t1w": "T1w", "bold": "BOLD", "dwi": "DWI", "topology": "Topology"}
SCANS |= {"fc": "FC", "sc": "SC"}
# Those that most often decide a scan's fate come first.
_TITLES = {
    "match": "Registration match",
    "mean_fd": "Mean FD (mm)",
    "tsnr": "Temporal SNR",
    "neighbour_correlation": "Neighbour correlation",
    "outlier_fraction": "Share of artefacts",
    "handedness": "Handedness",
    "overlap": "Overlap (Dice)",
    "regions": "Share of regions",
    "dof": "Degrees of freedom",
    "seconds": "Usable time (s)",
    "dvars": "DVARS (%)",
    "discontinuity": "Slice discontinuity",
    "outlier_slices": "Outlier slices",
    "outlier_volumes": "Outlier volumes",
    "streamlines": "Streamlines",
    "connecting": "Joining two regions",
    "replaced_slices": "Slices replaced",
    "brain_ml": "Brain volume (ml)",
    "tr": "TR (s)",
    "directions": "Directions",
    "b_value": "b (s/mm²)",
    "voxel_size": "Voxel (mm)",
    "runs": "Runs",
    "registration": "Registration target",
    "distortion": "Distortion correction",
    "distortion_gain": "Fit gained by correction",
    "slice_timing": "Slice timing",
    "density": "Density",
    "missing_regions": "Missing regions",
}


def split_column(column: str) -> tuple[str, str]:
    """Its scan and its title. Any other column, such as the user's own, keeps its name."""
    scan, _, name = column.partition("_")
    return (SCANS[scan], _TITLES[name]) if scan in SCANS and name in _TITLES else ("", column)


def get_title(column: str) -> str:
    scan, name = split_column(column)
    if not scan:
        return name
    return f"{scan} {name if name[1].isupper() else name[0].lower() + name[1:]}"


def get_limits(column: str, config: dict[str, Any]) -> tuple[float, float]:
    """The least and the greatest value that passes quality control."""
    scan, _, name = column.partition("_")
    settings = config.get("anat" if scan == "t1w" else scan, {}) if split_column(column)[0] else {}
    return settings.get(f"min_{name}", -inf), settings.get(f"max_{name}", inf)


def get_sort_key(column: str) -> tuple[bool, int, int]:
    """A sort key: the status of every scan, then what was acquired and how it was processed."""
    scan, name = split_column(column)
    if not scan:
        return True, len(SCANS), 0
    position = [*_TITLES.values()].index(name)
    return position > [*_TITLES].index("dof"), [*SCANS.values()].index(scan), position
