"""docs/recipes.md as it is printed, on generated datasets of the layouts that it describes."""

import re
import shlex
import shutil
import subprocess
import sys
from functools import cache

import nibabel as nib
import numpy as np
import pytest
import yaml

from cdhgc import BUNDLE
from cdhgc.config import load_config
from cdhgc.dataset.files import read_table
from cdhgc.planning.check import check_study
from cdhgc.planning.learning import list_expected_samples
from cdhgc.planning.plan import Plan
from cdhgc.planning.study import read_study
from cdhgc.simulate.demo import plan_session
from cdhgc.simulate.subject import simulate_subject
from cdhgc.study.registry import MODELS
from tests.studies import facts, tsv, write

PAGE = (BUNDLE / "docs" / "recipes.md").read_text()
BVALS = "0" + " 1000" * 6
BVECS = "0 1 0 0 .7071 .7071 0\n0 0 1 0 .7071 0 .7071\n0 0 0 1 0 .7071 .7071"


@cache
def image(volumes):
    shape = (40, 40, 40, volumes)[: 3 + (volumes > 1)]
    return nib.Nifti1Image(np.ones(shape, np.uint8), np.diag([4.0, 4, 4, 1])).to_bytes()


def add_scans(root, stem, *names):
    for name in names:
        path = root / stem.replace("_", "/") / f"{name.format(stem)}.nii"
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(image(7 if name.endswith(("bold", "dwi")) else 1))


def recipe(directory, name, **changes):
    """Save the page's config in `directory`, and read the study that it describes."""
    text = re.search(rf"Save as `{name}.yaml`.*?```yaml\n(.*?)```", PAGE, re.DOTALL)[1]
    write(directory, {f"{name}.yaml": text})
    return read_study(load_config({"bids": name} | yaml.safe_load(text) | changes, directory))


def run(directory, name, *flags):
    """What the page's last command for this recipe prints."""
    _, *arguments = shlex.split(re.findall(rf"^cdhgc run {name} .*", PAGE, re.MULTILINE)[-1])
    command = [sys.executable, "-c", "from cdhgc.cli import main; main()", *arguments, *flags]
    done = subprocess.run(command, cwd=directory, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout + done.stderr


def members(study, task):
    samples = list_expected_samples(study, study.tasks[task])
    return {sample.entry.stem: sample.label for sample in samples if sample.label is not None}


def papers_settings(study, task):
    steps = Plan(study, study.atlas).steps("final")
    (job,) = (s.job for s in steps if s.wildcards == {"task": task, "model": "cdhgc"})
    return job.training.k3, job.training.m, job.training.k4


@pytest.fixture(scope="module")
def adni(tmp_path_factory):
    """Each session is its name, its diagnosis, and which of BOLD and DWI it has."""
    subjects = {f"002S{n:04}": [("M000", dx, "bd")] for n, dx in enumerate(["CN", "MCI", "AD"] * 3)}
    subjects["011S4001"] = [("M000", "MCI", ""), ("M024", "AD", "bd"), ("M120", "AD", "bd")]
    subjects["011S4002"] = [("M003", "n/a", "bd"), ("M012", "CN", "bd")]
    subjects["011S4003"] = [("M000", "CN", "b"), ("M006", "CN", "d")]
    subjects["011S4004"] = []
    root = tmp_path_factory.mktemp("recipe") / "adni"
    rows = (f"sub-ADNI{who} {who[:3]}_S_{who[4:]} Female {int(who[:3])} LMCI" for who in subjects)
    header = "participant_id alternative_id_1 sex site diagnosis_sc"
    write(root, {"participants.tsv": tsv(header, *rows), "conversion_info/v0/t1_paths.tsv": ""})
    for who, sessions in subjects.items():
        subject = f"sub-ADNI{who}"
        rows = (f"{who[4:]} ses-{name} 2011-06-02 71.5 {dx} 28 n/a" for name, dx, _ in sessions)
        header = "RID session_id examination_date age diagnosis MMSE mmse"
        write(root / subject, {f"{subject}_sessions.tsv": tsv(header, *rows)})
        for name, _, kinds in sessions:
            stem = f"{subject}_ses-{name}"
            add_scans(root, stem, "anat/{}_T1w", "anat/{}_FLAIR", "pet/{}_trc-18FFDG_pet")
            files = {f"{stem}_scans.tsv": tsv("filename scan_id mri_field", "anat/x.nii.gz 1 3")}
            if "b" in kinds:
                add_scans(root, stem, "func/{}_task-rest_bold", "fmap/{}_phasediff")
                add_scans(root, stem, "fmap/{}_magnitude1", "fmap/{}_magnitude2")
                sidecar = {"RepetitionTime": 3.0, "PhaseEncodingAxis": "j"}
                files[f"func/{stem}_task-rest_bold.json"] = sidecar
            if "d" in kinds:
                add_scans(root, stem, "dwi/{}_dwi")
                files |= {f"dwi/{stem}_dwi.bval": BVALS, f"dwi/{stem}_dwi.bvec": BVECS}
            write(root / subject / f"ses-{name}", files)
    return root.parent


def test_adni_subjects_take_the_diagnosis_of_their_first_full_session(adni):
    study = recipe(adni, "adni")
    described = check_study(study, with_labels=True)
    assert "AD (n = 4) against CN (n = 4) before QC, from diagnosis in sessions.tsv" in described
    assert "To be excluded" not in described and "no SliceTiming" in described
    assert "Field maps that will not be used" in described
    late = {stem: label for stem, label in members(study, "ad_vs_nc").items() if "011S" in stem}
    assert late == {"sub-ADNI011S4001_ses-M024": 1, "sub-ADNI011S4002_ses-M012": 0}
    assert len(members(study, "mci_vs_nc")) == len(members(study, "ad_vs_mci")) == 7
    entry = next(e for e in study.index.entries if e.stem == "sub-ADNI011S4001_ses-M024")
    assert entry.facts == {"site": "11", "age": 71.5, "sex": "F", "diagnosis": "AD"}
    (fieldmap,) = study.index.sessions[entry.stem].bold[0].fieldmaps["phasediff"]
    assert fieldmap.path.name.startswith(entry.stem)
    settings = [papers_settings(study, task) for task in ("ad_vs_nc", "ad_vs_mci", "mci_vs_nc")]
    assert settings == [(8, 3, 5), (9, 3, 6), (8, 4, 7)]
    assert "Task ad_vs_mci: AD (n = 4) against MCI (n = 3)" in run(adni, "adni", "--dry-run")


@pytest.mark.parametrize("change", [{"max_gap_days": 190}, {"modalities": ["fc"]}])
def test_adni_variations_take_in_someone_whose_dwi_came_six_months_later(adni, change):
    assert "sub-ADNI011S4003_ses-M000" in members(recipe(adni, "adni", **change), "ad_vs_nc")


SITES = {"BNI_1": "bvecs_image", "NYU_1": "bvec_image", "SDSU_1": "bvec", "TCD_1": "bvec"}
SITES |= {"KKI_1": None, "ETHZ_1": None}


@pytest.fixture(scope="module")
def abide2(tmp_path_factory):
    directory, everyone = tmp_path_factory.mktemp("recipe"), []
    header = "site_id\tparticipant_id\tdx_group\tage_at_scan \tsex\tcurrent_medication_name\n"
    for number, (site, vectors) in enumerate(SITES.items()):
        root = directory / "abide2" / f"ABIDEII-{site}"
        task = "task-rest_acq-rc8chan" if site == "KKI_1" else "task-rest"
        write(root, {f"{task}_bold.json": {"RepetitionTime": 2.0}, "dwi.bval": BVALS})
        subjects = {29000 + 10 * number + group: group for group in (1, 2)}
        rows = [f"ABIDEII-{site}\t{who}\t{dx}\t9.5\t1\tA,\xa0B\n" for who, dx in subjects.items()]
        everyone += rows
        if site != "ETHZ_1":
            (root / "participants.tsv").write_text(header + "".join(rows), encoding="latin-1")
        for who in subjects:
            stem = f"sub-{who}_ses-1"
            add_scans(root, stem, "anat/{}_run-1_T1w", f"func/{{}}_{task}_run-1_bold")
            if vectors:
                add_scans(root, stem, "dwi/{}_run-1_dwi")
                beside = f"sub-{who}/ses-1/dwi/{stem}_run-1_dwi"
                write(root, {f"{beside}.{vectors}": BVECS, f"{beside}.bvec_absolute": "0"})
    composite = (header.upper().replace("PARTICIPANT", "SUB") + "".join(everyone)).replace(",", "")
    (directory / "composite.csv").write_text(composite.replace("\t", ","), encoding="latin-1")
    return directory


def test_abide_sites_with_dwi_make_the_papers_task(abide2):
    study = recipe(abide2, "abide2")
    described = check_study(study, with_labels=True)
    assert "10 with BOLD, 8 with DWI" in described and "To be excluded" not in described
    found = members(study, "asd_vs_nc")
    assert found == {f"sub-290{site}{dx}_ses-1": 2 - dx for site in range(4) for dx in (1, 2)}
    assert facts(study, "site")["sub-29041_ses-1"] == "ABIDEII-KKI_1"
    assert set(facts(study, "age").values()) == {9.5}
    assert papers_settings(study, "asd_vs_nc") == (10, 4, 6)
    assert "Task asd_vs_nc: 1 (n = 4) against 2 (n = 4)" in run(abide2, "abide2", "--dry-run")


def test_the_composite_table_labels_a_site_that_has_no_table(abide2):
    roots = [f"abide2/ABIDEII-{site}" for site in SITES]
    changes = {"labels": "composite.csv", "modalities": ["fc"], "evaluation": {"split": "site"}}
    study = recipe(abide2, "abide2", bids=roots, **changes)
    assert "1 (n = 6) against 2 (n = 6)" in check_study(study, with_labels=True)
    assert facts(study, "site")["sub-29051_ses-1"] == "ABIDEII-ETHZ_1"


def put_in_brains(root, scratch):
    """Give each session a simulated subject's scans in place of its blank ones."""
    for subject, t1w in enumerate(sorted(root.rglob("*_T1w.nii")), 1):
        simulate_subject(scratch, subject, seed=0)
        session, directory = plan_session(scratch, subject), t1w.parents[1]
        dwi = session.dwi[0].scan
        for suffix, scan in (("T1w", session.t1w), ("bold", session.bold[0].scan), ("dwi", dwi)):
            for path in directory.glob(f"*/*_{suffix}.nii"):
                nib.load(scan.path).to_filename(path)
    # Everyone has the same gradient table.
    for kind, pattern in (("bval", "*.bval"), ("bvec", "*.bvec"), ("bvec", "*.bvec*_image")):
        for path in root.rglob(pattern):
            shutil.copy(dwi.companions[kind], path)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["adni", "abide2"])
def test_a_recipe_goes_from_scans_to_the_papers_tables_and_figures(name, request, tmp_path):
    shutil.copytree(request.getfixturevalue(name) / name, tmp_path / name)
    put_in_brains(tmp_path / name, tmp_path / "simulated")
    study = recipe(tmp_path, name)
    # Folds of two subjects could test no region.
    small = ("--config", "evaluation={folds: 3}", "training={epochs: 3}")
    assert "Traceback" not in run(tmp_path, name, *small)
    output_directory = tmp_path / "results" / name
    promised = re.findall(r"`((?:tables|figures)/TASK_\S+)`", PAGE)
    assert len(promised) == 4
    for task in study.tasks:
        assert all(
            (output_directory / "report" / file.replace("TASK", task)).exists() for file in promised
        )
        scored = read_table(output_directory / "tasks" / task / "predictions.tsv")
        assert set(scored["model"]) == set(MODELS)
        stems = scored["participant_id"] + "_" + scored["session_id"]
        assert dict(zip(stems, scored["label"], strict=True)) == members(study, task)
