"""The three answers that open the report: did it work, how well, and can I trust it."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal

from cdhgc.dataset.tables.columns import describe_columns
from cdhgc.report import measures, text
from cdhgc.report.results import Row, Study, Task
from cdhgc.study.evaluation.headline import EXTERNAL, list_decisive_confounds, list_unchecked
from cdhgc.study.evaluation.warnings import EXTERNAL_FAILURE, SMALL_CLASS, check_external_metrics

Tone = Literal["good", "caution", "bad", "neutral"]
Point = tuple[Tone, str]

_MOSTLY_USABLE = 0.8
_FEWEST_SHUFFLES = 19  # With fewer, p cannot reach 0.05.


@dataclass(frozen=True)
class Answer:
    tone: Tone
    headline: str
    detail: str
    points: list[Point]


def assess_outcome(study: Study) -> Answer:
    points: list[Point] = []
    used = {modality for task in study.tasks for modality in task.description["modalities"]}
    needed = sorted(used) or study.modalities
    passed = study.cohort[[f"{modality}_status" for modality in needed]] == "included"
    complete = int(passed.groupby(study.cohort["participant_id"]).any().all(axis=1).sum())
    for modality in study.modalities:
        states = study.cohort[f"{modality}_status"].value_counts()
        lost = "".join(f", {n:,} {state}" for state, n in states.items() if state != "included")
        line = f"{modality.upper()}: {states.get('included', 0):,} included{lost}"
        points.append(("caution" if lost else "good", line))
    failures = [_describe_failure(task) for task in study.tasks if task.evaluated]
    for task in study.tasks:
        if not task.evaluated:
            points.append(("bad", f"{task.title}: not tested"))
        elif failure := _describe_failure(task):
            points.append(("bad", f"{task.title}: {failure}"))
        else:
            points.append(
                ("good", f"{task.title}: {text.format_count(len(task.models), 'model')} tested")
            )
    untested = any(not task.evaluated for task in study.tasks)
    expected = "both connectomes" if len(needed) > 1 else f"usable {''.join(needed).upper()}"
    verb = "has" if complete == 1 else "have"
    detail = (
        f"{complete:,} of {text.format_count(study.subject_count, 'subject', 'subjects')} {verb} "
        f"{expected}."
    )
    if not (study.cohort[["fc_status", "sc_status"]] == "included").any(axis=None):
        return Answer("bad", "No", "Nobody has a usable connectome.", points)
    if failures and all(failures):
        return Answer("bad", "No", f"The headline model is not shown to work. {detail}", points)
    if complete < _MOSTLY_USABLE * study.subject_count or untested or any(failures):
        return Answer("caution", "In part", detail, points)
    return Answer("good", "Yes", detail, points)


def assess_performance(task: Task) -> Answer:
    def score(metric: str, model: str = task.lead, source: str = "metrics") -> tuple[float, str]:
        row = task.row(source, model=model, metric=metric)
        assert row is not None
        return row["mean"], text.format_interval(row["ci_low"], row["ci_high"]) or text.NOT_KNOWN

    def describe_rates(source: str) -> str:
        sen, spe = (text.format_number(score(m, source=source)[0], ".0%") for m in ("sen", "spe"))
        return f"sensitivity {sen}, specificity {spe}"

    headline, (auc, interval) = task.headline, score("auc")
    points: list[Point] = [("neutral", describe_rates("metrics").capitalize())]
    if headline.auc != auc:
        rates = describe_rates("metrics")
        points = [
            ("neutral", f"Cross-validated: AUC {text.format_number(auc)} ({interval}), {rates}")
        ]
    for model, about in list(task.models.items())[1:]:
        if about["kind"] in ("ours", "simple"):
            points.append(
                ("neutral", f"{about['title']}: AUC {text.format_number(score('auc', model)[0])}")
            )
    if task.row("external_metrics", model=task.lead):
        external, bounds = score("auc", source="external_metrics")
        line = (
            f"AUC {text.format_number(external)} ({bounds}), {describe_rates('external_metrics')}"
        )
        tone: Tone = "bad" if _has_external_failure(task) else "neutral"
        points.insert(0, (tone, f"External cohort: {line}"))
    if confounds := list_decisive_confounds(task.table("confounds")):
        names = text.format_list(map(measures.get_title, confounds))
        detail = f"The label follows from {names}, so AUC {text.format_number(auc)} means nothing."
        return Answer("bad", "Confounded", detail, points)
    negative, positive = task.class_sizes(external=headline.setting == EXTERNAL)
    bounds = text.format_interval(headline.low, headline.high) or text.NOT_KNOWN
    detail = (
        f"95% interval {bounds}. {task.models[task.lead]['title']} {headline.setting}: "
        f"{task.positive} (n\N{NO-BREAK SPACE}=\N{NO-BREAK SPACE}{positive:,}) against "
        f"{task.negative} (n\N{NO-BREAK SPACE}=\N{NO-BREAK SPACE}{negative:,})."
    )
    return Answer("neutral", f"AUC {text.format_number(headline.auc)}", detail, points)


def assess_reliability(task: Task) -> Answer:
    checks, columns_used = list(_iterate_checks(task)), task.description.get("columns_used", {})
    points = [*checks]
    if unchecked := list_unchecked(task.table("confounds"), columns_used):
        points.append(("caution", f"Not checked: {text.format_list(unchecked)}"))
    points.append(("neutral", describe_columns(columns_used).replace("`", "").rstrip(".")))
    if warnings := len(task.messages("warning")):
        return Answer(
            "bad", text.format_count(warnings, "warning"), "Read them first, above.", points
        )
    if not is_above_chance(task):
        return Answer("caution", "Inconclusive", "This score could have come by chance.", points)
    if any(tone != "good" for tone, _ in checks):
        return Answer(
            "caution",
            "With care",
            "There is no warning, but not every check is reassuring.",
            points,
        )
    if unchecked:
        return Answer("caution", "Partly checked", "Some checks could not be made.", points)
    return Answer("good", "Checks passed", "They cover only what was recorded.", points)


def is_above_chance(task: Task) -> bool:
    """The interval must exclude 0.5, and a permutation test that could agree must do so."""
    auc = task.row("metrics", model=task.lead, metric="auc")
    shuffled = _get_permutation_test(task)
    is_above = auc is not None and auc["ci_low"] > 0.5 and task.headline.low > 0.5
    return is_above and (not shuffled or shuffled["p"] <= 0.05)


def _describe_failure(task: Task) -> str | None:
    """Why the lead model is not shown to work, if it is not."""
    if list_decisive_confounds(task.table("confounds")):
        return "a confound explains the label"
    if _has_external_failure(task):
        return EXTERNAL_FAILURE.lower()
    return None if is_above_chance(task) else "not shown to beat chance"


def _has_external_failure(task: Task) -> bool:
    metrics = task.table("external_metrics", model=task.lead)
    return len(metrics) > 0 and any(check_external_metrics(metrics))


def _get_permutation_test(task: Task) -> Row | None:
    row = task.row("permutation", model=task.lead)
    return row if row and row["permutations"] >= _FEWEST_SHUFFLES else None


def _iterate_checks(task: Task) -> Iterator[Point]:
    shuffled = _get_permutation_test(task)
    test = f" (permutation {text.format_p_equals(shuffled['p'])})" if shuffled else ""
    if list_decisive_confounds(task.table("confounds")):
        yield "bad", "Any score above chance may come from the confound"
    elif is_above_chance(task):
        yield "good", f"Better than chance{test}"
    else:
        yield "caution", f"Not shown to beat chance{test}"
    confounds = task.table("confounds").query("group != 'all'")
    found = confounds.loc[confounds["q"] < 0.05, "confound"].map(measures.get_title).tolist()
    if not task.tested_confounds:
        yield "caution", "No confound could be tested: none that varies is recorded"
    elif found:
        yield "caution", f"The label goes with {text.format_list(found)}"
    else:
        tested = text.format_count(confounds["p"].count(), "confound")
        yield "good", f"{tested} checked: none is shown to predict the label"
    added = task.row("added_value", model=task.lead)
    if added and task.tested_confounds:
        if added["adds"]:
            yield "good", f"Adds to the confounds ({text.format_p_equals(added['p'])})"
        else:
            yield "caution", "Not shown to add to the confounds"
    if (smaller := min(task.class_sizes())) < SMALL_CLASS:
        yield "caution", f"Only {smaller} subjects in the smaller class"
