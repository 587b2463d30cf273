"""The steps from scans, or from imported matrices, to each session's connectomes and pictures."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from cdhgc.dataset.atlas import Atlas
from cdhgc.dataset.bids.annex import is_dropped
from cdhgc.dataset.bids.layout import describe_missing_content
from cdhgc.dataset.bids.scans import Run, Scan, Session
from cdhgc.dataset.bids.validation import is_damaged
from cdhgc.dataset.derivatives import Stage, get_session_directory, get_status_path, read_status
from cdhgc.dataset.matrices.reader import split_variable
from cdhgc.jobs import anat, fc, matrices, page, regions, sc, simulate, topology
from cdhgc.planning.digests import compute_digest, hash_file, stamp_file
from cdhgc.planning.motion import find_motion_exclusions
from cdhgc.planning.steps import STATE, Step
from cdhgc.planning.study import DEMO_DIRECTORY, Study

ROOT = Path()  # Jobs run in the output directory.


@dataclass
class Connectomes:
    """`by_session` gives the step that writes each (session, stage); `regions` writes regions.tsv.

    `shown` are the steps whose outcome cohort.tsv and the report wait for.
    """

    regions: Step
    by_session: dict[tuple[str, Stage], Step] = field(default_factory=dict)
    pictures: list[Step] = field(default_factory=list)
    shown: list[Step] = field(default_factory=list)

    def of(self, stems: Sequence[str], stages: Sequence[Stage]) -> list[Step]:
        found = (self.by_session.get((stem, stage)) for stem in stems for stage in stages)
        return list(dict.fromkeys(filter(None, found)))

    def find_outdated(self, root: Path) -> set[tuple[str, Stage]]:
        steps = {step for step in set(self.by_session.values()) if not step.is_current(root)}
        return {key for key, step in self.by_session.items() if step in steps}


def plan_connectomes(study: Study, atlas: Atlas) -> Connectomes:
    table = compute_digest(atlas.name, atlas.regions.to_csv())
    if study.config.matrices:
        return _plan_import(study, table)
    job = regions.Job(ROOT, study.config.atlas)
    plan = Connectomes(Step("regions", {}, job, [Path("regions.tsv")], evidence=table))
    images = compute_digest(table, hash_file(atlas.labels), hash_file(atlas.template))
    for session in study.index.sessions.values():
        steps = _plan_session(study, session, images)
        plan.by_session |= {(session.stem, stage): step for stage, step in steps.items()}
        shown = [
            s for stage, s in steps.items() if stage != "anat" or _needs_anatomy(study, session)
        ]
        plan.shown += shown
        drawn = page.Job(ROOT, (session.stem,), study.simulated)
        listing = Path("report", "images", session.stem, "images.json")
        plan.pictures.append(
            Step("page", {"stem": session.stem}, drawn, [listing], shown, [listing.parent])
        )
    return plan


def _needs_anatomy(study: Study, session: Session) -> bool:
    """Nothing needs the anatomy of a session with no BOLD or DWI, of which ADNI has thousands.

    So it is shown only to name a damaged file, which takes no time, or if `anat` has made it.
    """
    if session.bold or session.dwi:
        return True
    if get_status_path(Path(study.config.output), session.stem, "anat").exists():
        return True
    t1w = session.t1w
    return t1w is not None and not is_dropped(t1w.path, study.processed) and is_damaged(t1w)


def _plan_session(study: Study, session: Session, atlas_digest: str) -> dict[Stage, Step]:
    config, stem = study.config, session.stem
    wildcards = {"directory": get_session_directory(ROOT, stem).as_posix(), "stem": stem}
    simulated = [_plan_simulation(study, session)] if config.is_demo else []

    def step(stage: Stage, job: object, runs: Sequence[Run], dependencies: Sequence[Step]) -> Step:
        scans = list(_iterate_scans(runs))
        files = [] if simulated else [path for scan in scans for path in scan.files]
        evidence = atlas_digest, [stamp_file(path, study.processed) for path in files]
        gone = [path for path in files if study.processed and is_dropped(path, study.processed)]
        if _is_cut_off(runs) and read_status(Path(config.output), stem, stage).status == "included":
            gone = [run.scan.path for run in runs]
        status = [get_status_path(ROOT, stem, stage)]
        return Step(
            stage, wildcards, job, status, dependencies, evidence=evidence, scans=scans, gone=gone
        )

    on_fc, on_sc = (study.overruled.get((stem, modality)) for modality in ("fc", "sc"))
    shared: dict[str, Any] = {"root": ROOT, "stem": stem, "atlas": config.atlas}
    on_both = on_fc if on_fc == on_sc else None
    anatomy = anat.Job(**shared, t1w=session.t1w, settings=config.anat, overrule=on_both)
    bold = fc.Job(**shared, runs=session.bold, settings=config.bold, overrule=on_fc)
    dwi = sc.Job(**shared, runs=session.dwi, settings=config.dwi, overrule=on_sc)

    first = step("anat", anatomy, [Run((session.t1w,))] if session.t1w else [], simulated)
    steps: dict[Stage, Step] = {
        "anat": first,
        "fc": step("fc", bold, bold.runs, [*simulated, first] if bold.runs else []),
        "sc": step("sc", dwi, dwi.runs, [*simulated, first] if dwi.runs else []),
    }
    graph = topology.Job(**shared, settings=config.topology)
    steps["topology"] = step("topology", graph, [], [steps["sc"]])
    return steps


def _iterate_scans(runs: Sequence[Run]) -> Iterator[Scan]:
    for run in runs:
        yield from run.echoes
        for scans in run.fieldmaps.values():
            yield from scans


def _is_cut_off(runs: Sequence[Run]) -> bool:
    """Whether none can be read, as when a disk is not mounted."""
    return bool(runs) and all(
        run.scan.problem and describe_missing_content(run.scan.path) for run in runs
    )


def _plan_simulation(study: Study, session: Session) -> Step:
    subject_number = int(session.participant_id.removeprefix("sub-sim"))
    # Nobody's scans depend on how many others there are, so a larger demo keeps them.
    job = simulate.Job(
        DEMO_DIRECTORY, subject_number, replace(study.config.demo, people=subject_number)
    )
    directory = DEMO_DIRECTORY / session.participant_id
    return Step("simulate", {"subject": session.participant_id}, job, [directory])


def _plan_import(study: Study, atlas_digest: str) -> Connectomes:
    config, sources = study.config, study.index.sources
    stems = tuple(entry.stem for entry in study.index.entries)
    overruled = (key for key, choice in study.overruled.items() if choice == "exclude")
    reasons = dict.fromkeys(overruled, "Excluded by `overrule` in the config.")
    excluded: dict[str, dict[str, str]] = {}
    for (stem, modality), reason in (find_motion_exclusions(study) | reasons).items():
        excluded.setdefault(modality, {})[stem] = reason
    files = [
        path
        for listed in sources.values()
        for source in listed.values()
        for path in (split_variable(source.path)[0], source.regions)
        if path
    ]
    pairs = [(stem, stage) for stem in stems for stage in matrices.STAGES]
    step = Step(
        "import",
        {},
        matrices.Job(ROOT, stems, sources, config.atlas, config.topology, excluded),
        [Path("regions.tsv"), Path("regions.json")],
        extras=[get_status_path(ROOT, stem, stage) for stem, stage in pairs],
        evidence=(atlas_digest, list(map(stamp_file, dict.fromkeys(files)))),
    )
    drawn = page.Job(ROOT, stems, study.simulated)
    directories = [Path("report", "images", stem) for stem in stems]
    pictures = Step("pages", {}, drawn, [STATE / "pages.done"], [step], directories)
    return Connectomes(step, dict.fromkeys(pairs, step), [pictures], [step])
