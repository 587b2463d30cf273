import numpy as np
import pandas as pd
import pytest

from cdhgc.dataset.files import read_table
from cdhgc.predict import predict
from cdhgc.report.diagnosis import write_pages
from cdhgc.simulate.matrices import simulate_cohort


@pytest.fixture(scope="module")
def diagnosed(study, tmp_path_factory):
    """Six new subjects, of whom sub-0 is noise."""
    directory = tmp_path_factory.mktemp("input")
    new = simulate_cohort(6, 16, "both", effect=2, sites=2, seed=1)
    new.fc[0] = np.corrcoef(np.random.default_rng(0).normal(size=(16, 20)))
    table = pd.DataFrame({"participant_id": [f"sub-{row}" for row in range(6)]})
    table["site"] = new.subjects["site"]
    for modality in ("fc", "sc"):
        table[modality] = table["participant_id"] + f"_{modality}.npy"
        for name, matrix in zip(table[modality], new.matrices[modality], strict=True):
            np.save(directory / name, matrix)
    table.to_csv(directory / "people.tsv", sep="\t", index=False)
    predict(study / "tasks/a_vs_b/models/linear", directory / "people.tsv", directory / "out")
    return directory / "out"


def test_the_list_leads_to_each_subjects_prediction_and_regions(browser, diagnosed):
    table = read_table(diagnosed / "predictions.tsv")
    browser.open(diagnosed / "predictions.html")
    classes = np.where(table["probability"][1:] >= 0.5, "<b>=1+1", "=1+1").tolist()
    assert len(set(classes)) == 2
    assert browser.texts("#predictions td:nth-child(2)") == ["none", *classes]
    counts = [classes.count("<b>=1+1"), classes.count("=1+1"), 1]
    assert browser.texts(".stages .headline") == list(map(str, counts))
    browser.click("#predictions tr:nth-child(2) a")
    browser.check()
    assert browser.texts("h1, .headline") == ["sub-1", classes[0]]
    assert f"{table['probability'][1]:.2f}" in browser.texts(".detail")[0]
    assert "not a medical device" in browser.texts(".lede")[0]
    assert browser.texts(".bar .simulated") == ["Simulated data"]
    evidence = read_table(diagnosed / "regions.tsv").query("participant_id == 'sub-1'")
    strongest = evidence.loc[evidence["evidence"].abs().idxmax()]
    side = "positive" if strongest["evidence"] > 0 else "negative"
    assert browser.find(".evidence div").get_attribute("class") == side
    assert browser.texts(".evidence > span")[2] == f"1{strongest['region']}"
    assert len(browser.texts(".brains svg:nth-child(2) circle")) == 10


def test_a_refused_subject_gets_the_reason_and_no_number(browser, diagnosed):
    browser.open(diagnosed / "report/diagnoses/sub-0.html")
    reason = read_table(diagnosed / "predictions.tsv")["reason"][0]
    assert browser.texts(".headline, .detail") == ["None given", reason]
    assert browser.texts(".gauge, .evidence") == []


def test_regions_without_coordinates_are_listed_without_a_brain(browser, diagnosed, tmp_path):
    for name in ("model.json", "predictions.tsv"):
        (tmp_path / name).write_bytes((diagnosed / name).read_bytes())
    regions = read_table(diagnosed / "regions.tsv").drop(columns=["x", "y", "z"])
    regions.to_csv(tmp_path / "regions.tsv", sep="\t", index=False, na_rep="n/a")
    write_pages(tmp_path)
    browser.open(tmp_path / "report/diagnoses/sub-1.html")
    assert browser.texts(".brains") == []
    assert len(browser.texts(".evidence div")) == 10
