"""Write one demo subject's raw scans, and beside them the connectomes that they truly have."""

from pathlib import Path

import numpy as np

from cdhgc.dataset.atlas import load_atlas
from cdhgc.dataset.bids.scans import Scan
from cdhgc.dataset.derivatives import get_sidecar_path
from cdhgc.dataset.files import write_atomically, write_json, write_matrix
from cdhgc.imaging.volume import Volume, extract_rotation
from cdhgc.simulate import activity, fibres, scanner
from cdhgc.simulate.demo import is_patient, plan_session
from cdhgc.simulate.head import Head

T1W_MM, BOLD_MM, DWI_MM = 3.0, 4.0, 3.0
BOLD_FRAMES, DWI_DIRECTIONS = 240, 20


def get_truth_path(root: Path, participant_id: str, modality: str) -> Path:
    return root / participant_id / "truth" / f"{participant_id}_{modality}.tsv"


def simulate_subject(root: Path, subject_number: int, seed: int) -> None:
    rng, patient = np.random.default_rng([seed, subject_number]), is_patient(subject_number)
    session, names = plan_session(root, subject_number), load_atlas("aal90").names
    head = Head.random(rng)
    assert session.t1w
    write_scan(session.t1w, scanner.simulate_t1w(head, T1W_MM, rng))

    bold = session.bold[0].scan
    tr = bold.metadata["RepetitionTime"]
    signals = activity.simulate_activity(rng, BOLD_FRAMES, tr, patient=patient)
    poses = scanner.simulate_poses(rng, BOLD_FRAMES, rng.uniform(0.015, 0.04))
    grid = scanner.make_centred_grid(scanner.EPI_BOX_MM, BOLD_MM)
    write_scan(bold, activity.simulate_bold(head, signals, poses, rng, grid))
    write_matrix(get_truth_path(root, session.participant_id, "fc"), np.corrcoef(signals.T), names)

    bundles = fibres.build_subject_bundles(head, rng, patient=patient)
    bvals = np.append(0, np.full(DWI_DIRECTIONS, 1000))
    directions = np.vstack([np.zeros(3), fibres.make_spiral_directions(DWI_DIRECTIONS)])
    poses = scanner.simulate_poses(rng, len(bvals), 0.1)
    grid = scanner.make_centred_grid(scanner.EPI_BOX_MM, DWI_MM)
    image = fibres.simulate_dwi(head, bundles, bvals, directions, poses, rng, grid)
    write_dwi(session.dwi[0].scan, image, bvals, directions)
    sc = fibres.compute_true_sc(bundles, len(names))
    write_matrix(get_truth_path(root, session.participant_id, "sc"), sc, names)


def write_scan(scan: Scan, image: Volume) -> None:
    write_json(get_sidecar_path(scan.path), scan.metadata)
    with write_atomically(scan.path) as path:
        image.save(path, scan.metadata.get("RepetitionTime"))


def write_dwi(scan: Scan, image: Volume, bvals: np.ndarray, directions: np.ndarray) -> None:
    """Write a DWI whose `directions` are in world space, with the b-vectors that BIDS asks for."""
    bvecs = directions @ extract_rotation(image.affine)
    bvecs[:, 0] *= -np.sign(np.linalg.det(image.affine))
    for kind, rows in (("bval", [bvals]), ("bvec", bvecs.T)):
        with write_atomically(scan.companions[kind]) as path:
            np.savetxt(path, rows, "%.6g")
    write_scan(scan, image)
