"""From region signals to functional connectivity."""

import numpy as np
from scipy import fft, signal, sparse

from cdhgc.imaging.settings import BoldSettings

COMPCOR_COMPONENTS = 5


def compute_region_means(voxels: np.ndarray, labels: np.ndarray, regions: int) -> np.ndarray:
    """Frames x regions from frames x voxels. A region without voxels is zero."""
    members = sparse.csr_array(
        (np.ones(len(labels)), (labels, np.arange(len(labels)))), shape=(regions + 1, len(labels))
    )[1:]
    return np.array([members @ frame for frame in voxels]) / np.maximum(members.sum(axis=1), 1)


def build_nuisance_regressors(
    strategy: str, motion: np.ndarray, white: np.ndarray, csf: np.ndarray, brain: np.ndarray
) -> np.ndarray:
    """Frames x regressors. `white`, `csf` and `brain` are frames x voxels; `motion` frames x 6."""
    tissues = [voxels for voxels in (white, csf) if voxels.size]
    if strategy == "acompcor":
        return np.column_stack(
            [motion, motion - _lag_columns(motion), *map(_compute_components, tissues)]
        )
    if strategy != "friston24":
        tissues.append(brain)
    means = [voxels.mean(axis=1, dtype=float) for voxels in tissues]
    if strategy == "36p":
        nine = np.column_stack([motion, *means])
        nine -= nine.mean(axis=0)
        return _append_squares(np.hstack([nine, nine - _lag_columns(nine)]))
    return np.column_stack([_append_squares(np.hstack([motion, _lag_columns(motion)])), *means])


def clean_signals(
    signals: np.ndarray, nuisance: np.ndarray, kept: np.ndarray, tr: float, settings: BoldSettings
) -> tuple[np.ndarray, int]:
    """The z-scored `kept` frames of `signals`, and the degrees of freedom that they have left.

    Nuisance, trend and the frequencies outside the band leave in one regression: done in turn,
    the second step would put back some of what the first removed (Hallquist et al. 2013).
    """
    from nilearn import signal as nilearn_signal

    frames = len(signals)
    hertz = np.arange(frames) / (2 * frames * tr)
    unwanted = (hertz > 0) & ((hertz < settings.high_pass) | (hertz > settings.low_pass))
    cosines = fft.idct(np.eye(frames)[:, unwanted], axis=0, norm="ortho")
    design = np.column_stack([nuisance, np.arange(frames), cosines])[kept]
    design = design - design.mean(axis=0)
    design /= np.maximum(np.linalg.norm(design, axis=0), 1e-12)
    basis, strengths, _ = np.linalg.svd(design, full_matrices=False)
    basis = basis[:, strengths > 1e-8]
    cleaned = nilearn_signal.clean(
        signals[kept] - signals[kept].mean(axis=0),
        confounds=basis,
        detrend=False,
        filter=False,
        standardize="zscore_sample",
    )
    return cleaned, len(design) - basis.shape[1] - 1


def compute_pearson_fc(timeseries: np.ndarray) -> np.ndarray:
    """Pearson's r between columns, NaN for a column that holds NaN."""
    from nilearn.connectome import ConnectivityMeasure
    from sklearn.covariance import EmpiricalCovariance

    # nilearn's default estimator, Ledoit-Wolf, would shrink the correlations.
    estimator = EmpiricalCovariance(store_precision=False)
    measure = ConnectivityMeasure(estimator, kind="correlation", standardize="zscore_sample")
    covered = ~np.isnan(timeseries).any(axis=0)
    matrix = np.full((len(covered), len(covered)), np.nan)
    if covered.any():
        matrix[np.ix_(covered, covered)] = measure.fit_transform(
            [timeseries[:, covered].astype(float)]
        )[0]
    # Rounding leaves neither the symmetry nor the ones exact.
    matrix = (matrix + matrix.T) / 2
    matrix[covered, covered] = 1
    return matrix


def _lag_columns(columns: np.ndarray) -> np.ndarray:
    return np.vstack([columns[:1], columns[:-1]])


def _append_squares(columns: np.ndarray) -> np.ndarray:
    return np.hstack([columns, columns**2])


def _compute_components(voxels: np.ndarray) -> np.ndarray:
    detrended = signal.detrend(voxels.astype(float), axis=0)
    scaled = detrended / np.maximum(detrended.std(axis=0), 1e-12)
    return np.linalg.svd(scaled, full_matrices=False)[0][:, :COMPCOR_COMPONENTS]
