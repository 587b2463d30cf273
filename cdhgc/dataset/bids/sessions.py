"""Turn one subject's files into sessions: choose the T1w, group echoes, link field maps."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from cdhgc.dataset.bids import fieldmaps
from cdhgc.dataset.bids.layout import File, Tree, matches_selection
from cdhgc.dataset.bids.preprocessed import (
    VERSION_ENTITIES,
    rank_version,
    select_preprocessed_scans,
)
from cdhgc.dataset.bids.scans import Run, Scan, Session
from cdhgc.dataset.settings import Filters, Override, Selection
from cdhgc.dataset.sites import Site, make_bids_label


@dataclass
class ScanFinder:
    """Applies the config's choices, and remembers the files that they passed over.

    `filtered` has, by suffix, the files of the subjects whom the choices leave with none.
    """

    filters: Filters
    task: str
    overrides: Sequence[Override] = ()
    filtered: dict[str, list[File]] = field(default_factory=lambda: defaultdict(list))
    spare: list[Path] = field(default_factory=list)
    unlinked: list[Path] = field(default_factory=list)

    def selection(self, suffix: str) -> Selection:
        bold = {"task": self.task, **self.filters.bold}
        return {"T1w": self.filters.t1w, "bold": bold, "dwi": self.filters.dwi}.get(suffix, {})

    def find_sessions(
        self, site: Site, subject: str, participant_id: str, label: str
    ) -> list[Session]:
        """Every session with an image. `label` is the site that overrides are matched against."""
        found: dict[str | None, Session] = {}
        for pipeline, tree in site.trees.items():
            offered = [(s, f) for s, f in tree.images(subject) if _is_input(f, bool(pipeline))]
            images = [(s, f) for s, f in offered if self._is_chosen(f)]
            chosen = {file.suffix for _, file in images}
            for file in (file for _, file in offered if file.suffix not in chosen):
                self.filtered[file.suffix].append(file)
            subject_files = [file for _, file in images]
            maps = [
                tree.scan(file, self.overrides, label)
                for file in subject_files
                if file.suffix in fieldmaps.SUFFIXES and not pipeline
            ]
            # Any EPI series can be a field map, whether or not the config selects it as a run.
            series = [
                tree.scan(file, self.overrides, label)
                for _, file in offered
                if file.suffix in fieldmaps.SERIES_SUFFIXES and not pipeline
            ]
            for session_id in dict.fromkeys(session_id for session_id, _ in tree.images(subject)):
                files = [file for held_in, file in images if held_in == session_id]
                session_id = (
                    session_id and f"ses-{make_bids_label(session_id.removeprefix('ses-'))}"
                )
                session = found.get(session_id, Session(participant_id, session_id))
                if pipeline:
                    scans = select_preprocessed_scans(
                        tree, files, subject_files, pipeline, self.overrides, label
                    )
                    found[session_id] = replace(session, **scans)
                else:
                    found[session_id] = self._read_raw_session(
                        session, tree, files, maps, series, label
                    )
            runs = [run for session in found.values() for run in session.bold + session.dwi]
            used = [scan for run in runs for scans in run.fieldmaps.values() for scan in scans]
            self.unlinked += [scan.path for scan in maps if scan not in used]

        # Anatomy outside any session, as fMRIPrep and QSIPrep write it, serves every session.
        shared = found.get(None)
        if shared and len(found) > 1 and not (shared.bold or shared.dwi):
            del found[None]
            found = {key: replace(v, t1w=v.t1w or shared.t1w) for key, v in found.items()}
        return list(found.values())

    def _is_chosen(self, file: File) -> bool:
        return matches_selection(file.entities, self.selection(file.suffix))

    def _read_raw_session(
        self,
        session: Session,
        tree: Tree,
        files: list[File],
        maps: list[Scan],
        series: list[Scan],
        label: str,
    ) -> Session:
        known = {scan.path: scan for scan in series}

        def select_scans(suffix: str) -> list[Scan]:
            chosen = self._select_one_version([file for file in files if file.suffix == suffix])
            scans = [known.get(x.path) or tree.scan(x, self.overrides, label) for x in chosen]
            return _reject_chunks(scans)

        def make_runs(scans: list[Scan]) -> tuple[Run, ...]:
            return tuple(
                Run(echoes, fieldmaps.link_fieldmaps(echoes, maps, series))
                for echoes in _group_echoes(scans)
            )

        ranked = sorted(select_scans("T1w"), key=_rank_t1w)
        self.spare += [scan.path for scan in ranked[1:]]
        dwi = fieldmaps.link_reverse_b0s(make_runs(select_scans("dwi")))
        bold = make_runs(select_scans("bold"))
        return replace(session, t1w=ranked[0] if ranked else None, bold=bold, dwi=dwi)

    def _select_one_version(self, files: list[File]) -> list[File]:
        """Two versions of one acquisition, or a .nii beside its .nii.gz, must not count twice."""
        kept: dict[object, File] = {}
        for file in sorted(files, key=rank_version):
            if kept.setdefault(file.without(*VERSION_ENTITIES), file) is not file:
                self.spare.append(file.path)
        return list(kept.values())


def _reject_chunks(scans: list[Scan]) -> list[Scan]:
    """The chunks of one acquisition are parts of its field of view, not repetitions of it."""

    def get_acquisition(scan: Scan) -> frozenset[tuple[str, str]]:
        return frozenset(item for item in scan.entities.items() if item[0] != "chunk")

    counts = Counter(get_acquisition(scan) for scan in scans if "chunk" in scan.entities)
    return [
        replace(
            scan,
            problem=f"{scan.path.name} is one of {count} chunks of a field of view; expected the "
            "whole brain in one file. Merge the chunks, or select one under `filters`.",
        )
        if "chunk" in scan.entities and (count := counts[get_acquisition(scan)]) > 1
        else scan
        for scan in scans
    ]


def _is_input(file: File, derived: bool) -> bool:
    is_magnitude = file.entities.get("part", "mag") == "mag"
    return is_magnitude and (not derived or file.entities.get("desc") == "preproc")


def _get_entity_number(scan: Scan, entity: str) -> int:
    value = scan.entities.get(entity, "")
    return int(value) if value.isdecimal() else 0


def _rank_t1w(scan: Scan) -> tuple[bool, bool, int, int]:
    """Best is the last run, since a T1w is repeated when the first one moved."""
    return (
        bool(scan.problem),
        "ce" in scan.entities,
        _get_entity_number(scan, "echo"),
        -_get_entity_number(scan, "run"),
    )


def _group_echoes(scans: list[Scan]) -> list[tuple[Scan, ...]]:
    groups = defaultdict(list)
    for scan in scans:
        others = sorted(item for item in scan.entities.items() if item[0] != "echo")
        groups[tuple(others)].append(scan)
    return [tuple(sorted(echoes, key=_rank_echo)) for echoes in groups.values()]


def _rank_echo(scan: Scan) -> tuple[float, int]:
    time = scan.metadata.get("EchoTime")
    return time if isinstance(time, int | float) else 0, _get_entity_number(scan, "echo")
