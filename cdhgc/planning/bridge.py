"""Where the plan meets Snakemake's own objects, on the machine that starts the run."""

import atexit
import shutil
from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from itertools import filterfalse
from pathlib import Path
from typing import Any

from snakemake.io import IOFile
from snakemake.settings.enums import RerunTrigger

from cdhgc import faults
from cdhgc.dataset.bids.annex import record_keys
from cdhgc.dataset.files import write_json
from cdhgc.dataset.validation_issues import collect_errors
from cdhgc.errors import InputError
from cdhgc.jobs.lease import Lease
from cdhgc.planning import (
    output,
    ownership,
    progress,
    resource_allocation,
    safeguards,
    stale_outputs,
    terminal,
)
from cdhgc.planning.check import check_study
from cdhgc.planning.plan import KINDS, NEED_LABELS, Plan
from cdhgc.planning.resource_estimates import can_use_gpu
from cdhgc.planning.rules import TICKETS, Rules
from cdhgc.planning.steps import Step
from cdhgc.planning.study import ANNEX_KEYS, DEMO_DIRECTORY, read_study


class Bridge(Rules):
    """Reads the study once, as the Snakefile is parsed."""

    def __init__(self, workflow: Any, settings: Mapping[str, Any]) -> None:
        super().__init__(workflow, settings)
        self._with_labels = self._is_checking = False
        self._is_described = False
        self._lease: Lease | None = None  # `check` alone leaves the output directory as it is.
        config = self.config
        self._study = study = read_study(config)
        can_plan = not study.issues.errors
        # Only a run is refused its output directory: --lint and --unlock write nothing there.
        with collect_errors(study.issues.errors):
            output.require_usable(self.root, study.sources, config.origin)
            ownership.require_same_study(self.root, study)
            if config.labels:
                output.require_apart(self.root, Path(config.labels))
        if not can_plan:
            check_study(study, with_labels=True)  # Raises, with whatever else it finds.
        assert study.atlas
        self._plan = Plan(study, study.atlas)
        self._replaces_demo = output.replaces_demo(self.root, config.origin)
        progress.register_idle_callback(self.finish)
        self._lacks_handlers = not workflow.modifier.is_main_snakefile()
        if not (workflow.output_settings.verbose or workflow.output_settings.dryrun):
            progress.shorten_job_messages()

    def target(self, name: str) -> Callable[[Any], list[str]]:
        def files(wildcards: Any) -> list[str]:
            self._with_labels |= name in NEED_LABELS
            self._is_checking |= name == "check"
            self._prepare(writes=name != "check")
            return self._outputs(self._plan.list_goals(name))

        return files

    def inputs(self, kind: str) -> Callable[[Any], list[str]]:
        def files(wildcards: Any) -> list[str]:
            self._prepare(writes=True)  # The target may have been a file.
            step = self._plan.find(kind, wildcards)
            if self._needs_forcing(step):
                self._workflow.dag.forcefiles.update(self._outputs([step]))
            return self._outputs(step.dependencies)

        return files

    def parameters(self, kind: str) -> Callable[[Any], str]:
        return lambda wildcards: self._plan.find(kind, wildcards).parameters_json

    def threads(self, kind: str) -> Callable[[Any], int]:
        return resource_allocation.allocate_threads(self._workflow, self._plan, self.root, kind)

    def resources(self, kind: str) -> dict[str, Any]:
        return resource_allocation.allocate_resources(self._workflow, self._plan, kind)

    @faults.report_errors()
    def start(self) -> None:
        jobs = self._list_jobs_to_run()
        reads_input = any(step.scans or step.kind == "import" for step in jobs)
        self._describe(open_files=self._is_checking or reads_input)
        if jobs:
            safeguards.require_scans(jobs)
            safeguards.require_selection(filterfalse(self._is_forced, jobs), self._study, self.root)
            self._require_device(jobs)
            atexit.register(terminal.show_how_to_go_on, self.root)  # `fail` is not always called.
            self._claim_directory()
            files = (path for step in jobs for scan in step.scans for path in scan.files)
            record_keys(self.root / ANNEX_KEYS, files)
            stale_outputs.invalidate_replaced_steps(self.root, self._plan, jobs)
            if self._workflow.non_local_exec:
                self._write_tickets(jobs)

    @faults.report_errors()
    def finish(self) -> None:
        if not self._lease:
            return
        if output.read_origin(self.root) == self.config.origin:
            self._tabulate()
            notes = self._plan.cohort.job.read_import_notes(self.root)
            if self._with_labels:
                notes += stale_outputs.remove_outdated_tasks(self.root, self._plan)
            terminal.print_text(terminal.format_results(self.root, self._plan, notes))
        shutil.rmtree(self.root / TICKETS, ignore_errors=True)
        self._lease.close()
        atexit.unregister(terminal.show_how_to_go_on)

    @faults.report_errors()
    def fail(self) -> None:
        if self._lease:
            self._tabulate()

    @faults.report_errors()
    def _prepare(self, *, writes: bool) -> None:
        """Lock the output directory before Snakemake reads it, so that no other run changes it."""
        workflow, issues = self._workflow, self._study.issues
        is_stuck = issues.errors or (self._with_labels and issues.label_errors)
        if is_stuck or (workflow.dryrun and not self._is_described):
            self._describe()  # A dry run never comes to `start`.
        if self._lacks_handlers:
            self._add_handlers()
        if writes and not self._lease and workflow.executor_plugin and not workflow.dryrun:
            if workflow.execution_settings.no_hooks:
                raise InputError(
                    "cdhgc sets up its output directory in a hook. Leave out --no-hooks."
                )
            self._lease = Lease(self.root)
            if self._lease.resumes:
                terminal.print_text(
                    "The last run here stopped early. Going on from what it finished."
                )
                stale_outputs.remove_partial_files(self.root)
            resource_allocation.set_resource_limits(workflow)

    def _add_handlers(self) -> None:
        """Snakemake ignores those of a module. Ours come before the parent workflow's own."""
        self._lacks_handlers = False
        handlers = {"_onstart": self.start, "_onsuccess": self.finish, "_onerror": self.fail}
        for name, ours in handlers.items():
            theirs = getattr(self._workflow, name)
            setattr(self._workflow, name, lambda log, a=ours, b=theirs: (a(), b(log)))

    def _describe(self, *, open_files: bool = True) -> None:
        gone = {path for step in self._plan for path in step.gone}
        found = check_study(
            self._study, with_labels=self._with_labels, open_files=open_files, gone=gone
        )
        terminal.print_text(found + "\n")
        self._is_described = True

    def _list_jobs_to_run(self) -> dict[Step, Any]:
        jobs = {str(job.output[0]): job for job in self._workflow.dag.needrun_jobs() if job.output}
        firsts = {self.path(step.outputs[0]): step for step in self._plan}
        return {firsts[file]: job for file, job in jobs.items() if file in firsts}

    def _require_device(self, steps: Iterable[Step]) -> None:
        """A missing GPU shows now, not after hours of imaging, if jobs use this very PyTorch."""
        is_here = self._workflow.local_exec and not self.uses_conda
        if is_here and self.config.device.startswith("cuda") and any(map(can_use_gpu, steps)):
            from cdhgc.study.training.devices import choose_device

            choose_device(self.config.device)

    def _claim_directory(self) -> None:
        config = self.config
        output.claim_output(self.root, config.origin, simulated=self._study.simulated)
        ownership.record_study(self.root, self._study)
        if config.is_demo:
            from cdhgc.simulate.demo import write_description

            write_description(self.root / DEMO_DIRECTORY, config.demo)
        if (self.root / "cohort.tsv").exists():  # Another config may have left it.
            self._tabulate()

    def _write_tickets(self, jobs: Mapping[Step, Any]) -> None:
        for step, job in jobs.items():
            inputs = self._outputs(step.dependencies)
            ticket = {"inputs": inputs, "parameters": step.parameters_json, "threads": job.threads}
            write_json(self._get_ticket_path(step.kind, step.wildcards), ticket)

    def _tabulate(self) -> None:
        keeps_old_results = RerunTrigger.PARAMS not in self._workflow.rerun_triggers
        outdated = () if keeps_old_results else self._plan.connectomes.find_outdated(self.root)
        replace(self._plan.cohort.job, root=self.root).run(outdated)

    def _outputs(self, steps: Iterable[Step]) -> list[str]:
        return list(dict.fromkeys(self.path(path) for step in steps for path in step.outputs))

    def _is_forced(self, step: Step) -> bool:
        forced = self._workflow.dag_settings.forcerun
        return any(step.kind in KINDS.get(str(name), ()) for name in forced)

    def _needs_forcing(self, step: Step) -> bool:
        """Whether a job has to run for a reason that Snakemake cannot see."""
        workflow = self._workflow
        if self._is_forced(step):
            return True
        if self._replaces_demo:  # Its files are there now, but `start` will remove them.
            return True
        if step.is_current(self.root):
            return step.has_lost_files(self.root)
        # Snakemake's records are missing or wrong if the directory was last run from elsewhere.
        first = self.path(step.outputs[0])
        if RerunTrigger.PARAMS not in workflow.rerun_triggers or not Path(first).exists():
            return False
        recorded = workflow.persistence.params(IOFile(first))
        return recorded is None or repr(step.parameters_json) in recorded
