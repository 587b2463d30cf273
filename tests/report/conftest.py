"""A small study that went through the real jobs, and a browser to read its pages with."""

import json
import os
import shutil
from dataclasses import asdict, replace

import numpy as np
import pandas as pd
import pytest

from cdhgc.config import Config
from cdhgc.dataset.derivatives import record_stage
from cdhgc.dataset.files import write_matrix, write_table
from cdhgc.dataset.subject_table import Entry
from cdhgc.errors import UnusableScanError
from cdhgc.imaging.volume import Volume
from cdhgc.jobs import assemble, cohort, evaluate, explain, final, page, report, train
from cdhgc.simulate.matrices import simulate_cohort
from cdhgc.study.model_settings import ModelSettings, resolve_settings
from cdhgc.study.settings import EvaluationSettings

# Users' text that a browser, a spreadsheet, LaTeX or matplotlib would take for code.
POSITIVE, NEGATIVE = "<b>=1+1", "=1+1"
REGION = '</script><i>$x_1$ & "50%"'
TASK = {"column": "diagnosis", "positive": [POSITIVE], "negative": [NEGATIVE]}
CONFIG = Config(
    bids=("/data/clinic",),
    atlas="aal90",
    models=("linear", "cdhgc", "cdhgc-tcs-only", "brainnn"),
    training=ModelSettings(epochs=2, width=8),
    evaluation=EvaluationSettings(folds=3),
)
LIBRARIES = ("dipy", "nilearn", "scikit-image", "simpleitk")


def _head(affine=None, shape=(30, 36, 28)):
    """An ellipsoid that is twice as bright on the subject's left, and its left and right labels."""
    grid = Volume(np.zeros(shape, bool), np.diag([5.0, 5, 5, 1]) if affine is None else affine)
    points = grid.points()
    offsets = (points - points.mean(axis=0)).reshape(*shape, 3)
    inside, left = np.linalg.norm(offsets / [55, 70, 50], axis=3) < 1, offsets[..., 0] < 0
    labels = (inside * (2 - left)).astype(np.int16)
    return grid.like((inside * (1 + left)).astype(np.float32)), grid.like(labels)


def _write_images(recorder, stage, names):
    rng, (brain, labels) = np.random.default_rng(0), _head()
    colours = brain.like((brain.data[..., None] * [100, 30, 0]).astype(np.uint8))
    motion = pd.DataFrame(
        {f"{kind}_{axis}": rng.normal(0, 0.003, 40) for kind in ("trans", "rot") for axis in "xyz"}
    ).assign(run=[1] * 20 + [2] * 20, framewise_displacement=0.1, censored=[0, 1] + [0] * 38)
    coverage = pd.DataFrame({"Node": names, "coverage": [0.2] + [1.0] * (len(names) - 1)})
    signals = pd.DataFrame(rng.normal(size=(40, len(names))), columns=names)
    signals.iloc[1] = signals.iloc[:, 0] = np.nan
    products = {
        "anat": {"t1w": brain, "tissues": labels.like(labels.data + 1), "labels": labels},
        "fc": {"boldref": brain, "bold_labels": labels, "motion": motion}
        | {"timeseries": signals, "fc_coverage": coverage},
        "sc": {"dwiref": brain, "dwi_labels": labels, "colour_fa": colours}
        | {"tract_density": colours, "sc_coverage": coverage},
        "topology": {},
    }
    for product, content in products[stage].items():
        with recorder.open_product(product) as path:
            content.save(path) if isinstance(content, Volume) else write_table(path, content)


def _measures(stage, row):
    route = {"registration": "T1w", "distortion": "pepolar" if row < 5 else "none", "runs": 1}
    bold = {"mean_fd": [9, 10, 0.5][row % 3] + row / 100, "tr": 2.0, "slice_timing": "corrected"}
    dwi = {"directions": 30, "b_value": 1000, "voxel_size": 2.0}
    scan, found = {
        "anat": ("t1w", {"match": 0.6}),
        "fc": ("bold", route | bold),
        "sc": ("dwi", route | dwi),
        "topology": ("", {}),
    }[stage]
    return {f"{scan}_{name}": value for name, value in found.items()}


def _write_connectomes(root, subject_count, config=CONFIG, tasks=None, simulated=True):
    """sub-00 has every image. sub-01's BOLD is excluded, and sub-02 has no DWI."""
    truth = simulate_cohort(subject_count, 16, "both", effect=2, sites=2)
    truth.regions.loc[0, "name"] = REGION
    names, entries = truth.regions["name"].tolist(), []
    write_table(root / "regions.tsv", truth.regions)
    for row, subject in enumerate(truth.subjects.to_dict("records")):
        facts = {key: subject[key] for key in ("site", "age", "sex")}
        facts["diagnosis"] = POSITIVE if subject["label"] else NEGATIVE
        entries.append(Entry(stem := f"sub-{row:02d}", facts=facts))
        for stage in ("anat", "fc", "sc", "topology"):
            libraries = LIBRARIES if row == 0 else ()
            with record_stage(
                root, stem, stage, atlas="Sim", settings={}, libraries=libraries
            ) as output_directory:
                if row == 2 and stage in ("sc", "topology"):
                    output_directory.result.status, output_directory.result.reason = (
                        "missing",
                        "no DWI scan",
                    )
                    continue
                output_directory.result.measures = _measures(stage, row)
                if row == 0 or (row, stage) == (1, "fc"):
                    _write_images(output_directory, stage, names)
                if (row, stage) == (0, "sc"):
                    output_directory.result.notes.append(
                        "dwi.nii: repaired the b-vectors, which were <wrong>."
                    )
                if (row, stage) == (1, "fc"):
                    raise UnusableScanError("<u>bold.nii: the head moved by 9 mm.")
                if stage != "anat":
                    with output_directory.open_product(stage) as path:
                        write_matrix(path, truth.matrices[stage][row], names)
    settings = asdict(config) | {"tasks": tasks or {}, "simulated": simulated, "notes": []}
    settings["versions"] = {"cdhgc": "1.2.3", "snakemake": "9.0"}
    cohort.Job(root, tuple(entries), settings).run()
    page.Job(root, tuple(entry.stem for entry in entries), simulated).run()
    return entries


def _assemble(root, entries):
    sessions = tuple((entry, int(entry.facts["diagnosis"] == POSITIVE)) for entry in entries)
    protocol, about = CONFIG.evaluation.protocol, TASK | {"simulated": True, "preprocessing": None}
    assemble.Job(root, "a_vs_b", sessions, ("fc", "sc"), True, 180, protocol, about).run()


@pytest.fixture(scope="session")
def study(tmp_path_factory):
    """The output directory of 30 subjects and four models, reported. Tests must not change it."""
    root = tmp_path_factory.mktemp("études #1")
    _assemble(root, _write_connectomes(root, 30, tasks={"a_vs_b": TASK}))
    task, protocol = root / "tasks" / "a_vs_b", CONFIG.evaluation.protocol
    training = resolve_settings("a_vs_b", CONFIG.training)
    for model in CONFIG.models:
        train.Job(task, model, (1,), protocol, training, "cpu").run()
    final.Job(task, "linear", protocol, training, "cpu").run()
    evaluate.Job(task, CONFIG.models, CONFIG.evaluation).run()
    explain.Job(task, CONFIG.models, 1).run()
    report.Job(root).run()
    return root


@pytest.fixture
def copied(study, tmp_path):
    return shutil.copytree(study, tmp_path / "copy")


@pytest.fixture
def untrained(tmp_path):
    """Makes the output directory of a few subjects, too few to train on, before its report."""

    def make(subject_count=3, labelled=False, simulated=False, **changes):
        tasks = {"a_vs_b": TASK} if labelled else None
        entries = _write_connectomes(
            tmp_path, subject_count, replace(CONFIG, **changes), tasks, simulated
        )
        if labelled:
            _assemble(tmp_path, entries)
        return tmp_path

    return make


@pytest.fixture
def head():
    return _head


class Browser:
    """`open` fails on a console message, a broken image or a request that leaves the disk."""

    def __init__(self, driver):
        self.driver = driver

    def open(self, path):
        self.driver.get(path.as_uri())
        self.check()

    def check(self):
        assert self.driver.get_log("browser") == []
        events = (json.loads(x["message"])["message"] for x in self.driver.get_log("performance"))
        sent = [
            event["params"] for event in events if event["method"] == "Network.requestWillBeSent"
        ]
        asked = [each["request"]["url"] for each in sent if each["documentURL"].startswith("file:")]
        assert asked, "the network log is not recording"
        assert [url for url in asked if not url.startswith(("file:", "data:"))] == []
        assert self.script("return [...document.images].filter(i => !i.naturalWidth).length") == 0

    def script(self, code, *arguments):
        return self.driver.execute_script(code, *arguments)

    def find(self, selector):
        return self.driver.find_element("css selector", selector)

    def texts(self, selector):
        found = "[...document.querySelectorAll(arguments[0])].filter(e => !e.closest('[hidden]'))"
        return self.script(f"return {found}.map(e => e.textContent.trim())", selector)

    def click(self, selector):
        element = self.find(selector)
        self.script("arguments[0].scrollIntoView({block: 'center', inline: 'center'})", element)
        # What was just scrolled to is laid out in the next frames.
        wait = "requestAnimationFrame(() => requestAnimationFrame(arguments[0]))"
        self.driver.execute_async_script(wait)
        element.click()


@pytest.fixture(scope="session")
def browser():
    from selenium import webdriver

    program, driver_program = shutil.which("chromium"), shutil.which("chromedriver")
    if not (program and driver_program):
        missing = pytest.fail if os.environ.get("CI") == "true" else pytest.skip
        missing("chromium and chromedriver are not on PATH")
    options = webdriver.ChromeOptions()
    options.binary_location = program
    flags = "headless disable-gpu disable-quic no-first-run disable-background-networking"
    flags += " disable-component-update disable-sync disable-dev-shm-usage window-size=1280,900"
    flags += " no-sandbox" * (hasattr(os, "geteuid") and os.geteuid() == 0)
    for flag in flags.split():
        options.add_argument(f"--{flag}")
    options.set_capability("goog:loggingPrefs", {"browser": "ALL", "performance": "ALL"})
    with webdriver.Chrome(options, webdriver.ChromeService(driver_program)) as driver:
        yield Browser(driver)
