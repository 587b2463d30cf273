"""Read the motion and QC tables that preprocessing pipelines write beside their images."""

from pathlib import Path

import numpy as np
import pandas as pd

from cdhgc.dataset.bids.scans import Scan
from cdhgc.errors import UnusableScanError

MOTION_PARAMETERS = ["trans_x", "trans_y", "trans_z", "rot_x", "rot_y", "rot_z"]


def read_bold_confounds(scan: Scan, volume_count: int) -> tuple[np.ndarray, int]:
    """Return volumes x MOTION_PARAMETERS, and the number of leading non-steady-state volumes."""
    path = scan.companions.get("confounds")
    table = _read_table(path, MOTION_PARAMETERS)
    if len(table) != volume_count or not set(MOTION_PARAMETERS) <= set(table):
        raise UnusableScanError(
            f"its confounds table has {len(table)} rows; expected {volume_count}, with the columns "
            f"{', '.join(MOTION_PARAMETERS)}"
        )
    is_non_steady = table.filter(like="non_steady_state_outlier").eq(1).any(axis=1).to_numpy()
    return table[MOTION_PARAMETERS].fillna(0).to_numpy(float), int(np.cumprod(is_non_steady).sum())


def read_dwi_quality(scan: Scan) -> dict[str, float]:
    """Return those of `mean_fd` and `neighbour_correlation` that QSIPrep's tables give."""
    measures = {}
    if path := scan.companions.get("confounds"):
        table = _read_table(path, ["framewise_displacement"])
        if "framewise_displacement" in table:
            # The displacement from one input series to the next is not motion within a scan.
            series = table.get("original_file", pd.Series(0, table.index))
            measures["mean_fd"] = table["framewise_displacement"][series == series.shift()].mean()
    if path := scan.companions.get("qc"):
        columns = {"mean_fd": "mean_fd", "raw_neighbor_corr": "neighbour_correlation"}
        table = _read_table(path, list(columns))
        summary = table.filter(list(columns)).rename(columns=columns).mean().dropna()
        measures |= {str(name): value for name, value in summary.items()}
    return {name: float(value) for name, value in measures.items() if np.isfinite(value)}


def _read_table(path: Path | None, numeric_columns: list[str]) -> pd.DataFrame:
    if path is None or not path.exists():
        raise UnusableScanError(
            "its confounds table is not there; with git-annex, `datalad get` it"
        )
    separator = "," if path.suffix == ".csv" else "\t"
    try:
        # The C engine reports a failing disk or a lack of memory as a ValueError too.
        dtypes = dict.fromkeys(numeric_columns, float)
        return pd.read_csv(path, sep=separator, dtype=dtypes, engine="python")
    except ValueError as error:
        raise UnusableScanError(f"{path.name} cannot be read ({error})") from error
