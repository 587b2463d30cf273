"""Put the whole report together: report.html, its figures and tables, and the sessions' pages."""

from dataclasses import dataclass
from pathlib import Path
from urllib.parse import quote

from cdhgc.dataset.files import write_text
from cdhgc.report import answers, brain, flow, session_page, task_tables
from cdhgc.report.figures import explanation, matrices, performance
from cdhgc.report.figures.gallery import Drawing, Gallery
from cdhgc.report.html import remove_others, write_page
from cdhgc.report.methods import describe_methods
from cdhgc.report.results import Study, Task
from cdhgc.report.tables import Table, export_table


@dataclass(frozen=True)
class Chapter:
    """What the report shows of an evaluated task. `explained` lists models by kind of finding."""

    task: Task
    tables: dict[str, Table]
    figures: dict[str, Drawing | None]
    explained: dict[str, list[str]]

    @property
    def located(self) -> bool:
        return brain.get_coordinates(self.task.cohort.regions) is not None

    def address(self, table: str) -> str:
        return "report/tables/" + quote(f"{self.task.name}_{table}")


def write_report(root: Path) -> None:
    study = Study.load(root)
    for directory in ("figures", "tables"):
        remove_others(root / "report" / directory, set())
    gallery = Gallery(root / "report" / "figures", study.simulated)
    chapters = [_build_chapter(study, task, gallery) for task in study.tasks if task.evaluated]
    methods = describe_methods(study)
    write_text(root / "report" / "methods.txt", methods.as_text())
    session_page.write_pages(study)
    write_page(
        root / "report.html",
        "report.html",
        simulated=study.simulated,
        study=study,
        chapters=chapters,
        answers=answers,
        flow=flow,
        means=None if chapters else gallery.draw("matrices", matrices.plot_cohort_means, study),
        methods=methods,
        most_members=explanation.MEMBERS,
    )


def _build_chapter(study: Study, task: Task, gallery: Gallery) -> Chapter:
    plots = {
        "roc": performance.plot_roc,
        "calibration": performance.plot_calibration,
        "confusion": performance.plot_confusion,
        "training": performance.plot_training,
        "matrices": matrices.plot_class_means,
    }
    figures = {name: gallery.draw(f"{task.name}_{name}", plots[name], task) for name in plots}
    tables = task_tables.tabulate_task(task)
    explained: dict[str, list[str]] = {"regions": [], "hyperedges": []}
    for finding, tabulate, plot in (
        ("regions", task_tables.tabulate_regions, explanation.plot_top_regions),
        ("hyperedges", task_tables.tabulate_hyperedges, explanation.plot_top_hyperedges),
    ):
        for model, about in task.models.items():
            tested = task.table(finding, model=model)
            shown = about["kind"] in ("ours", "simple") or model == task.lead
            if shown and len(tested) and tested["p"].notna().any():
                name = f"{finding}_{model}"
                explained[finding].append(model)
                tables[name] = tabulate(task, model)
                figures[name] = gallery.draw(f"{task.name}_{name}", plot, task, model)
    classes = {"positive": task.positive, "negative": task.negative, "simulated": study.simulated}
    title = "Simulated data. " * study.simulated + task.title
    for name, table in tables.items():
        export_table(
            table, study.root / "report" / "tables" / f"{task.name}_{name}", classes, title
        )
    return Chapter(task, tables, figures, explained)
