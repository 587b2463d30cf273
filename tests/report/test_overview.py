import re
import shutil
from urllib.parse import unquote, urlsplit

import pandas as pd
import pytest

from cdhgc.dataset.derivatives import record_stage
from cdhgc.dataset.files import read_table, write_table
from cdhgc.dataset.subject_table import Entry, build_cohort_table
from cdhgc.errors import UnusableScanError
from cdhgc.report.images.session import draw_session
from cdhgc.report.overview import write_report


def column(browser, heading):
    position = browser.texts("#cohort th").index(heading) + 1
    return f"#cohort th:nth-child({position}) button", f"#cohort td:nth-child({position})"


def test_opens_with_the_three_answers(browser, study):
    browser.open(study / "report.html")
    metrics = read_table(study / "tasks/a_vs_b/metrics.tsv").set_index(["model", "metric"])
    assert browser.texts(".answer h2") == ["Did it work?", "How well?", "Can I trust it?"]
    assert metrics["ci_low"]["cdhgc", "auc"] < 0.5  # Two epochs do not train it.
    assert browser.texts(".headline")[:2] == ["No", f"AUC {metrics['mean']['cdhgc', 'auc']:.2f}"]
    assert browser.texts(".detail")[0].endswith(" 28 of 30 subjects have both connectomes.")


def test_flow_accounts_for_everyone_and_names_each_exclusion(browser, study):
    browser.open(study / "report.html")
    keys = browser.texts(".flow .key")
    assert keys[:3] == ["30 subjects", "29 included 1 excluded", "29 included 1 missing"]
    assert keys[3].endswith("2 left out")
    assert sum(map(int, browser.texts(".flow .key:last-child b"))) == 30
    excluded = browser.texts("#exclusions td")
    assert [excluded[0], *excluded[-2:]] == ["sub-01", "FC", "<u>bold.nii: the head moved by 9 mm."]
    assert browser.texts(".names a") == ["sub-02"]


def test_sorts_numbers_as_numbers_and_unknowns_last(browser, study):
    browser.open(study / "report.html")
    heading, cells = column(browser, "BOLD mean FD (mm)")
    expected = sorted(pd.read_csv(study / "cohort.tsv", sep="\t")["bold_mean_fd"])
    browser.click(heading)
    assert list(map(float, browser.texts(cells))) == pytest.approx(expected, abs=0.051)
    browser.click(heading)
    assert list(map(float, browser.texts(cells))) == pytest.approx(expected[::-1], abs=0.051)
    for name in ("DWI directions", "DWI distortion correction"):
        heading, cells = column(browser, name)
        for _ in range(2):
            browser.click(heading)
            assert browser.texts(cells)[-1] == "n/a"


def test_filtering_leads_to_a_subjects_page_and_back(browser, study):
    browser.open(study / "report.html")
    browser.click("[data-filters=cohort]")
    browser.find("[data-filters=cohort]").send_keys("Excluded")
    assert browser.texts("#cohort td:first-child") == ["sub-01"]
    browser.click("#cohort tr:not([hidden]) a")
    browser.check()
    assert browser.texts("h1") == ["sub-01"]
    browser.click(".links a")
    assert browser.texts("h1") == ["clinic"]


def test_every_link_survives_zipping(browser, study, tmp_path):
    shutil.copytree(study / "report", tmp_path / "sent" / "report")
    shutil.copy(study / "report.html", tmp_path / "sent")
    archive = shutil.make_archive(tmp_path / "sent", "zip", tmp_path / "sent")
    shutil.unpack_archive(archive, received := tmp_path / "received")
    for page in ("report.html", "report/people/sub-00.html", "report/people/sub-29.html"):
        browser.open(received / page)
        links = browser.script("return [...document.links].map(link => link.href)")
        assert links
        for link in map(urlsplit, links):
            target = received / unquote(link.path)
            assert target.is_relative_to(received)
            assert target.stat().st_size
            assert not link.fragment or f'id="{link.fragment}"' in target.read_text()


def test_users_text_stays_text(browser, study):
    browser.open(study / "report.html")
    assert set(browser.texts(column(browser, "diagnosis")[1])) == {"<b>=1+1", "=1+1"}
    assert set(browser.texts("h2 small")) == {"<b>=1+1 against =1+1"}
    assert not [text for text in browser.texts("b, u, i") if "=1+1" in text or "bold.nii" in text]
    assert "&lt;b&gt;=1+1" in (study / "report/figures/a_vs_b_confusion.svg").read_text()
    table = pd.read_csv(study / "report/tables/a_vs_b_comparison.tsv", sep="\t")
    assert [*table["positive"].unique(), *table["negative"].unique()] == ["<b>=1+1", "'=1+1"]
    latex = (study / "report/tables/a_vs_b_comparison.tex").read_text()
    assert r"\textless{}b\textgreater{}=1+1 against =1+1" in latex


def test_tables_hold_the_metrics_and_mark_approximations(browser, study):
    browser.open(study / "report.html")
    names = browser.texts("#comparison-1 td:first-child")
    assert names == ["CDHGC", "Logistic regression", "BrainNN †"]
    assert browser.texts("#ablation-1 td:first-child") == ["CDHGC", "CDHGC with TCS only"]
    metrics = read_table(study / "tasks/a_vs_b/metrics.tsv").set_index(["model", "metric"])
    exported = read_table(study / "report/tables/a_vs_b_comparison.tsv").set_index("model")
    for position, metric in enumerate(["acc", "sen", "spe", "bacc", "auc"], 2):
        mean, low, high = metrics.loc[("linear", metric), ["mean", "ci_low", "ci_high"]]
        shown = browser.texts(f"#comparison-1 td:nth-child({position})")[1]
        assert shown == f"{mean:.2f} {low:.2f}\N{EN DASH}{high:.2f}"
        assert exported.loc["linear", [metric, f"{metric}_ci_low"]].tolist() == [mean, low]


def test_simulated_results_are_marked_everywhere(study):
    pages = [study / "report.html", *study.glob("report/people/*.html")]
    assert len(pages) == 31
    assert all(">Simulated data<" in page.read_text() for page in pages)
    figures = list(study.glob("report/figures/*.svg"))
    assert {"a_vs_b_regions_cdhgc", "a_vs_b_hyperedges_cdhgc"} < {path.stem for path in figures}
    assert all("SIMULATED" in path.read_text() for path in figures)
    assert all(path.with_suffix(".pdf").read_bytes().startswith(b"%PDF") for path in figures)
    for path in study.glob("report/tables/*.tsv"):
        assert read_table(path)["simulated"].all()
        assert "Simulated data" in path.with_suffix(".tex").read_text()
    assert "simulated" in (study / "report/methods.txt").read_text()


def test_warnings_come_before_the_scores_and_nothing_stale_is_left(browser, copied):
    warnings = "level\tmessage\nwarning\tSite alone explains the label.\n"
    (copied / "tasks/a_vs_b/warnings.tsv").write_text(warnings)
    for name in ("regions", "hyperedges", "history"):
        (copied / f"tasks/a_vs_b/{name}.tsv").write_text("")
    rows = (copied / "cohort.tsv").read_text().splitlines(keepends=True)
    (copied / "cohort.tsv").write_text("".join(rows[:-1]))
    write_report(copied)
    browser.open(copied / "report.html")
    assert browser.texts(".callout.bad li, .headline")[0] == "Site alone explains the label."
    assert browser.texts(".headline")[2] == "1 warning"
    left = [path.name for path in (copied / "report").rglob("*")]
    assert not [name for name in left if re.search("sub-29|_regions_|hyperedges|training", name)]


def test_a_study_without_labels_shows_its_mean_connectomes(browser, untrained):
    write_report(root := untrained())
    browser.open(root / "report.html")
    assert browser.texts(".headline") == ["In part", "No model was tested"]
    assert browser.texts(".simulated") == []
    figure = (root / "report/figures/matrices.svg").read_text()
    assert "Mean FC (n = 2)" in figure
    assert "SIMULATED" not in figure


def test_a_study_in_which_every_scan_failed_says_no(browser, untrained):
    root = untrained(1)
    for stage in ("fc", "sc"):
        with record_stage(root, "sub-00", stage, atlas="Sim", settings={}):
            raise UnusableScanError("the file is empty")
    write_table(root / "cohort.tsv", build_cohort_table(root, [Entry("sub-00")]))
    draw_session(root, "sub-00", simulated=False)
    write_report(root)
    browser.open(root / "report.html")
    assert browser.texts(".headline")[0] == "No"
    assert browser.texts("#exclusions td") == ["sub-00", "FC, SC", "the file is empty"]
    browser.open(root / "report/people/sub-00.html")
    assert browser.texts("figure h3") == ["T1w"]


def test_a_task_that_was_too_small_says_so(browser, untrained):
    write_report(root := untrained(4, labelled=True))
    browser.open(root / "report.html")
    assert browser.texts(".callout.bad strong") == ["<b>=1+1 against =1+1 was not tested"]
    assert "at least" in browser.texts(".callout.bad li")[0]
