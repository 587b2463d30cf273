from pathlib import Path

import pytest
from hypothesis import settings

settings.register_profile("quick", derandomize=True, max_examples=25, deadline=None, database=None)
settings.load_profile("quick")

SHARED_DATA = Path(__file__).resolve().parents[2] / "shared" / "data"
# These start first, so that no worker is left with a long file after the others have finished.
LONGEST_TESTS = ("tests/test_end_to_end", "tests/imaging", "tests/whole_runs", "tests/planning")


def pytest_collection_modifyitems(items):
    items.sort(key=lambda item: [not item.nodeid.startswith(prefix) for prefix in LONGEST_TESTS])


def pytest_runtest_setup(item):
    if item.get_closest_marker("real") and not SHARED_DATA.is_dir():
        pytest.skip(f"no real data in {SHARED_DATA}")


@pytest.fixture(scope="session")
def shared_data():
    return SHARED_DATA
