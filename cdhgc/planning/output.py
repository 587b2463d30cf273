"""Keep the output directory separate from the dataset, unrelated files and the demo."""

import shutil
from collections.abc import Iterable
from pathlib import Path

from cdhgc import __version__
from cdhgc.config import Origin
from cdhgc.dataset.files import write_json, write_text
from cdhgc.dataset.reading import read_json
from cdhgc.dataset.validation_issues import collect_errors, format_items
from cdhgc.errors import InputError
from cdhgc.planning.steps import STATE
from cdhgc.planning.study import DEMO_DIRECTORY

_DESCRIPTION = "dataset_description.json"
_NOT_IN_BIDS = (
    *("cohort.tsv", "config.json", "regions.tsv", "regions.json", "report.html"),
    *("report", "tasks", "logs"),
)
_DRAFT_NAMES = ("relmat", "timeseries", "status", "boldref", "dwimap", "dwiref", "streamlines")
_ELSEWHERE = "Choose another directory as `output` (OUT for `make run` and `cdhgc run`)."


def require_usable(output: Path, sources: Iterable[Path], origin: Origin) -> None:
    """`sources` are the BIDS roots, or the tables of matrices."""
    for source in sources:
        if overlaps_source(output, source) or _is_ours(output, source):
            raise InputError(
                f"Results in {output} would mix with the dataset {source}. {_ELSEWHERE}"
            )
    if output.exists() and not output.is_dir():
        raise InputError(f"{output} is a file. {_ELSEWHERE}")
    earlier = read_origin(output)
    if earlier is None:
        names = (_DESCRIPTION, ".bidsignore", "sub-*", str(DEMO_DIRECTORY), *_NOT_IN_BIDS)
        if theirs := sorted(path.name for name in names for path in output.glob(name)):
            raise InputError(
                f"{output} holds {format_items(theirs, 4)}, which cdhgc did not write. {_ELSEWHERE}"
            )
    elif origin == "demo" != earlier:
        raise InputError(
            f"{output} holds a real study's results, and this run is the demo. To go on with that "
            f"study, give its `bids` or `matrices` again. For the demo: {_ELSEWHERE}"
        )
    elif (earlier, origin) == ("scans", "matrices"):
        raise InputError(
            f"{output} holds connectomes made from scans, which imported matrices would replace. "
            + _ELSEWHERE
        )


def overlaps_source(output: Path, source: Path) -> bool:
    """Whether `output` is a table's own directory, or in a BIDS root but not under derivatives/."""
    if source.is_file():
        return output == source.parent
    return output.is_relative_to(source) and source / "derivatives" not in output.parents


def require_apart(output: Path, labels: Path) -> None:
    if _is_ours(output, labels):
        raise InputError(f"labels: a run would overwrite {labels}. Copy it out of {output}.")


def replaces_demo(output: Path, origin: Origin) -> bool:
    return read_origin(output) == "demo" != origin


def claim_output(output: Path, origin: Origin, *, simulated: bool) -> None:
    """Mark `output` as this study's, after removing a demo that the study replaces."""
    if replaces_demo(output, origin):
        _clear_demo(output)
    description = {
        "Name": "Connectomes and diagnosis" + " (simulated)" * simulated,
        "BIDSVersion": "1.11.1",
        "DatasetType": "derivative",
        "GeneratedBy": [{"Name": "cdhgc", "Version": __version__}],
        "Simulated": simulated,
        "Origin": origin,
    }
    write_json(output / _DESCRIPTION, description)
    ignored = [f"/{name}" for name in _NOT_IN_BIDS] + [f"*_{name}.*" for name in _DRAFT_NAMES]
    write_text(output / ".bidsignore", "\n".join([*ignored, "*_stat-coverage_*"]) + "\n")


def read_origin(output: Path) -> Origin | None:
    """What the results in a directory were made from; None if cdhgc has not written there."""
    with collect_errors([]):
        match read_json(output / _DESCRIPTION):
            case {"GeneratedBy": [{"Name": "cdhgc"}], "Origin": origin}:
                return origin
    return None


def _is_ours(output: Path, path: Path) -> bool:
    return any(path.is_relative_to(output / name) for name in (*_NOT_IN_BIDS, DEMO_DIRECTORY))


def _clear_demo(output: Path) -> None:
    for name in [*map(Path, _NOT_IN_BIDS), DEMO_DIRECTORY, STATE, *output.glob("sub-sim[0-9]*")]:
        if (path := output / name).is_dir():
            shutil.rmtree(path)
        else:
            path.unlink(missing_ok=True)
    if (parent := output / DEMO_DIRECTORY.parent).is_dir() and not any(parent.iterdir()):
        parent.rmdir()
