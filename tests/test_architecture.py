"""Imports run one way, in the order that docs/architecture.md gives."""

from graphlib import TopologicalSorter

from cdhgc import PACKAGE
from cdhgc.planning.digests import find_import_closure, list_module_imports

LAYERS = (
    *("errors", "options", "faults", "startup", "dataset", "imaging", "models", "study"),
    *("simulate", "report", "jobs", "config", "planning", "predict", "api", "cli"),
)
MODULES = {
    ".".join(path.relative_to(PACKAGE.parent).with_suffix("").parts).removesuffix(".__init__")
    for path in PACKAGE.rglob("*.py")
} - {"cdhgc"}


def layer(module):
    return module.split(".")[1]


def test_no_module_imports_from_a_later_layer():
    for module in MODULES:
        for imported in MODULES.intersection(list_module_imports(module)):
            assert LAYERS.index(layer(imported)) <= LAYERS.index(layer(module)), (module, imported)


def test_no_imports_form_a_cycle():
    graph = {
        module: MODULES.intersection(list_module_imports(module)) - {module} for module in MODULES
    }
    assert set(TopologicalSorter(graph).static_order()) == MODULES


def test_models_know_no_files():
    reached = find_import_closure(module for module in MODULES if layer(module) == "models")
    assert {layer(module) for module in reached} == {"models"}
