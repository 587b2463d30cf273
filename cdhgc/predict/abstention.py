"""Decide which scored subjects get no class, and say why."""

import pandas as pd

from cdhgc.study.cohort import get_sites
from cdhgc.study.inference.site_effects import TRAINING_SITE
from cdhgc.study.training.harmonisation import MIN_SITE_SCANS

AT_CHANCE = "The model did no better than chance in cross-validation, so it names no class."
# A twentieth of the training scans lie below the usual peak, and very few below this share of it.
_LOW_PEAK_RATIO = 0.93
_CALIBRATE = "`cdhgc calibrate MODEL CONTROLS NEW_MODEL`"
_UNDECIDED = "and with the variation between sites the interval holds 0.5."
_BY_SITE_STATUS = {
    "unseen": f"The model has not seen the site {{site}}, {_UNDECIDED} Adapt it to that site's "
    f"controls with {_CALIBRATE}.",
    "unnamed": f"No site is given, {_UNDECIDED} For a scan from a training site, add a `site` "
    f"column with that site's name or `{TRAINING_SITE}`. For another site, use {_CALIBRATE}.",
    "few controls": f"The site was calibrated on under {MIN_SITE_SCANS} controls, {_UNDECIDED} "
    f"Give more controls to {_CALIBRATE}.",
}
_LOW_SCALE = (
    "FC is on a smaller scale than in training, and at the training scale the class would be the "
    f"other one. Process the scan as the training scans were, or use {_CALIBRATE}."
)


def holds_even_odds(scores: pd.DataFrame) -> pd.Series:
    return (scores["probability_low"] <= 0.5) & (scores["probability_high"] >= 0.5)


def list_abstention_reasons(scores: pd.DataFrame) -> list[str | None]:
    """`scores` has each scan's `site`, `out_of_range`, and the columns of score and scale check."""
    site, ratios = get_sites(scores), scores["peak_ratio"]
    by_site = ratios.groupby(site)
    # A change that a whole site shares shows in its median, even where single scans look usual.
    is_low = (by_site.transform("size") >= MIN_SITE_SCANS) & (by_site.transform("median") < 1)
    is_low |= ratios < _LOW_PEAK_RATIO
    undecided = scores["site_status"].map(_BY_SITE_STATUS).where(holds_even_odds(scores))
    columns = (
        scores["out_of_range"],
        [isinstance(t, str) and t.format(site=s) for t, s in zip(undecided, site, strict=True)],
        [flag and _LOW_SCALE for flag in is_low & scores["needs_full_scale"]],
    )
    return [" ".join(filter(None, reasons)) or None for reasons in zip(*columns, strict=True)]
