"""Small generated studies: BIDS trees of empty images, and cohorts of matrix files."""

import json
from contextlib import chdir
from pathlib import Path

import numpy as np
from hypothesis import strategies as st

from cdhgc.config import load_config
from cdhgc.planning.plan import Plan
from cdhgc.planning.study import read_study

FORMAT_1 = Path(__file__).with_name("format-1")
TRIMODAL = ("anat/{}_T1w.nii.gz", "func/{}_task-rest_bold.nii.gz", "dwi/{}_dwi.nii.gz")
T1W, BOLD, DWI = TRIMODAL
JSON = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=4),
    lambda inner: (
        st.lists(inner, max_size=3) | st.dictionaries(st.text(max_size=2), inner, max_size=2)
    ),
    max_leaves=4,
)


def write(root, files):
    """`files` maps each path to its text, or to what its JSON holds."""
    for name, content in files.items():
        path = Path(root, name)
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(content if isinstance(content, str) else json.dumps(content))
    return root


def scans(stem, *patterns):
    """One session's empty images, by default all three, with gradient files for any DWI."""
    names = [f"{stem.replace('_', '/')}/{name.format(stem)}" for name in patterns or TRIMODAL]
    diffusion = [name.removesuffix(".nii.gz") for name in names if name.endswith("_dwi.nii.gz")]
    return dict.fromkeys(
        names + [f"{n}.{kind}" for n in diffusion for kind in ("bval", "bvec")], ""
    )


def tsv(*rows):
    return "".join("\t".join(row.split()) + "\n" for row in rows)


def labelled_bids(root, diagnoses):
    subjects = {f"sub-{number:02}": value for number, value in enumerate(diagnoses, 1)}
    table = tsv("participant_id diagnosis", *(f"{who} {value}" for who, value in subjects.items()))
    files = {name: "" for subject in subjects for name in scans(subject)}
    return write(root, files | {"participants.tsv": table})


def connectomes(regions=6, seed=0):
    """An FC and an SC matrix that are related, as a brain's are."""
    rng = np.random.default_rng(seed)
    position = np.arange(regions)
    nearness = 0.85 ** np.abs(position - position[:, None])
    noise = np.triu(rng.normal(0, 0.02, nearness.shape), 1)
    sc = np.rint(100 * nearness + 200 * np.abs(noise + noise.T))
    np.fill_diagonal(sc, 0)
    return nearness + noise + noise.T, sc


def matrix_cohort(root, diagnoses, regions=6):
    root.mkdir(parents=True, exist_ok=True)
    rows = ["participant_id diagnosis fc sc"]
    for number, value in enumerate(diagnoses, 1):
        for name, matrix in zip(("fc", "sc"), connectomes(regions, number), strict=True):
            np.save(root / f"{name}{number}.npy", matrix)
        rows.append(f"sub-{number:02} {value} fc{number}.npy sc{number}.npy")
    return write(root, {"people.tsv": tsv(*rows)}) / "people.tsv"


def study_of(source, **settings):
    sources = source if isinstance(source, list) else [source]
    key = "matrices" if sources[0].is_file() else "bids"
    return read_study(load_config({key: list(map(str, sources)), "models": "linear", **settings}))


def plan_of(source, **settings):
    study = study_of(source, **settings)
    assert not study.issues.errors + study.issues.label_errors
    return Plan(study, study.atlas)


def facts(study, column):
    return {entry.stem: entry.facts.get(column) for entry in study.index.entries}


def run_import(table, output_directory, **settings):
    """Import a table's matrices, and write cohort.tsv."""
    plan = plan_of(table, **settings)
    output_directory.mkdir()
    with chdir(output_directory):
        plan.steps("import")[0].job.run()
        plan.cohort.job.run()
    return output_directory


def write_matrix_table(path, *rows):
    """A table of `rows`, header first, with a column `fc` of files that differ."""
    path.parent.mkdir(parents=True, exist_ok=True)
    names = [f"{path.stem}{number}.npy" for number in range(1, len(rows))]
    for name in names:
        np.save(path.with_name(name), connectomes(seed=list(name.encode()))[0])
    path.write_text(tsv(*(f"{row} {name}" for row, name in zip(rows, ["fc", *names], strict=True))))
    return path
