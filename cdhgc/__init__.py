"""From raw MRI scans to connectomes and a cross-validated diagnosis.

docs/api.md describes the public names. Each is imported on first use.
"""

from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from cdhgc.api.cohorts import load_cohort
    from cdhgc.api.trained_model import load_model
    from cdhgc.study.estimator import ConnectomeClassifier

__version__ = "0.3.0"
__all__ = ["ConnectomeClassifier", "load_cohort", "load_model"]

PACKAGE = Path(__file__).resolve().parent
# Holds workflow/, config/ and atlases/: a wheel carries them inside, a clone beside the package.
BUNDLE = PACKAGE / "bundle" if (PACKAGE / "bundle").is_dir() else PACKAGE.parent

_MODULES = {
    "ConnectomeClassifier": "cdhgc.study.estimator",
    "load_cohort": "cdhgc.api.cohorts",
    "load_model": "cdhgc.api.trained_model",
}


def __getattr__(name: str) -> object:
    from importlib import import_module

    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(_MODULES[name]), name)


def __dir__() -> list[str]:
    return sorted([*globals(), *__all__])
