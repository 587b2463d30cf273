"""What `cdhgc run` makes of its arguments and a config file together, and how jobs start."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from cdhgc import BUNDLE, PACKAGE
from cdhgc.planning.launch import build_config, build_invocation
from tests.studies import write


@pytest.fixture
def launched(tmp_path, monkeypatch):
    """Gives the config that the Snakefile would arrive at, in another working directory."""

    def launch(source, **settings):
        monkeypatch.chdir(tmp_path)
        _, environment = build_invocation(source, Path("out"), [], {})
        monkeypatch.setenv("CDHGC_LAUNCH", environment["CDHGC_LAUNCH"])
        monkeypatch.chdir(tmp_path / "other")
        return build_config(settings)

    write(tmp_path, dict.fromkeys(["sites/A/t.tsv", "sites/B/t.tsv", "other/t.tsv"], ""))
    return launch


def test_the_arguments_outrank_the_config_whose_paths_start_at_the_command(launched, tmp_path):
    config = launched("sites/A", bids=["sites/A", "sites/B"], matrices="x.tsv", labels="dx.tsv")
    assert (config.bids, config.matrices) == ((str(tmp_path / "sites/A"),), None)
    assert (config.output, config.labels) == (str(tmp_path / "out"), str(tmp_path / "dx.tsv"))
    assert launched("demo", matrices="other/t.tsv").is_demo


def test_a_directory_of_sites_takes_its_roots_or_tables_from_the_config(launched, tmp_path):
    roots = ["sites/A", "sites/B"]
    assert launched("sites", bids=roots).bids == tuple(str(tmp_path / root) for root in roots)
    assert len(launched("sites", matrices=[f"{root}/t.tsv" for root in roots]).matrices) == 2


def test_a_job_sees_nothing_that_is_installed_beside_the_launchers_package(tmp_path):
    shutil.copytree(PACKAGE, tmp_path / "site" / "cdhgc")
    write(tmp_path, {"site/pandas.py": "raise SystemExit('leaked')"})
    atlas = str(BUNDLE / "atlases" / "aal90")
    parameters = {"module": "cdhgc.jobs.regions", "job": {"root": ".", "atlas": atlas}}
    parameters |= {"fingerprint": "", "outputs": [], "record": "record.json"}
    script = BUNDLE / "workflow" / "scripts" / "run_job.py"
    command = [sys.executable, "-P", script, tmp_path / "site" / "cdhgc", tmp_path, "1"]
    subprocess.run(command, input=json.dumps(parameters), text=True, check=True)
    assert "Precentral_L" in (tmp_path / "regions.tsv").read_text()
