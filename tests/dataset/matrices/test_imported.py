"""Matrices as other tools write them come out as the clean ones, or are refused."""

import struct
from collections import Counter

import h5py
import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse
from scipy.io import savemat

from cdhgc.dataset.atlas import load_atlas
from cdhgc.dataset.files import read_table
from cdhgc.dataset.matrices.fisher import build_precedent
from cdhgc.dataset.matrices.imported import Source, import_cohort
from cdhgc.dataset.matrices.reader import read_matrix
from cdhgc.dataset.validation_issues import ValidationIssues
from cdhgc.errors import InputError
from cdhgc.planning.check import check_study
from cdhgc.planning.motion import find_motion_exclusions
from tests.studies import connectomes, facts, matrix_cohort, run_import, study_of, tsv, write

FC, SC = connectomes()
NAMES = list("FEDCBA")
ATLAS = load_atlas("aal90")


def labelled(values, names=NAMES):
    return pd.DataFrame(values, index=names, columns=names)


def fisher(r, diagonal):
    z = np.arctanh(r - np.eye(len(r)))
    np.fill_diagonal(z, diagonal)
    return z


def matlab73(path):
    with h5py.File(path, "w", userblock_size=512) as file:
        file["ROICorrelation"] = FC


def imported(tmp_path, regions=None, **modalities):
    sources = {}
    for modality, matrices in modalities.items():
        for number, matrix in enumerate(matrices):
            path = tmp_path / f"{modality}{number}.csv"
            pd.DataFrame(matrix).to_csv(path)
            sources.setdefault(modality, {})[f"sub-{number}"] = Source(path, regions)
    cohort, table = import_cohort(sources, ATLAS, issues := ValidationIssues())
    return {name: list(found.values()) for name, found in cohort.items()}, table, issues


WRITERS = {
    "plain.npy": lambda path: np.save(path, FC),
    "stacked.npy": lambda path: np.save(path, FC[None]),
    "numpy.txt": lambda path: np.savetxt(path, FC, header="made by numpy"),
    "dparsf.txt": lambda path: np.savetxt(
        path, FC, fmt="%24.16e", delimiter="\t", newline="\t\r\n"
    ),
    "aligned.txt": lambda path: np.savetxt(path, FC, fmt="%20.12f"),
    "numbered.csv": lambda path: pd.DataFrame(FC).to_csv(path),
    "header.csv": lambda path: pd.DataFrame(FC).to_csv(path, index=False),
    "german.csv": lambda path: pd.DataFrame(FC).to_csv(path, sep=";", decimal=","),
    "titled.csv": lambda path: path.write_text(
        "Subject 1, rest\n\n" + pd.DataFrame(FC).to_csv(index=False, header=False)
    ),
    "dparsf.mat": lambda path: savemat(path, {"ROICorrelation": FC, "TR": 2.0}),
    "zipped.mat": lambda path: savemat(path, {"FC": FC, "by": "me"}, do_compression=True),
    "version4.mat": lambda path: savemat(path, {"FC": FC}, format="4"),
    "sparse.mat": lambda path: savemat(path, {"Matrix_FN": sparse.csc_matrix(FC)}),
    "hdf5.mat": matlab73,
    "utf16.txt": lambda path: np.savetxt(path, FC, encoding="utf-16"),
    "book.xlsx": lambda path: pd.DataFrame(FC).to_excel(path),
}


@pytest.mark.parametrize("name", WRITERS)
def test_each_format_gives_the_same_numbers(tmp_path, name):
    WRITERS[name](tmp_path / name)
    values, names = read_matrix(tmp_path / name)
    np.testing.assert_allclose(values, FC)
    assert names is None


@pytest.mark.parametrize(
    "options",
    [{}, {"index_label": "Node"}, {"index": False}, {"header": False}, {"index_label": False}],
)
def test_region_names_are_read_from_the_header_or_the_first_column(tmp_path, options):
    labelled(FC).to_csv(tmp_path / "fc.tsv", sep="\t", **options)
    values, names = read_matrix(tmp_path / "fc.tsv")
    np.testing.assert_allclose(values, FC)
    assert names == NAMES


def test_a_matlab_file_with_several_matrices_needs_a_name(tmp_path):
    savemat(tmp_path / "all.mat", {"FA": FC, "FN": SC})
    with pytest.raises(InputError, match="FA, FN"):
        read_matrix(tmp_path / "all.mat")
    np.testing.assert_array_equal(read_matrix(tmp_path / "all.mat:FN")[0], SC)


@pytest.mark.parametrize("first", ["#DIV/0!,5,3", "0,#DIV/0!,3"])
def test_a_damaged_cell_is_named_by_its_line(tmp_path, first):
    (tmp_path / "sc.csv").write_text(f"{first}\n5,0,4\n3,4,0\n")
    with pytest.raises(InputError, match="line 1: found '#DIV/0!'"):
        read_matrix(tmp_path / "sc.csv")


@pytest.mark.parametrize(("count", "other"), [("1,200", "3.5"), ("1.200", "3,5"), ("1.200", "3")])
def test_a_thousands_separator_is_never_read_as_a_decimal_mark(tmp_path, count, other):
    (path := tmp_path / "sc.csv").write_text(f"0;{other};7\n{other};0;{count}\n7;{count};0\n")
    with pytest.raises(InputError, match=f"line 2: '{count}' may hold a thousands separator"):
        read_matrix(path)
    path.write_text(path.read_text().replace(other, f"3{count[1]}25"))
    assert read_matrix(path)[0][1].tolist() == [3.25, 0, 1.2]


def test_non_numeric_cell_is_reported_and_keeps_its_column(tmp_path):
    table = matrix_cohort(tmp_path, ["AD"] * 3)
    rows = (f"{n} {fd} fc{n}.npy" for n, fd in enumerate(("0.1", "#DIV/0!", "0.3"), 1))
    table.write_text(tsv("participant_id mean_fd fc", *rows))
    study = study_of(table)
    assert "line 3: mean_fd is '#DIV/0!'" in study.issues.notes[0]
    assert list(facts(study, "mean_fd").values()) == [0.1, None, 0.3]


def test_a_damaged_matlab_tag_does_not_crash_python(tmp_path):
    savemat(path := tmp_path / "fc.mat", {"fc": FC})
    doubles = struct.pack("<II", 9, FC.nbytes)
    path.write_bytes(path.read_bytes().replace(doubles, struct.pack("<II", 0xEE09, FC.nbytes)))
    with pytest.raises(InputError, match="variable is damaged"):
        read_matrix(path)


def test_a_pickle_is_never_loaded(tmp_path):
    np.save(tmp_path / "fc.npy", np.array([{}], dtype=object))
    with pytest.raises(InputError, match="found object values"):
        read_matrix(tmp_path / "fc.npy")


@given(st.text("01.-,;\t \nNa", max_size=50), st.sampled_from([".csv", ".npy", ".mat"]))
def test_any_file_gives_a_square_matrix_or_a_named_error(tmp_path_factory, text, suffix):
    (path := tmp_path_factory.mktemp("matrix") / f"fc{suffix}").write_text(text)
    try:
        values, names = read_matrix(path)
    except InputError as error:
        assert path.name in str(error)
    else:
        assert values.shape == (len(names or values),) * 2


@pytest.mark.parametrize(
    "written",
    [
        fisher(FC, np.inf),
        fisher(FC, 18.7),
        fisher(FC, 0),
        fisher(FC, np.nan),
        np.triu(FC, 1),
        np.where(np.tri(6), FC, np.nan),
        FC - np.diag([1, 1 - 2e-16, 1, 1 + 2e-16, 1, 1 - 5e-4]),
        fisher(FC, -2e-16),
    ],
    ids=["inf", "clipped", "zeroed", "nan", "upper", "lower", "minus-eye", "z-minus-eye"],
)
def test_fisher_z_and_triangles_become_whole_pearson_matrices(tmp_path, written):
    cohort, _, _ = imported(tmp_path, fc=[written])
    np.testing.assert_allclose(cohort["fc"][0].load(), FC)


def test_z_is_recognised_in_someone_with_no_value_above_one(tmp_path):
    weak = np.where(np.eye(6), 1, FC / 2)
    cohort, _, _ = imported(tmp_path, fc=[fisher(FC, 0), fisher(weak, 0)])
    np.testing.assert_allclose(cohort["fc"][1].load(), weak)


def test_one_sites_z_leaves_another_sites_r_alone(tmp_path):
    sources = {}
    for site, matrix in {"z": fisher(FC, 0), "r": FC - np.eye(6)}.items():
        np.save(path := tmp_path / f"{site}.npy", matrix)
        sources[f"sub-{site}"] = Source(path, table=tmp_path / f"{site}.tsv")
    cohort, _ = import_cohort({"fc": sources}, ATLAS, ValidationIssues())
    for matrix in cohort["fc"].values():
        np.testing.assert_allclose(matrix.load(), FC)


@pytest.mark.parametrize(("silent", "converted"), [(0, False), (2, True)])
def test_a_lone_file_below_one_is_z_only_if_some_training_files_were(tmp_path, silent, converted):
    np.save(above := tmp_path / "above.npy", fisher(FC, 0))
    np.save(below := tmp_path / "below.npy", FC - np.eye(6))
    sources = {f"sub-{n}": Source(below if n < silent else above) for n in range(20)}
    precedent = build_precedent(
        import_cohort({"fc": sources}, ATLAS, ValidationIssues())[0]["fc"].values()
    )
    new, _ = import_cohort({"fc": {"sub-x": Source(below)}}, ATLAS, ValidationIssues(), precedent)
    assert new["fc"]["sub-x"].is_z == converted


@pytest.mark.parametrize(("files", "converted"), [(1, True), (6, False)])
def test_a_site_holds_r_if_too_many_of_its_files_stay_below_one(tmp_path, files, converted):
    np.save(tmp_path / "z.npy", fisher(FC, 0))
    np.save(tmp_path / "r.npy", FC - np.eye(6))
    rows = [f"{n} {site} {site}.npy" for n, site in enumerate(["r"] * files + ["z"] * 6)]
    table = write(tmp_path, {"people.tsv": tsv("participant_id site fc", *rows)}) / "people.tsv"
    cohort, _ = import_cohort(study_of(table).index.sources, ATLAS, ValidationIssues())
    assert [matrix.is_z for matrix in cohort["fc"].values()] == [converted] * files + [True] * 6


@pytest.mark.parametrize(
    ("sites", "converted"),
    [
        ({"a": (6, 8), "b": (0, 92)}, [8, 0]),  # A small site of z among many files of r.
        ({"a": (14, 20), "b": (1, 20)}, [20, 1]),  # One damaged file at a site of r.
        ({"a": (1, 5), "b": (0, 40)}, [1, 0]),
        ({"a": (8, 20), "b": (1, 12)}, [20, 12]),
    ],
)
def test_each_site_is_judged_by_how_many_of_its_files_pass_one(tmp_path, sites, converted):
    np.save(tmp_path / "above.npy", fisher(FC, 0))
    np.save(tmp_path / "below.npy", FC - np.eye(6))
    sources = {
        f"sub-{site}{n}": Source(tmp_path / f"{'above' if n < above else 'below'}.npy", site=site)
        for site, (above, files) in sites.items()
        for n in range(files)
    }
    cohort, _ = import_cohort({"fc": sources}, ATLAS, issues := ValidationIssues())
    counts = Counter(sources[stem].site for stem, matrix in cohort["fc"].items() if matrix.is_z)
    assert [counts[site] for site in sites] == converted
    differ = len({counts[site] == files for site, (_, files) in sites.items()}) > 1
    assert any("as r at the other sites" in note for note in issues.notes) == differ


def test_labelled_matrices_follow_the_regions_table(tmp_path):
    regions = write(tmp_path, {"regions.tsv": tsv("name", *NAMES)}) / "regions.tsv"
    order = sorted(NAMES)
    shuffled, partial = labelled(SC).loc[order, order], labelled(SC).iloc[1:, 1:]
    cohort, _, _ = imported(tmp_path, regions, fc=[FC] * 3, sc=[shuffled, shuffled, partial])
    np.testing.assert_array_equal(cohort["sc"][0].load(), SC)
    assert np.isnan(cohort["sc"][2].load()[0]).all()
    np.testing.assert_array_equal(cohort["sc"][2].load()[1:, 1:], SC[1:, 1:])


def test_unnamed_regions_take_the_atlas_names_if_the_size_agrees(tmp_path):
    assert imported(tmp_path, fc=[connectomes(90)[0]])[1]["name"].tolist() == ATLAS.names
    assert imported(tmp_path, fc=[FC])[1]["name"].tolist() == list("123456")


@pytest.mark.parametrize(
    ("fc", "sc", "message"),
    [
        (FC, SC[:5, :5], "FC has 6 regions"),
        (labelled(FC), labelled(SC, list("UVWXYZ")), "same region names"),
        (SC, SC, "neither Pearson's r nor Fisher's z"),
        (FC, FC - 0.7, "negative"),
        (FC, np.triu(SC) - np.tril(SC) / 2, "negative"),
    ],
)
def test_matrices_that_do_not_belong_together_are_refused(tmp_path, fc, sc, message):
    assert message in imported(tmp_path, fc=[fc], sc=[sc])[2].errors[0]


def test_one_bad_file_is_only_that_subjects_problem(tmp_path):
    cohort, _, issues = imported(tmp_path, fc=[FC, FC, FC, FC[:5, :5], FC * 0])
    assert [bool(matrix.problems) for matrix in cohort["fc"]] == [False] * 3 + [True] * 2
    assert not issues.errors


def test_fc_and_sc_in_different_unlabelled_orders_are_noticed(tmp_path):
    fc, sc = connectomes(40)
    order = np.random.default_rng(0).permutation(40)
    assert not imported(tmp_path, fc=[fc], sc=[sc])[2].notes
    assert "look unrelated" in imported(tmp_path, fc=[fc], sc=[sc[order][:, order]])[2].notes[0]


def test_the_table_keeps_numbers_drops_text_and_names_absent_files(tmp_path):
    table = matrix_cohort(tmp_path, ["AD", "NC"])
    table.write_text("ID;Name;mean fd;FC;SC\n01;Ann;0,1;fc1.npy;sc1.npy\n02;Bo;0,2;fc9.npy;\n")
    study = study_of(table)
    assert study.index.entries[0].facts == {"mean_fd": 0.1}
    assert list(study.index.sources["sc"]) == ["sub-01"]
    assert "fc9.npy (line 3" in study.issues.errors[0]


def test_several_tables_are_sites(tmp_path):
    tables = [matrix_cohort(tmp_path / site, ["AD"]) for site in ("Oslo", "Lyon")]
    assert facts(study_of(tables), "site") == {"sub-Oslo+01": "Oslo", "sub-Lyon+01": "Lyon"}


@pytest.mark.real
@pytest.mark.parametrize("name", ["lausanne_schizophrenia", "ucla_autism", "abide1_aal116"])
def test_real_cohorts_import_unchanged_and_without_complaint(shared_data, name):
    study = study_of(shared_data / "cohorts" / name / "participants.tsv")
    cohort, _ = import_cohort(study.index.sources, ATLAS, study.issues)
    assert study.issues == ValidationIssues() and len(study.tasks) == 1
    for matrices in cohort.values():
        assert not any(matrix.problems or matrix.notes for matrix in matrices.values())


def test_total_row_and_column_are_no_region(tmp_path):
    table = labelled(SC).assign(Total=SC.sum(axis=1))
    pd.concat([table, table.sum().to_frame("Total").T]).to_csv(tmp_path / "sc.csv")
    values, names = read_matrix(tmp_path / "sc.csv")
    np.testing.assert_array_equal(values, SC)
    assert names == NAMES


@pytest.mark.parametrize(
    ("precedent", "site", "expected"),
    [({}, None, False), ({"zero": (5, 9)}, None, True), ({"zero a": (5, 9)}, "A", True)],
)
@pytest.mark.parametrize("neighbour", [None, "z", "r"])
def test_reading_for_model_ignores_batch(tmp_path, precedent, site, expected, neighbour):
    np.save(tmp_path / "z.npy", fisher(FC, 0))
    np.save(tmp_path / "r.npy", FC - np.eye(6))
    names = ["r", *([neighbour] * 30 if neighbour else [])]
    sources = {str(n): Source(tmp_path / f"{name}.npy", site=site) for n, name in enumerate(names)}
    assert (
        import_cohort({"fc": sources}, ATLAS, ValidationIssues(), precedent)[0]["fc"]["0"].is_z
        == expected
    )


@pytest.mark.parametrize(("atlas", "first_name"), [("auto", "1"), ("aal90", "Precentral_L")])
def test_unnamed_matrices_take_only_named_atlas(tmp_path, atlas, first_name):
    table = matrix_cohort(tmp_path / "in", ["AD"], regions=90)
    regions = read_table(run_import(table, tmp_path / "out", atlas=atlas) / "regions.tsv")
    assert regions["name"][0] == first_name
    assert ("x" in regions) == (atlas == "aal90")


def write_motion_table(directory, column, values):
    table = matrix_cohort(directory, ["AD"] * len(values))
    pd.read_csv(table, sep="\t").assign(**{column: values}).to_csv(table, sep="\t", index=False)
    return table


@pytest.mark.parametrize(
    ("column", "values", "settings", "expected"),
    [
        ("mean_fd", [0.2, 0.6], {}, [("sub-02", "fc")]),
        ("func_mean_fd", [0.2, 0.6], {}, [("sub-02", "fc")]),
        ("Mean FD (mm)", [0.2, 0.6], {}, [("sub-02", "fc")]),
        ("mean_motion", [0.2, 0.6], {}, [("sub-02", "fc")]),
        ("dwi_mean_fd", [0.6, 3.5], {}, [("sub-02", "sc")]),
        ("motion", [1, 3], {}, []),  # A rating.
        ("mean_fd", [0.2, 0.6], {"bold": {"max_mean_fd": 0.7}}, []),
        ("mean_fd", [0.2, 0.6], {"overrule": {"sub-02": "include"}}, []),
    ],
)
def test_motion_limit_applies_to_table_column(tmp_path, column, values, settings, expected):
    study = study_of(write_motion_table(tmp_path, column, values), **settings)
    assert list(find_motion_exclusions(study)) == expected


def test_motion_exclusion_reaches_check_and_cohort_table(tmp_path):
    table = write_motion_table(tmp_path / "in", "mean_fd", [0.2, 0.6])
    assert "FC of sub-02: By the column mean_fd" in check_study(study_of(table), with_labels=False)
    cohort = read_table(run_import(table, tmp_path / "out") / "cohort.tsv")
    assert cohort["fc_status"].tolist() == ["included", "excluded"]
    assert "0.60 mm (max_mean_fd: 0.5)" in cohort["reason"][1]
