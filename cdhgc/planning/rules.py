"""What the rules call, on the machine where a run starts and on a cluster's nodes alike."""

import json
import shlex
import sys
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from snakemake.settings.types import DeploymentMethod

from cdhgc import BUNDLE, PACKAGE
from cdhgc.errors import InputError
from cdhgc.jobs import lease
from cdhgc.planning.digests import compute_digest
from cdhgc.planning.launch import build_config
from cdhgc.planning.steps import STATE

TICKETS = STATE / "tickets"


class Rules:
    def __init__(self, workflow: Any, settings: Mapping[str, Any]) -> None:
        self._workflow = workflow
        self.config = build_config(settings)
        self.root = root = Path(self.config.output)
        self._prefix = root.relative_to(Path.cwd()) if root.is_relative_to(Path.cwd()) else root
        if set("{}") & set(str(self._prefix)):
            raise InputError(f"Snakemake reads the braces in {root} as a wildcard. Rename it.")

    def path(self, pattern: str | Path) -> str:
        """A file in the output directory."""
        return (self._prefix / pattern).as_posix()

    def launcher(self, wildcards: Any, input: Any) -> str:
        """Taking `input` keeps this param untracked: where the code lies changes no result."""
        script = BUNDLE / "workflow" / "scripts" / "run_job.py"
        python = "python" if self.uses_conda else sys.executable
        return shlex.join(map(str, [python, "-P", script, PACKAGE, self._prefix]))

    @property
    def uses_conda(self) -> bool:
        return DeploymentMethod.CONDA in self._workflow.deployment_settings.deployment_method

    def _get_ticket_path(self, kind: str, wildcards: Mapping[str, str]) -> Path:
        return self.root / TICKETS / f"{compute_digest(kind, sorted(wildcards.items()))}.json"


class NodeRules(Rules):
    """Snakemake parses the workflow again in every cluster job.

    Reading the study there would cost seconds a job and might find it changed, so each job reads
    the ticket that the run wrote for it.
    """

    def __init__(self, workflow: Any, settings: Mapping[str, Any]) -> None:
        super().__init__(workflow, settings)
        lease.join_run(self.root)

    def target(self, name: str) -> list[str]:
        return []

    def inputs(self, kind: str) -> Callable[[Any], list[str]]:
        return self._reader(kind, "inputs")

    def parameters(self, kind: str) -> Callable[[Any], str]:
        return self._reader(kind, "parameters")

    def threads(self, kind: str) -> Callable[[Any], int]:
        return self._reader(kind, "threads")

    def resources(self, kind: str) -> dict[str, Any]:
        """They were granted before the job began."""
        return {}

    def _reader(self, kind: str, key: str) -> Callable[[Any], Any]:
        return lambda wildcards: json.loads(self._get_ticket_path(kind, wildcards).read_bytes())[
            key
        ]
