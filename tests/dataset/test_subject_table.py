from cdhgc.dataset.derivatives import get_status_path
from cdhgc.dataset.files import write_json
from cdhgc.dataset.subject_table import Entry, build_cohort_table


def test_an_unusable_t1w_is_named_although_the_other_scans_go_on(tmp_path):
    write_json(
        get_status_path(tmp_path, "sub-01", "anat"), {"status": "excluded", "reason": "Noise."}
    )
    write_json(
        get_status_path(tmp_path, "sub-01", "fc"), {"status": "included", "measures": {"x": 2}}
    )
    (row,) = build_cohort_table(tmp_path, [Entry("sub-01")]).to_dict("records")
    assert (row["fc_status"], row["sc_status"], row["x"]) == ("included", "pending", 2)
    assert row["reason"] == "T1w: Noise"
