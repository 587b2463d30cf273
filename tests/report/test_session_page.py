from selenium.webdriver import ActionChains, Keys

from cdhgc.dataset.files import read_table
from cdhgc.imaging.qc import MEASURES
from cdhgc.report import measures


def test_shows_every_image_and_repair(browser, study):
    browser.open(study / "report/people/sub-00.html")
    assert browser.texts("figure h3") == [
        *("T1w", "BOLD reference", "Motion and cleaned signals", "Coverage"),
        *("b = 0 reference", "Colour FA", "Tracts", "Coverage", "Functional", "Structural"),
    ]
    assert browser.texts(".callout li") == ["dwi.nii: repaired the b-vectors, which were <wrong>."]
    assert len(browser.texts(".trace polyline")) == 7
    first = read_table(study / "regions.tsv")["name"][0]
    assert browser.texts(".coverage + figcaption")[0].endswith(first)
    held_out = read_table(study / "tasks/a_vs_b/predictions.tsv").set_index(
        ["model", "participant_id"]
    )
    assert f"{held_out['probability']['cdhgc', 'sub-00']:.2f}" in browser.texts(".caption")[0]


def test_a_measure_past_its_limit_is_marked(browser, study):
    browser.open(study / "report/people/sub-00.html")
    assert browser.texts("dd.excluded") == ["9"]
    assert browser.texts("dd.excluded + dd")[0].startswith("limit ≤ 0.5 · cohort median 9.")
    browser.open(study / "report.html")
    assert browser.texts("#cohort tbody tr:first-child .excluded") == ["9.0"]


def test_every_measure_that_can_exclude_a_scan_has_a_title():
    assert all(measures.split_column(f"bold_{name}")[0] == "BOLD" for name in MEASURES)


def test_layers_toggle_and_edges_are_named(browser, study):
    browser.open(study / "report/people/sub-00.html")
    layer = browser.find("#t1w_regions-image")
    assert layer.is_displayed()
    browser.click("[data-shows=t1w_regions-image]")
    assert not layer.is_displayed()
    browser.click("#fc-image")
    reach = round(0.48 * (matrix := browser.find("#fc-image")).size["width"])
    ActionChains(browser.driver, 0).move_to_element_with_offset(matrix, reach, -reach).perform()
    names = read_table(study / "regions.tsv")["name"].tolist()
    assert browser.texts("output")[0] == f"{names[0]} \N{EN DASH} {names[-1]}"


def test_an_excluded_scan_shows_why_and_its_images_but_no_matrix(browser, study):
    browser.open(study / "report/people/sub-01.html")
    assert browser.texts("#fc-status p") == ["excluded", "<u>bold.nii: the head moved by 9 mm."]
    titles = browser.texts("figure h3")
    assert {"BOLD reference", "Motion and cleaned signals", "Structural"} <= set(titles)
    assert "Functional" not in titles
    browser.find("body").send_keys(Keys.ARROW_RIGHT)
    browser.check()
    assert browser.texts("#sc-status p") == ["missing", "no DWI scan"]
