import pandas as pd
import pytest

from cdhgc.dataset.atlas import load_atlas
from cdhgc.predict import input_subjects
from cdhgc.study.cohort import Cohort


@pytest.mark.parametrize(("gap", "paired"), [(30, 0), (180, 1), (None, 1)])
def test_scans_are_paired_across_sessions_by_the_models_own_gap(monkeypatch, tmp_path, gap, paired):
    sessions = {"participant_id": "sub-01", "session_id": ["ses-1", "ses-2"], "day": [0, 90]}
    statuses = {"fc_status": ["included", "missing"], "sc_status": ["missing", "included"]}
    pd.DataFrame(sessions | statuses | {"reason": "n/a"}).to_csv(
        tmp_path / "cohort.tsv", sep="\t", index=False
    )
    for session, directory, stage in (("ses-1", "func", "fc"), ("ses-2", "dwi", "sc")):
        status = (
            tmp_path / "sub-01" / session / directory / f"sub-01_{session}_desc-{stage}_status.json"
        )
        status.parent.mkdir(parents=True)
        status.write_text('{"status": "included"}')
    monkeypatch.setattr(input_subjects, "build_connectomes", lambda *_: None)
    monkeypatch.setattr(
        "cdhgc.jobs.assemble._load_samples",
        lambda root, samples, _: Cohort(pd.DataFrame(samples), regions),
    )
    (tmp_path / "config.json").write_text('{"simulated": false}')
    regions, settings = load_atlas("aal90").regions, {"max_gap_days": gap}
    new = input_subjects.read_scan_subjects(tmp_path, tmp_path, settings, ("fc", "sc"), regions, ())
    assert len(new.subjects) == paired
