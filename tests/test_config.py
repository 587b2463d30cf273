import re

import jsonschema
import pytest
import yaml

from cdhgc import BUNDLE
from cdhgc.config import load_config
from cdhgc.errors import InputError
from cdhgc.planning.reference import generate_files
from cdhgc.study.registry import MODELS


def read_yaml(name):
    return yaml.safe_load((BUNDLE / name).read_text())


def test_the_shipped_config_only_spells_out_the_defaults():
    assert load_config(read_yaml("config/config.yaml")) == load_config({})


def test_the_schema_and_the_key_reference_are_up_to_date():
    stale = [path.name for path, text in generate_files().items() if path.read_text() != text]
    assert not stale, "run `make docs`"


def test_the_schema_is_closed_and_accepts_single_values():
    schema = read_yaml("workflow/schemas/config.schema.yaml")
    tasks = {"tasks": {"t": {"positive": 1, "negative": ["NC", "CN"]}}, "models": "all"}
    jsonschema.validate(read_yaml("config/config.yaml") | tasks, schema)
    with pytest.raises(jsonschema.ValidationError):
        jsonschema.validate({"bold": {"drop_volume": 5}}, schema)


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"atlass": "aal90"}, "Did you mean atlas?"),
        ({"bold": {"drop_volume": 5}}, "Did you mean bold.drop_volumes?"),
        ({"epochs": 5}, "Did you mean training.epochs?"),
        ({"tasks": {"t": {"positiv": 1, "negative": 2}}}, "Did you mean tasks.t.positive?"),
        ({"tasks": {"t": {"negative": 2}}}, "tasks.t.positive: Field required"),
        ({"tasks": {"../t": {"positive": 1, "negative": 2}}}, "names a directory"),
        ({"models": ["liner"]}, "Did you mean linear?"),
        ({"filters": {"dwi": {"aqc": "a"}}}, "Did you mean acq?"),
        ({"bold": {"drop_volumes": -1}}, "bold.drop_volumes: Input should be greater"),
        ({"bold": {"high_pass": 0.2}}, "below bold.low_pass"),
        ({"overrule": {"sub-01": "keep"}}, "'include' or 'exclude'"),
        ({"evaluation": 5}, "evaluation: "),
    ],
)
def test_a_mistake_is_named_with_its_fix(given, message):
    with pytest.raises(InputError, match=re.escape(message)):
        load_config(given)


def test_several_mistakes_are_listed_together():
    with pytest.raises(InputError, match=r"(?s)outptu.*evaluation\.folds"):
        load_config({"outptu": "x", "evaluation": {"folds": 1}})


def test_values_from_the_command_line_and_relative_paths(tmp_path):
    given = {"bids": 2024, "models": "all", "evaluation": {"folds": "3"}, "matrices": "null"}
    config = load_config(given, tmp_path)
    assert (config.bids, config.output) == ((str(tmp_path / "2024"),), str(tmp_path / "results"))
    assert (config.models, config.evaluation.folds, config.matrices) == (tuple(MODELS), 3, None)


def test_null_from_the_command_line_is_no_entity():
    filters = load_config({"filters": {"dwi": {"acq": "null", "run": ["1", "null"]}}}).filters
    assert filters.dwi == {"acq": None, "run": ["1", None]}
