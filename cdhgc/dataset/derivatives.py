"""Name a session's outputs, and write them with their sidecars and their stage's status file."""

import json
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import asdict, dataclass, field
from fnmatch import fnmatchcase
from importlib.metadata import version
from pathlib import Path
from typing import Any, Literal

from cdhgc import __version__
from cdhgc.dataset.files import write_atomically, write_json
from cdhgc.errors import UnusableScanError

Stage = Literal["anat", "fc", "sc", "topology"]

DIRECTORIES: dict[Stage, str] = {"anat": "anat", "fc": "func", "sc": "dwi", "topology": "dwi"}

# Product name: its stage, and what follows `sub-X[_ses-Y]_` in its file name.
PRODUCTS = {
    "t1w": ("anat", "desc-brain_T1w.nii.gz"),
    "t1w_surround": ("anat", "desc-surround_T1w.nii.gz"),
    "tissues": ("anat", "desc-tissue_dseg.nii.gz"),
    "tissue_table": ("anat", "desc-tissue_dseg.tsv"),
    "labels": ("anat", "atlas-{atlas}_dseg.nii.gz"),
    "label_table": ("anat", "atlas-{atlas}_dseg.tsv"),
    "boldref": ("fc", "{task}desc-brain_boldref.nii.gz"),
    "boldref_surround": ("fc", "{task}desc-surround_boldref.nii.gz"),
    "bold_labels": ("fc", "{task}space-boldref_atlas-{atlas}_dseg.nii.gz"),
    "motion": ("fc", "desc-confounds_timeseries.tsv"),
    "timeseries": ("fc", "atlas-{atlas}_stat-mean_timeseries.tsv"),
    "fc_coverage": ("fc", "atlas-{atlas}_stat-coverage_bold.tsv"),
    "fc": ("fc", "atlas-{atlas}_stat-pearsoncorrelation_relmat.tsv"),
    "dwiref": ("sc", "desc-brain_dwiref.nii.gz"),
    "dwiref_surround": ("sc", "desc-surround_dwiref.nii.gz"),
    "dwi_labels": ("sc", "space-dwiref_atlas-{atlas}_dseg.nii.gz"),
    "colour_fa": ("sc", "model-tensor_param-colorfa_dwimap.nii.gz"),
    "tract_density": ("sc", "param-trackdensity_dwimap.nii.gz"),
    "tract_colours": ("sc", "param-trackcolor_dwimap.nii.gz"),
    "streamlines": ("sc", "streamlines.tck"),
    "sc_coverage": ("sc", "atlas-{atlas}_stat-coverage_dwi.tsv"),
    "sc": ("sc", "atlas-{atlas}_stat-count_relmat.tsv"),
    "mean_length": ("sc", "atlas-{atlas}_stat-meanlength_relmat.tsv"),
    "mean_fa": ("sc", "atlas-{atlas}_stat-meanfa_relmat.tsv"),
    "topology": ("topology", "atlas-{atlas}_stat-topology_relmat.tsv"),
}
# The image on whose grid a label image lies.
_REFERENCES = {"bold_labels": "boldref", "dwi_labels": "dwiref"}


def get_session_directory(root: Path, stem: str) -> Path:
    return root.joinpath(*stem.split("_"))


def get_status_path(root: Path, stem: str, stage: Stage) -> Path:
    return (
        get_session_directory(root, stem) / DIRECTORIES[stage] / f"{stem}_desc-{stage}_status.json"
    )


def get_sidecar_path(path: Path) -> Path:
    return path.with_name(path.name.split(".")[0] + ".json")


@dataclass
class Status:
    """How one stage ended for one session.

    `measures` become columns of cohort.tsv. `notes` list each repair and skipped step.
    `products` maps a product's name to its file, which lies beside the status file.
    """

    status: Literal["included", "excluded", "missing", "pending"] = "pending"
    reason: str | None = None
    measures: dict[str, Any] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)
    products: dict[str, str] = field(default_factory=dict)


def read_status(root: Path, stem: str, stage: Stage) -> Status:
    path = get_status_path(root, stem, stage)
    return Status(**json.loads(path.read_bytes())) if path.exists() else Status()


def find_product(root: Path, stem: str, stage: Stage, product: str) -> Path | None:
    """The file that the stage's last run wrote for `product`, if it wrote one."""
    name = read_status(root, stem, stage).products.get(product)
    return get_status_path(root, stem, stage).with_name(name) if name else None


@dataclass
class Recorder:
    """Collects what a stage writes and learns about one session; see `record_stage`."""

    directory: Path
    stem: str
    atlas: str
    task: str
    result: Status
    metadata: dict[str, dict[str, Any]] = field(default_factory=dict)

    @contextmanager
    def open_product(self, product: str, **metadata: Any) -> Iterator[Path]:
        """Yield the path to write `product` to. `metadata` goes into its sidecar."""
        self.metadata[product] = metadata
        ending = PRODUCTS[product][1].format(atlas=self.atlas, task=f"task-{self.task}_")
        name = f"{self.stem}_{ending}"
        with write_atomically(self.directory / name) as scratch:
            yield scratch
        self.result.products[product] = name


@contextmanager
def record_stage(
    root: Path,
    stem: str,
    stage: Stage,
    *,
    atlas: str,
    settings: dict[str, Any],
    sources: Sequence[Path] = (),
    libraries: Sequence[str] = (),
) -> Iterator[Recorder]:
    """Run one stage for one session, ending in its status file.

    An `UnusableScanError` is recorded as an exclusion. Any other failure leaves no status file,
    so the job fails and runs again.
    """
    path = get_status_path(root, stem, stage)
    _remove_earlier_products(path, stem, stage)
    tasks = (task for source in sources for task in re.findall(r"_task-([^_.]+)", source.name))
    recorder = Recorder(path.parent, stem, atlas, next(tasks, "rest"), result := Status("included"))
    try:
        yield recorder
    except UnusableScanError as error:
        result.status, result.reason = "excluded", str(error)
    sidecar = {
        "Sources": [source.name for source in sources],
        "Settings": settings,
        "Versions": {"cdhgc": __version__} | {name: version(name) for name in libraries},
        "Measures": result.measures,
        "Notes": result.notes,
    }
    for product, name in result.products.items():
        required = dict(recorder.metadata[product])
        if "_desc-brain_" in name or "_desc-surround_" in name:
            required["SkullStripped"] = "_desc-brain_" in name
        if reference := result.products.get(_REFERENCES.get(product, "")):
            required["SpatialReference"] = f"bids::{path.relative_to(root).with_name(reference)}"
        write_json(get_sidecar_path(path.with_name(name)), sidecar | required)
    write_json(path, asdict(result))


def _remove_earlier_products(status: Path, stem: str, stage: Stage) -> None:
    status.unlink(missing_ok=True)
    stale = (stage, "topology") if stage == "sc" else (stage,)
    patterns = [
        name.format(atlas="*", task="*") for maker, name in PRODUCTS.values() if maker in stale
    ]
    for path in status.parent.iterdir() if status.parent.exists() else ():
        ending = path.name.removeprefix(f"{stem}_")
        if ending != path.name and any(fnmatchcase(ending, pattern) for pattern in patterns):
            get_sidecar_path(path).unlink(missing_ok=True)
            path.unlink()
