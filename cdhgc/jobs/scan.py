"""What the jobs that process one session's scans have in common."""

from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np
import pandas as pd

from cdhgc.dataset.atlas import Atlas, load_atlas
from cdhgc.dataset.bids.scans import Scan
from cdhgc.dataset.derivatives import Recorder, Stage, find_product, read_status, record_stage
from cdhgc.dataset.files import write_table
from cdhgc.dataset.settings import Overrule
from cdhgc.errors import UnusableScanError
from cdhgc.imaging.qc import format_reason, list_failures

if TYPE_CHECKING:
    from cdhgc.imaging.registration.coregistration import Standard
    from cdhgc.imaging.volume import Volume

LIBRARIES = (
    *("dipy", "nibabel", "nilearn", "numpy", "picsl-greedy"),
    *("scikit-image", "scipy", "simpleitk", "torch"),
)


@dataclass(frozen=True, kw_only=True)
class ScanJob:
    """`overrule` is the user's decision, which takes precedence over quality control."""

    stage: ClassVar[Stage]
    modality: ClassVar[str]

    root: Path
    stem: str
    atlas: str
    settings: Any
    overrule: Overrule | None = None

    def attempt(self, scans: Sequence[Scan], work: Callable[[Recorder, Atlas], None]) -> None:
        """Do `work` unless there is no scan to do it on, and leave the stage's status file."""
        import scipy.linalg  # noqa: F401 (the limit below reaches only a BLAS that is loaded)
        from threadpoolctl import threadpool_limits

        atlas, sources = load_atlas(self.atlas), [scan.path for scan in scans]
        with record_stage(
            self.root,
            self.stem,
            self.stage,
            atlas=atlas.name,
            settings=asdict(self.settings),
            sources=sources,
            libraries=LIBRARIES,
        ) as recorder:
            if not scans:
                recorder.result.status = "missing"
                recorder.result.reason = f"no {self.modality} scan"
                return
            try:
                if self.overrule == "exclude":
                    raise UnusableScanError("excluded by hand in the config")
                # Our own threads share the work; BLAS's would make sums depend on their number.
                with threadpool_limits(1, "blas"):
                    work(recorder, atlas)
            except UnusableScanError as error:
                if any(source.name in str(error) for source in sources):
                    raise
                raise UnusableScanError(format_reason(sources[0].name, str(error))) from error

    def judge(self, recorder: Recorder, measures: dict[str, Any]) -> None:
        """Record `measures`, and exclude the scan if any is past its limit."""
        prefix = self.modality.lower()
        recorder.result.measures |= {f"{prefix}_{name}": x for name, x in measures.items()}
        if reasons := "; ".join(list_failures(measures, self.settings)):
            if self.overrule != "include":
                raise UnusableScanError(reasons)
            recorder.result.notes.append(f"Included by hand, although {reasons}.")

    def standard(self, atlas: Atlas) -> Standard:
        """The atlas, with the subject's own anatomy if the anat stage found it usable."""
        from cdhgc.imaging.anat.anatomy import Anatomy, classify_tissues
        from cdhgc.imaging.registration.coregistration import Standard
        from cdhgc.imaging.volume import Volume

        if read_status(self.root, self.stem, "anat").status != "included":
            return Standard(atlas)
        paths = (find_product(self.root, self.stem, "anat", name) for name in ("t1w", "labels"))
        brain, labels = (Volume.load(path) for path in paths if path)
        # The stored tissue image is on the T1w's grid, which may have thick slices.
        return Standard(atlas, Anatomy(brain, classify_tissues(brain), labels.onto(brain, order=0)))


def save_images(recorder: Recorder, **images: Volume) -> None:
    for product, image in images.items():
        with recorder.open_product(product) as path:
            image.save(path)


def save_coverage(recorder: Recorder, product: str, atlas: Atlas, coverage: np.ndarray) -> None:
    with recorder.open_product(product) as path:
        write_table(path, pd.DataFrame({"Node": atlas.names, "coverage": coverage.round(4)}))
