"""One job of a run, with everything that decides whether it has to run again."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cache, cached_property
from pathlib import Path
from typing import Any

from pydantic import TypeAdapter

from cdhgc.dataset.bids.scans import Scan
from cdhgc.jobs.parameters import JobParameters, read_completion_record
from cdhgc.planning.digests import compute_code_digest, compute_digest

STATE = Path(".cdhgc")  # Within the output directory, like every path here.


@dataclass(eq=False)
class Step:
    """`wildcards` are its rule's. `outputs` are those that the rule declares; `extras` the rest.

    `evidence` stands for whatever else the result depends on, such as the scans' sizes and times,
    and `modules` for library code that the job imports by name. `gone` are files that its
    finished result was made from, and that cannot be read now.
    """

    kind: str
    wildcards: dict[str, str]
    job: Any
    outputs: Sequence[Path]
    dependencies: Sequence[Step] = ()
    extras: Sequence[Path] = ()
    evidence: object = None
    modules: Sequence[str] = ()
    unless_skipped: Path | None = None
    scans: Sequence[Scan] = field(default=(), kw_only=True)
    gone: Sequence[Path] = field(default=(), kw_only=True)

    @property
    def is_trivial(self) -> bool:
        """Whether all that it does is to record that a session lacks a scan."""
        return self.kind in ("anat", "fc", "sc") and not self.scans

    @cached_property
    def parameters(self) -> JobParameters:
        module = type(self.job).__module__
        job = _get_adapter(self.job.__class__).dump_python(self.job, mode="json")
        code = compute_code_digest(module, *self.modules)
        earlier = [step.parameters.fingerprint for step in self.dependencies]
        name = "/".join(value for key, value in self.wildcards.items() if key != "directory")
        return JobParameters(
            module=module,
            job=job,
            fingerprint=compute_digest(job, code, self.evidence, earlier),
            outputs=(*self.outputs, *self.extras),
            record=STATE / self.kind / f"{name or 'all'}.json",
            unless_skipped=self.unless_skipped,
        )

    @cached_property
    def parameters_json(self) -> str:
        return _get_adapter(JobParameters).dump_json(self.parameters).decode()

    def is_current(self, root: Path) -> bool:
        """Whether this very job has run here."""
        record = read_completion_record(root / self.parameters.record)
        return record is not None and record.fingerprint == self.parameters.fingerprint

    def has_lost_files(self, root: Path) -> bool:
        record = read_completion_record(root / self.parameters.record)
        return record is not None and not all((root / file).exists() for file in record.files)


@cache
def _get_adapter(kind: Any) -> TypeAdapter:
    return TypeAdapter(kind)
