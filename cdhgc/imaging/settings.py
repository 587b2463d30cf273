"""The settings of the imaging stages. docs/methods.md gives the source of each default."""

from dataclasses import dataclass
from typing import Literal

from cdhgc.options import declare_option

DistortionMethod = Literal["measured", "registration", "none"]
_DISTORTION = (
    "Susceptibility correction. `measured` uses a field map or a reverse phase-encoded scan where "
    "there is one; `registration` also falls back on a warp to the anatomy along the "
    "phase-encoding axis."
)
_MATCH = "Least correlation, deep in the brain, with the image that the scan is registered to."


@dataclass(frozen=True)
class AnatSettings:
    min_match: float = declare_option(0.3, _MATCH, ge=0, le=1)


@dataclass(frozen=True, kw_only=True)
class RegistrationLimits:
    min_match: float = declare_option(0.15, _MATCH, ge=0, le=1)
    min_handedness: float = declare_option(
        -0.05,
        "Least match of the cortical folding with the T1w, minus that of the scan's mirror image.",
        ge=-2,
        le=0,
    )
    min_overlap: float = declare_option(
        0.8, "Least Dice overlap with the anatomical brain.", ge=0, le=1
    )
    min_coverage: float = declare_option(
        0.5, "A region with less of its volume in the scan is `n/a`.", ge=0, le=1
    )
    min_regions: float = declare_option(0.75, "Least share of regions covered.", ge=0, le=1)


@dataclass(frozen=True)
class BoldSettings(RegistrationLimits):
    task: str = declare_option("rest", "The BIDS task whose runs are used.")
    drop_volumes: int = declare_option(10, "Volumes dropped from the start of each run.", ge=0)
    confounds: Literal["friston24", "friston24-gsr", "acompcor", "36p"] = declare_option(
        "friston24", "Nuisance regressors; each strategy also removes a linear trend."
    )
    high_pass: float = declare_option(0.01, "Lower edge of the band that is kept, in Hz.", ge=0)
    low_pass: float = declare_option(0.1, "Upper edge of the band that is kept, in Hz.", gt=0)
    censor_fd: float | None = declare_option(
        None, "Leave out volumes that moved more than this many mm.", gt=0
    )
    distortion: DistortionMethod = declare_option("measured", _DISTORTION)
    min_seconds: float = declare_option(180.0, "Least usable scan time.", ge=0)
    min_dof: int = declare_option(15, "Least degrees of freedom left after cleaning.", ge=3)
    max_mean_fd: float = declare_option(0.5, "Greatest mean framewise displacement, in mm.", gt=0)
    max_outlier_fraction: float = declare_option(
        0.04, "Greatest share of a run's slices that may be interpolated as artefacts.", ge=0, le=1
    )
    max_discontinuity: float = declare_option(
        3.0, "Greatest difference of adjacent slices, relative to that of their neighbours.", gt=1
    )
    min_tsnr: float = declare_option(10.0, "Least median temporal SNR in the brain.", ge=0)


@dataclass(frozen=True)
class DwiSettings(RegistrationLimits):
    denoise: bool = declare_option(True, "Remove noise by MP-PCA.")
    distortion: DistortionMethod = declare_option("measured", _DISTORTION)
    tracking: Literal["tensor", "csd-deterministic", "csd-probabilistic"] = declare_option(
        "tensor", "Fibre model and tracker. CSD needs 28 directions on a shell of b >= 950."
    )
    min_fa: float = declare_option(0.2, "Tracking stops below this FA.", gt=0, lt=1)
    max_angle: float = declare_option(
        45.0, "Tracking stops at a sharper turn, in degrees.", gt=0, le=90
    )
    seeds_per_mm3: float = declare_option(0.25, "Seed density in white matter.", gt=0)
    save_streamlines: bool = declare_option(False, "Also write the streamlines as a .tck file.")
    max_mean_fd: float = declare_option(
        3.0, "Greatest mean displacement between volumes, in mm.", gt=0
    )
    min_neighbour_correlation: float = declare_option(
        0.4, "Least mean correlation between volumes of neighbouring directions.", ge=0, le=1
    )


@dataclass(frozen=True)
class TopologySettings:
    min_count: float = declare_option(
        0.0, "Least fibre count of an edge. The default keeps any fibre.", ge=0
    )
    density: float | None = declare_option(
        None, "Keep this share of region pairs, strongest first.", gt=0, le=1
    )
