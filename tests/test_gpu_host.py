"""Training code must run on GPU hosts, which have Python 3.12 and no imaging libraries.

These checks are static. `make test-gpu-host` runs the training tests in such an environment.
"""

import ast
import re
import sys
import tomllib

import pytest

from cdhgc import BUNDLE
from cdhgc.planning.digests import find_import_closure

ENTRY_POINTS = [
    *(BUNDLE / "cdhgc").glob("models/**/*.py"),
    *(BUNDLE / "cdhgc").glob("study/**/*.py"),
    *(BUNDLE / "tests" / "training").glob("*.py"),
    *(BUNDLE / "benchmarks" / name for name in ("training.py", "plain_cdhgc.py")),
]


def list_imports(nodes):
    for node in nodes:
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            yield from (f"{node.module}.{alias.name}" for alias in node.names)


@pytest.fixture(scope="module")
def source_files():
    trees = (ast.parse(path.read_bytes()) for path in ENTRY_POINTS)
    modules = find_import_closure(name for tree in trees for name in list_imports(ast.walk(tree)))
    stems = (BUNDLE.joinpath(*module.split(".")) for module in {"cdhgc", *modules})
    files = (stem / "__init__.py" if stem.is_dir() else stem.with_suffix(".py") for stem in stems)
    return {*ENTRY_POINTS, *files}


def test_ruff_targets_python_312_for_every_imported_file(source_files):
    ruff = tomllib.loads((BUNDLE / "pyproject.toml").read_text())["tool"]["ruff"]
    covered = set()
    for pattern, target in ruff["per-file-target-version"].items():
        assert target == "py312"
        prefix, choices, suffix = re.fullmatch(r"([^{]*)(?:\{(.*)\})?(.*)", pattern).groups("")
        for choice in choices.split(","):
            covered.update(BUNDLE.glob(prefix + choice + suffix))
    assert not source_files - covered


def test_module_level_imports_exist_on_gpu_host(source_files):
    requirements = (BUNDLE / "tests" / "training" / "requirements.txt").read_text()
    installed = set(re.findall(r"^\w+", requirements.replace("scikit-learn", "sklearn"), re.M))
    installed |= {"cdhgc", "plain_cdhgc", *sys.stdlib_module_names}
    installed -= {"annotationlib", "compression"}  # Added to the standard library after 3.12.
    for path in source_files:
        tree = ast.parse(path.read_bytes(), feature_version=(3, 12))
        assert {name.partition(".")[0] for name in list_imports(tree.body)} <= installed, path
