import json
import re
from typing import get_args, get_type_hints

import pytest

from cdhgc import PACKAGE
from cdhgc.imaging.settings import BoldSettings, DwiSettings
from cdhgc.report.methods import describe_methods
from cdhgc.report.results import Study
from cdhgc.study.registry import MODELS

TEMPLATES = PACKAGE / "report" / "templates"


@pytest.fixture
def written(study):
    loaded = Study.load(study)

    def write(**sections):
        for name, changes in sections.items():
            loaded.config[name] = (
                loaded.config[name] | changes if type(changes) is dict else changes
            )
        text = describe_methods(loaded).as_text()
        assert not re.search(r" [,.;]( |$)|[,.]{2}|None\b(?! was)|\bnan\b", text, re.MULTILINE)
        return text

    return write


def test_tells_the_routes_that_the_scans_took(written):
    text = written()
    assert "reverse phase-encoded images (after Ruthotto et al. 2012) in 4 of 29 scans." in text
    assert "distortion was not corrected in 25 of 29 scans." in text
    assert "Slice timing was corrected." in text
    assert "repaired in 1 scan." in text
    assert "1 of 30 were excluded" in text
    assert "3-fold cross-validation, stratified by class (seed 0)" in text
    assert re.search(r"Each confound \([^)]*age[^)]* and site\) was tested", text)
    assert "BrainNN (Zhu et al. 2022; an approximation)" in text
    assert not re.search("field map|ComBat|Johnson|fMRIPrep|tangent|shuffle", text)


@pytest.mark.parametrize(
    ("changes", "present", "absent"),
    [
        ({"bold": {"confounds": "acompcor"}}, "Behzadi Y et al. (2007)", "Friston"),
        ({"bold": {"censor_fd": 0.3, "low_pass": 0.08}}, "over 0.3 mm", "to 0.1 Hz"),
        ({"bold": {"drop_volumes": 0}}, "were used.", "without their first"),
        ({"dwi": {"denoise": False, "min_fa": 0.15}}, "below 0.15", "Veraart"),
        ({"dwi": {"tracking": "csd-probabilistic"}}, "Tournier JD", "main direction"),
        ({"topology": {"density": 0.2}}, "strongest 20% of region pairs.", "above zero"),
        ({"training": {"search": True}}, "12 grid points", "k3 = "),
        ({"evaluation": {"harmonise": True, "split": "site"}}, "Johnson WE", "stratified"),
        ({"evaluation": {"repeats": 3, "regress": ["age", "sex"]}}, "of age and sex", "ComBat"),
        ({"filters": {"bold": {"task": ["a", "b"]}}}, 'task "a" or "b" (TR', '"rest"'),
        ({"atlas": "/atlases/mine"}, "custom atlas", "AAL"),
        ({"matrices": ["/data/table.tsv"]}, "were imported", "BOLD"),
    ],
)
def test_follows_the_settings(written, changes, present, absent):
    text = written(**changes)
    assert present in text
    assert absent not in text


@pytest.mark.parametrize(
    ("section", "settings", "key"),
    [("bold", BoldSettings, "confounds"), ("dwi", DwiSettings, "tracking")],
)
def test_each_choice_reads_differently(written, section, settings, key):
    choices = get_args(get_type_hints(settings)[key])
    assert len({written(**{section: {key: choice}}) for choice in choices}) == len(choices)


@pytest.mark.parametrize("section", ["anat", "bold", "dwi"])
def test_states_every_limit_of_quality_control(written, study, section):
    settings = json.loads((study / "config.json").read_bytes())[section]
    for key in (key for key in settings if key.startswith(("min_", "max_"))):
        assert written(**{section: {key: 0.11}}) != written(**{section: {key: 0.22}}), key


def test_citations_and_references_match_and_name_real_models():
    source = "".join(path.read_text() for path in TEMPLATES.glob("methods/*.txt"))
    cited = set(re.findall(r'"([A-Z][^"]* \d{4}|the CDHGC paper)"', source))
    assert cited == set(json.loads((TEMPLATES / "references.json").read_bytes()))
    papers = re.findall(r'"([\w-]+)":', re.search(r"set papers = {(.*?)}", source, re.DOTALL)[1])
    assert papers and set(papers) <= set(MODELS)
