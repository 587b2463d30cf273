"""Share out threads, memory, time and GPUs among a run's jobs."""

from collections.abc import Callable
from functools import cache, partial
from pathlib import Path
from typing import Any

from cdhgc.planning import machine
from cdhgc.planning.plan import Plan
from cdhgc.planning.resource_estimates import TRAINING, can_use_gpu, estimate_resources

_THREADED = (("anat",), ("fc", "sc"), TRAINING)  # Those that run side by side share the cores.
_ONE_MODALITY = {"fc": {"anat", "fc"}, "sc": {"anat", "sc", "topology"}}  # Targets with no rival.
_MOST_THREADS = 8
_CLUSTER_THREADS = 2  # For a session or a model. Its FC and SC take one each.
_MEMORY_SHARE = 0.8
_JOBS_PER_GPU = 2  # Each may hold a stack of 3 GB.


def allocate_threads(workflow: Any, plan: Plan, root: Path, kind: str) -> Callable[[Any], int]:
    """One each when there are enough jobs to fill the cores, and more when there are few."""
    rivals = next((kinds for kinds in _THREADED if kind in kinds), ())

    @cache
    def share() -> int:
        if workflow.non_local_exec:
            return 1 if kind in ("fc", "sc") else _CLUSTER_THREADS
        targets = set(workflow.dag_settings.targets)
        kinds = (kind,) if targets and targets <= _ONE_MODALITY.get(kind, set()) else rivals
        steps = [step for step in plan.steps(*kinds) if not step.is_trivial]
        waiting = sum(not step.is_current(root) for step in steps) or len(steps) or 1
        return min(max((workflow.resource_settings.cores or 1) // waiting, 1), _MOST_THREADS)

    return lambda wildcards: share() if rivals and not plan.find(kind, wildcards).is_trivial else 1


def allocate_resources(workflow: Any, plan: Plan, kind: str) -> dict[str, Any]:
    """Each retry gets twice the memory and time of the attempt before it."""
    estimate, device = (
        cache(partial(estimate_resources, study=plan.study)),
        plan.study.config.device,
    )

    def memory(wildcards: Any, threads: int, attempt: int) -> int:
        return estimate(plan.find(kind, wildcards), threads=threads).megabytes << (attempt - 1)

    def minutes(wildcards: Any, threads: int, attempt: int) -> int:
        return estimate(plan.find(kind, wildcards), threads=threads).minutes << (attempt - 1)

    def gpus(wildcards: Any, rulename: str) -> int | None:
        if device == "cpu" or not can_use_gpu(plan.find(kind, wildcards)):
            return None
        if workflow.local_exec:
            return 1 if machine.has_gpu() else None
        partition = _get_partition(workflow.get_rule(rulename), wildcards)
        return 1 if device != "auto" or machine.has_gpu_partition(partition) else None

    return {"mem_mb": memory, "runtime": minutes} | ({"gpu": gpus} if kind in TRAINING else {})


def set_resource_limits(workflow: Any) -> None:
    """`--cores` bounds no memory, nor a GPU's. A cluster's scheduler does that itself."""
    given = {name for name, _ in workflow.global_resources.items()}
    if workflow.local_exec and not given & {"mem", "mem_mb", "mem_mib"}:
        workflow.register_resource("mem_mb", int(_MEMORY_SHARE * machine.get_memory_mb()))
    if workflow.local_exec and "gpu" not in given:
        workflow.register_resource("gpu", _JOBS_PER_GPU)


def _get_partition(rule: Any, wildcards: Any) -> str | None:
    """What --set-resources or --default-resources names for the rule."""
    named = rule.resources.get("slurm_partition")
    job = {"input": [], "attempt": 1, "threads": 1, "async_run": rule.workflow.async_run}
    return rule.apply_input_function(named.evaluate, wildcards, rulename=rule.name, **job)[0].value
