import re
from html import unescape

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.metrics import confusion_matrix, roc_auc_score

from cdhgc.dataset.atlas import load_atlas
from cdhgc.report import brain
from cdhgc.report.figures import explanation, matrices, performance
from cdhgc.report.figures.gallery import Gallery
from cdhgc.report.results import Study


def predictions(seed):
    rng = np.random.default_rng(seed)
    label = np.tile([0, 0, 1], 20)
    return pd.DataFrame(
        {
            "participant_id": np.tile(np.arange(30), 2),
            "repeat": np.repeat([1, 2], 30),
            "fold": np.arange(60) // 15,
            "label": label,
            "probability": (0.7 * rng.random(60) + 0.3 * label).round(1),
        }
    ).assign(log_odds=lambda table: table["probability"] - 0.5)


@given(st.integers(0, 1000))
def test_the_roc_encloses_the_mean_auc_of_the_folds(seed):
    table = predictions(seed)
    aucs = [roc_auc_score(fold["label"], fold["probability"]) for _, fold in table.groupby("fold")]
    across, up = performance.compute_mean_roc(table)
    assert np.trapezoid(up, across) == pytest.approx(np.mean(aucs), abs=0.003)


def test_confusion_counts_each_subject_once():
    table = predictions(0)
    expected = confusion_matrix(table["label"], table["probability"] >= 0.5, labels=[1, 0]) / 2
    assert performance.count_confusion(table) == pytest.approx(expected)
    revisited = pd.concat([table, table[table["participant_id"] < 7]])
    assert performance.count_confusion(revisited) == pytest.approx(expected)


@pytest.mark.parametrize("plot", [performance.plot_roc, performance.plot_training])
def test_models_beyond_the_colours_share_one_legend_entry(study, monkeypatch, plot):
    monkeypatch.setattr(performance, "_COLOURS", ("red",))
    legend = plot(Study.load(study).tasks[0]).axes[0].get_legend()
    assert [entry.get_text() for entry in legend.get_texts()] == ["CDHGC", "Other models"]


def test_a_mean_skips_those_who_lack_the_edge():
    stack = np.array([[1, np.nan, np.nan], [3, 5, np.nan]])
    assert matrices.compute_nan_mean(stack) == pytest.approx([2, 5, np.nan], nan_ok=True)


@pytest.mark.parametrize("view", [brain.LEFT, brain.TOP, brain.RIGHT], ids=lambda view: view.title)
def test_every_region_falls_on_the_drawn_brain(view):
    picture, (left, right, bottom, top) = brain.render_backdrop(view)
    across, up = view.project(brain.get_coordinates(load_atlas("aal116").regions)).T
    columns = (across - left) / (right - left) * picture.width
    rows = (top - up) / (top - bottom) * picture.height
    assert (np.asarray(picture)[rows.astype(int), columns.astype(int)] < 252).all()
    assert picture.getpixel((0, 0)) == 255


def test_views_show_their_own_hemisphere_with_left_on_the_left():
    regions = load_atlas("aal90").regions
    points, is_left = brain.get_coordinates(regions), regions["name"].str.endswith("_L").to_numpy()
    assert (brain.LEFT.is_visible(points) == is_left).all()
    assert (brain.RIGHT.is_visible(points) == ~is_left).all()
    assert ((brain.TOP.lay_out(points, 15)[:, 0] < 0) == is_left).all()
    assert brain.get_coordinates(regions.assign(x=regions["x"] + 90)) is None


def test_layout_separates_only_overlapping_marks():
    positions = brain.LEFT.lay_out(np.array([[-9.0, 0, 0], [-50, 0, 0], [-9, 60, 30]]), 10, fixed=1)
    assert np.linalg.norm(positions[0] - positions[1]) == pytest.approx(10, abs=0.1)
    assert positions[[0, 2]] == pytest.approx(np.array([[0, 0], [-60, 30]]), abs=0.01)


def test_a_hyperedge_without_steady_members_is_still_drawn(study, tmp_path):
    task = Study.load(study).tasks[0]
    task._tables["members"] = task.table("members")[:0]
    Gallery(tmp_path, simulated=True).draw("edges", explanation.plot_top_hyperedges, task, "cdhgc")
    centre = task.row("hyperedges", model="cdhgc")["centre"]
    assert centre in unescape((tmp_path / "edges.svg").read_text())


@pytest.mark.parametrize("located", [True, False])
def test_explanations_name_the_top_issues_with_or_without_coordinates(study, tmp_path, located):
    task, directory = Study.load(study).tasks[0], study / "report" / "figures"
    if not located:
        del task.cohort.regions["x"]
        gallery = Gallery(directory := tmp_path, simulated=True)
        gallery.draw("a_vs_b_regions_cdhgc", explanation.plot_top_regions, task, "cdhgc")
        gallery.draw("a_vs_b_hyperedges_cdhgc", explanation.plot_top_hyperedges, task, "cdhgc")
    regions, edges = (
        (directory / f"a_vs_b_{x}_cdhgc.svg").read_text() for x in ("regions", "hyperedges")
    )
    assert ("<image" in regions) == ("<image" in edges) == located
    written = list(map(unescape, re.findall(">([^<]+)</text>", regions)))
    ranked = task.table("regions", model="cdhgc")["region"].tolist()
    assert [name for name in written if name in ranked] == ranked[:10]
    for member in task.table("members", model="cdhgc", rank=1)["member"][: explanation.MEMBERS]:
        assert f">{member}<" in unescape(edges)
