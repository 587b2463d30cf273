"""After the study changes, the output equals that of a first run on the changed study."""

import shutil
from dataclasses import replace
from pathlib import Path

import pytest

from tests.studies import write
from tests.whole_runs.runner import differing

TASK = {"positive": "AD", "negative": "NC"}


@pytest.fixture
def runner(matrices, tmp_path):
    shutil.copytree(matrices.source.parent, tmp_path / "data")
    return replace(matrices, source=tmp_path / "data" / matrices.source.name, directory=tmp_path)


def test_nothing_is_left_of_subjects_who_were_removed_relabelled_or_excluded(runner):
    runner.run(tasks={"retired": TASK, "kept": TASK}, models=["linear", "tangent"])
    rows = runner.source.read_text().splitlines(keepends=True)
    runner.source.write_text("".join([rows[0], rows[1].replace("AD", "NC"), *rows[2:-1]]))
    changed = {"tasks": {"kept": TASK}, "overrule": {"sub-02": "exclude"}}
    write(runner.output_directory, {"notes.txt": "mine", "tasks/notes.txt": "mine"})
    assert "Removed" in runner.run(**changed)

    first_run = replace(runner, directory=runner.directory / "first")
    first_run.run(**changed)
    # The removed subject's own matrices stay: their scans may be gone.
    extra = differing(runner.results(), first_run.results())
    assert [name for name in extra if Path(name).parts[0] != "sub-10"] == [
        "notes.txt",
        "tasks/notes.txt",
    ]
