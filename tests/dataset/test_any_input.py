"""Whatever a file holds, its reader gives a result or an `InputError`: never a traceback."""

import io
import json
import re
from contextlib import suppress

import h5py
import nibabel as nib
import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import sparse
from scipy.io import savemat

from cdhgc import config
from cdhgc.dataset.atlas import load_atlas
from cdhgc.dataset.bids.gradients import read_gradients
from cdhgc.dataset.bids.images import read_header
from cdhgc.dataset.bids.scans import Scan
from cdhgc.dataset.bids.timing import get_echo_time, read_encoding, read_timing
from cdhgc.dataset.files import format_table, read_own_matrix, read_table, write_matrix, write_table
from cdhgc.dataset.matrices.imported import Source, import_cohort
from cdhgc.dataset.matrices.reader import read_matrix
from cdhgc.dataset.validation_issues import ValidationIssues
from cdhgc.errors import InputError, UnusableScanError
from cdhgc.planning.check import check_study
from cdhgc.planning.plan import Plan
from tests.studies import JSON, connectomes, matrix_cohort, scans, study_of, write

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning:cdhgc")
more = settings(max_examples=60)

ATLAS = load_atlas("aal90")
ODD = ["", "n/a", "-1", "0", "1.5", "1,5", "inf", "1e999", "9" * 30, "²", "é", '"', "\0", "../x"]


def tables(header, *values):
    """Text with this header, and rows of these values and odd ones."""
    cells = st.sampled_from([*values, *values, *ODD])
    row = st.lists(cells, min_size=len(header.split()), max_size=len(header.split()))
    return st.lists(row.map("\t".join), max_size=5).map(
        lambda rows: "\n".join([header.replace(" ", "\t"), *rows])
    )


def check_and_plan(source, **settings):
    """All that happens before the first job."""
    study = study_of(source, **settings)
    with suppress(InputError):
        check_study(study, with_labels=False)
        assert all(step.parameters_json for step in Plan(study, study.atlas))
    return study


@pytest.fixture(scope="module")
def bids(tmp_path_factory):
    files = scans("sub-01_ses-1") | scans("sub-01_ses-m6") | scans("sub-02")
    return write(tmp_path_factory.mktemp("bids"), files)


@more
@given(
    tables("participant_id diagnosis age site", "sub-01", "2", "AD", "NC", "89+"),
    tables("session_id diagnosis acq_time", "ses-1", "m06", "AD", "2020-02-30", "00010101"),
    st.none() | tables("subject session diagnosis", "01", "02", "bl", "m" + "9" * 400, "NC"),
)
def test_labels_and_sessions(bids, participants, sessions, labels):
    files = {"participants.tsv": participants, "sub-01/sub-01_sessions.tsv": sessions}
    write(bids, files | {"labels.csv": labels or ""})
    study = check_and_plan(bids, labels=labels and str(bids / "labels.csv"))
    assert len(study.index.entries) == 3


@more
@given(tables("participant_id session_id mean_fd fc", "a", "b", "ses-1", "fc1.npy", "x" * 300))
def test_tables_of_matrices(tmp_path_factory, text):
    table = matrix_cohort(tmp_path_factory.mktemp("table"), ["AD"])
    table.write_text(text)
    study = check_and_plan(table)
    assert all(
        entry.stem.replace("_", "").replace("-", "").isalnum() for entry in study.index.entries
    )


FIELDS = ["RepetitionTime", "SliceTiming", "SliceEncodingDirection", "PhaseEncodingDirection"]
FIELDS += ["PhaseEncodingAxis", "TotalReadoutTime", "EffectiveEchoSpacing", "ReconMatrixPE"]
FIELDS += ["EchoTime", "IntendedFor", "B0FieldSource", "B0FieldIdentifier"]
SIDECARS = st.dictionaries(st.sampled_from(FIELDS), st.sampled_from([2, "j-", "\ud800"]) | JSON)


@more
@given(SIDECARS.map(json.dumps) | st.sampled_from(["[" * 10**5, "9" * 10**4, "{", "[]"]))
def test_sidecars(tmp_path_factory, text):
    files = scans("sub-01") | scans("sub-01", "fmap/{}_epi.nii.gz")
    files |= dict.fromkeys(["task-rest_bold.json", "sub-01/fmap/sub-01_epi.json"], text)
    files["sub-01/func/sub-01_task-rest_bold.nii.gz"] = "not empty"
    assert check_and_plan(write(tmp_path_factory.mktemp("sidecar"), files)).index.sessions


@pytest.fixture(scope="module")
def image(tmp_path_factory):
    path = tmp_path_factory.mktemp("image") / "scan.nii"
    nib.save(nib.Nifti1Image(np.ones((10, 12, 14, 3), np.uint8), np.diag([4.0, 4, 4, 1])), path)
    return path, read_header(Scan(path))


@more
@given(SIDECARS)
def test_timing_of_any_sidecar_is_plausible_or_rejected(image, metadata):
    with suppress(UnusableScanError):
        assert 0.1 <= read_timing(Scan(image[0], metadata=metadata), image[1], []).tr <= 10


VALID_SECONDS = st.floats(0.001, 0.4)
INVALID_SECONDS = st.sampled_from(
    [None, True, "", "fast", [0.03], {}, 0, -0.03, 30, np.nan, np.inf]
)


@given(VALID_SECONDS, st.sampled_from([float, str]), st.sampled_from(["i", "j", "j-"]))
def test_valid_readout_and_echo_times_are_read_exactly(image, seconds, convert, direction):
    times = dict.fromkeys(["TotalReadoutTime", "EchoTime"], convert(seconds))
    scan = Scan(image[0], metadata=times | {"PhaseEncodingDirection": direction})
    assert read_encoding(scan, image[1]).mm_per_hertz == pytest.approx(4 * seconds)
    assert get_echo_time(scan) == seconds


@given(INVALID_SECONDS, SIDECARS)
def test_invalid_readout_and_echo_times_are_unknown(image, value, other_fields):
    times = dict.fromkeys(["TotalReadoutTime", "EchoTime", "EffectiveEchoSpacing"], value)
    scan = Scan(image[0], metadata=other_fields | times)
    assert read_encoding(scan, image[1]).mm_per_hertz is None
    assert get_echo_time(scan) is None


ROW = st.lists(
    st.sampled_from(["0", "1", "1000", "1e200", "nan"] * 6 + ODD), min_size=3, max_size=3
)


@more
@given(ROW, st.lists(ROW, min_size=3, max_size=3))
def test_gradients(image, bvals, bvecs):
    files = {"bval": " ".join(bvals), "bvec": "\n".join(map(" ".join, bvecs))}
    directory = write(image[0].parent, files)
    with suppress(UnusableScanError):
        found = read_gradients(
            Scan(image[0], {}, {}, {k: directory / k for k in files}), image[1], []
        )
        assert np.isfinite(found.bvecs).all() and (found.bvals <= 12 * 1000).all()


def binary_matrices():
    fc = connectomes()[0]
    writers = [
        (".npy", lambda file: np.save(file, fc)),
        (".mat", lambda file: savemat(file, {"fc": fc, "note": "rest"})),
        (".mat", lambda file: savemat(file, {"fc": fc}, do_compression=True)),
        (".mat", lambda file: savemat(file, {"fc": fc}, format="4")),
        (".mat", lambda file: savemat(file, {"fc": sparse.csc_matrix(fc)})),
        (".mat", lambda file: h5py.File(file, "w").create_dataset("fc", data=fc).file.close()),
    ]
    for suffix, writer in writers:
        writer(file := io.BytesIO())
        yield suffix, file.getvalue()


@more
@given(st.sampled_from(list(binary_matrices())), st.data())
def test_damaged_binary_matrices(tmp_path_factory, sample, data):
    suffix, content = sample[0], bytearray(sample[1])
    positions = st.integers(0, len(content) - 1)
    for position, byte in data.draw(
        st.dictionaries(positions, st.integers(0, 255), max_size=3)
    ).items():
        content[position] = byte
    path = tmp_path_factory.getbasetemp() / f"damaged{suffix}"
    path.write_bytes(content[: data.draw(st.none() | positions)])
    try:
        values, _ = read_matrix(path)
    except InputError as error:
        assert path.name in str(error)
    else:
        assert values.shape == values.T.shape and values.dtype == float


NUMBERS = st.sampled_from([0, 1, -1, 0.5, 3, np.nan, np.inf, -np.inf, 1e308])
MATRICES = st.lists(NUMBERS, min_size=9, max_size=9).map(lambda cells: np.reshape(cells, (3, 3)))


@more
@given(MATRICES, st.booleans(), st.sampled_from(["fc", "sc"]))
def test_any_numbers_are_refused_or_become_a_connectome(tmp_path_factory, values, mirror, modality):
    path = tmp_path_factory.getbasetemp() / "numbers.npy"
    np.save(path, np.where(np.tri(3), values.T, values) if mirror else values)
    cohort, _ = import_cohort({modality: {"sub-01": Source(path)}}, ATLAS, ValidationIssues())
    if not (matrix := cohort[modality]["sub-01"]).problems:
        found = np.nan_to_num(matrix.load(), posinf=np.inf, neginf=-np.inf)
        low, high = (-1.001, 1.001) if modality == "fc" else (0, 1e15)
        assert (found == found.T).all() and low <= found.min() and found.max() <= high


@given(st.lists(st.text("='+-@ a1", min_size=1), min_size=1, max_size=4, unique=True))
def test_own_tables_hold_no_formula_and_read_back_unchanged(tmp_path_factory, texts):
    table = pd.DataFrame({"name": texts, texts[0]: -1.5})
    write_table(path := tmp_path_factory.getbasetemp() / "own.tsv", table)
    for cell in re.split("[\t\n]", path.read_text()):
        assert not cell.lstrip().startswith(tuple("=+-@")) or np.isfinite(float(cell))
    assert read_table(path).to_dict("list") == table.to_dict("list")


@given(MATRICES, st.lists(st.text('=a7#" \t/n', min_size=1), min_size=3, max_size=3))
def test_own_matrices_are_the_text_that_pandas_writes(tmp_path_factory, values, names):
    write_matrix(path := tmp_path_factory.getbasetemp() / "own.tsv", values, names)
    table = pd.DataFrame(values.astype(float), columns=names)
    table.insert(0, "Node", names)
    assert path.read_text() == format_table(table)
    np.testing.assert_array_equal(read_own_matrix(path), values)


@more
@given(
    st.dictionaries(st.sampled_from(["Name", "Labels", "Template"]), JSON, max_size=1),
    tables("index name x", "1", "2", "3", "Background", "Left"),
)
def test_atlas_directories(tmp_path_factory, changes, regions):
    description = {"Name": "Mine", "Labels": "a.nii", "Template": "a.nii"} | changes
    files = {"atlas.json": description, "regions.tsv": regions, "a.nii": ""}
    with suppress(InputError):
        atlas = load_atlas(write(tmp_path_factory.getbasetemp() / "atlas", files))
        assert atlas.regions["index"].is_unique and atlas.name.isalnum()


KEYS = [key for key, _ in config.iterate_settings()] + [
    "bold",
    "tasks.t",
    "tasks.t.positive",
    "overrule.1",
]
PATHS = st.sampled_from(["~nobody-at-all/x", "a\0", "x" * 300, ""])


@settings(max_examples=150)
@given(st.dictionaries(st.sampled_from(KEYS), PATHS | JSON, min_size=1, max_size=2))
def test_config(changes):
    given = {}
    for key, value in changes.items():
        for part in reversed(key.split(".")):
            value = {part: value}
        given |= value
    try:
        config.load_config(given)
    except InputError as error:
        assert any(key in str(error) for key in given)
