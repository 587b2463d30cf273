"""One simulated subject whose anatomy is known, and ways to store and process their scans."""

from dataclasses import dataclass

import nibabel as nib
import numpy as np
import pytest

from cdhgc.dataset.atlas import load_atlas
from cdhgc.dataset.bids.scans import Run, Scan
from cdhgc.imaging.anat.anatomy import Anatomy
from cdhgc.imaging.dwi.connectivity import fit_fibre_model
from cdhgc.imaging.registration.coregistration import Standard
from cdhgc.imaging.volume import Volume
from cdhgc.simulate import activity, fibres, scanner
from cdhgc.simulate.head import Head
from cdhgc.simulate.subject import write_dwi, write_scan


@dataclass(frozen=True)
class Subject:
    head: Head
    standard: Standard
    bundles: list

    def epi(self, spacing=4.0):
        grid = scanner.make_centred_grid(scanner.EPI_BOX_MM, spacing)
        return grid.like(scanner.compute_tissue_fractions(self.head, grid) @ activity.CONTRAST)

    def dwi(self, *, directions=20, step=0.1, spacing=4.0, seed=0, grid=None, bundles=None):
        """The image, its b-values, its world directions and its true poses."""
        rng = np.random.default_rng(seed)
        bvals = np.append(0, np.full(directions, 1000))
        world = np.vstack([np.zeros(3), fibres.make_spiral_directions(directions)])
        poses = scanner.simulate_poses(rng, len(bvals), step)
        grid = grid or scanner.make_centred_grid(scanner.EPI_BOX_MM, spacing)
        image = fibres.simulate_dwi(
            self.head, bundles or self.bundles, bvals, world, poses, rng, grid
        )
        return image.like(image.data.astype(np.float32)), bvals, world, poses

    @property
    def true_sc(self):
        return fibres.compute_true_sc(self.bundles, 90)


@pytest.fixture(scope="session")
def template():
    return Anatomy.of_template(load_atlas("aal90"))


@pytest.fixture(scope="session")
def subject(template):
    rng = np.random.default_rng(7)
    head, grid = Head.random(rng), scanner.make_centred_grid(scanner.HEAD_BOX_MM, 2)
    images = (template.brain, template.tissues, template.labels)
    anatomy = Anatomy(*(head.warp_image(image, grid, order=0) for image in images))
    bundles = fibres.build_subject_bundles(head, rng, patient=False)
    return Subject(head, Standard(load_atlas("aal90"), anatomy), bundles)


@pytest.fixture
def store(tmp_path):
    """Write an image as a scan: `store("dir-AP_dwi", image, bvals, directions, **sidecar)`."""

    def write(name, image, *gradients, axes=None, **metadata):
        if axes:
            turn = nib.orientations.ornt_transform(
                nib.io_orientation(image.affine), nib.orientations.axcodes2ornt(axes)
            )
            stored = nib.Nifti1Image(image.data, image.affine).as_reoriented(turn)
            image = Volume(np.asarray(stored.dataobj), stored.affine)
        entities = dict(part.split("-") for part in name.split("_")[:-1])
        beside = {kind: tmp_path / f"{name}.{kind}" for kind in ("bval", "bvec") if gradients}
        scan = Scan(tmp_path / f"{name}.nii", entities, metadata, beside)
        (write_dwi if gradients else write_scan)(scan, image, *gradients)
        return scan

    return write


@pytest.fixture(scope="session")
def count_fibres():
    """DWI scans to their fibre counts, the model behind them and the notes."""

    def count(scans, standard, settings):
        notes = []
        found = fit_fibre_model([Run((scan,)) for scan in scans], standard, settings, notes)
        tally = found.make_tally()
        for batch in found.streamlines(settings):
            tally.add(batch)
        return tally.matrices(found.covered)["sc"], found, notes

    return count


@pytest.fixture(scope="session")
def agreement():
    """The correlation of two connectomes over the edges that both have."""

    def correlate(first, second):
        edges = np.triu(np.isfinite(first + second), 1)
        return np.corrcoef(first[edges], second[edges])[0, 1]

    return correlate
