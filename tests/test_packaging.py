"""pyproject.toml has the version ranges, and constraints.txt the exact versions."""

import re
import tomllib
from importlib.metadata import version

import pytest
import yaml
from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet

from cdhgc import BUNDLE

PROJECT = tomllib.loads((BUNDLE / "pyproject.toml").read_text())["project"]
REQUIREMENTS = [Requirement(line) for line in PROJECT["dependencies"]]
LOCK_LINES = (BUNDLE / "constraints.txt").read_text().splitlines()
PYTHON_VERSION = (BUNDLE / ".python-version").read_text().strip()


def read_conda_dependencies(name):
    *conda_packages, pip_section = yaml.safe_load((BUNDLE / name).read_text())["dependencies"]
    return conda_packages, pip_section["pip"]


def parse_pins(lines):
    return dict(re.match(r"([\w-]+)==([\w.]+)( ;|$)", line).group(1, 2) for line in lines)


def test_lock_file_pins_each_requirement_within_its_range():
    pins = parse_pins(LOCK_LINES)
    development = map(Requirement, PROJECT["optional-dependencies"]["dev"])
    for requirement in [*REQUIREMENTS, *development]:
        assert pins[requirement.name] in requirement.specifier


def test_lower_bounds_exclude_untested_release_series():
    for requirement in REQUIREMENTS:
        (lower,) = (each.version for each in requirement.specifier if each.operator == ">=")
        assert lower.split(".")[0] == version(requirement.name).split(".")[0], requirement


@pytest.mark.parametrize("name", ["environment.yml", "workflow/envs/cdhgc.yaml"])
def test_conda_environment_uses_project_python_version(name):
    assert PYTHON_VERSION in SpecifierSet(PROJECT["requires-python"])
    assert f"python={PYTHON_VERSION}" in read_conda_dependencies(name)[0]


def test_launcher_environment_installs_from_lock_file():
    conda_packages, pip_arguments = read_conda_dependencies("environment.yml")
    assert "conda>=24.7.1" in conda_packages
    assert pip_arguments == ["--constraint constraints.txt", "--editable ."]


def test_job_environment_matches_lock_file():
    pins = parse_pins(read_conda_dependencies("workflow/envs/cdhgc.yaml")[1])
    assert pins.items() <= parse_pins(LOCK_LINES).items(), "run `make lock`"
    assert {each.name for each in REQUIREMENTS if "snakemake" not in each.name} <= pins.keys()


def test_license_file_names_each_requirement():
    names = re.findall(r"[\w-]+", (BUNDLE / "LICENSE").read_text().lower())
    assert {requirement.name for requirement in REQUIREMENTS} <= set(names)
