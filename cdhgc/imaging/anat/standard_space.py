"""Find the anatomy of a run that another pipeline has warped to a standard space."""

from dataclasses import replace

import numpy as np

from cdhgc.dataset.bids.preprocessed import is_native
from cdhgc.dataset.bids.scans import Scan
from cdhgc.errors import UnusableScanError
from cdhgc.imaging.anat.anatomy import segment_t1w
from cdhgc.imaging.frames import read_first_frame
from cdhgc.imaging.registration.coregistration import Standard
from cdhgc.imaging.settings import AnatSettings
from cdhgc.imaging.volume import Volume


def select_standard(scan: Scan, standard: Standard, notes: list[str]) -> Standard:
    """Replace the native anatomy, which a warped run no longer fits, by one in the run's space.

    That is the subject's warped T1w if the pipeline wrote it, or else the space's own template.
    """
    if is_native(scan):
        return standard
    if path := scan.companions.get("t1w"):
        try:
            # Labels carried from the native T1w are the same regions as the subject's SC has.
            source = standard.personal or standard.template
            anatomy, match = segment_t1w(read_first_frame(Scan(path)), source)
            if match >= AnatSettings().min_match:
                return replace(standard, personal=anatomy)
            notes.append(f"{path.name}: not used; it matches the anatomy at {match:.2f}.")
        except UnusableScanError as error:
            notes.append(f"{path.name}: not used; {error}")
    if scan.entities["space"].startswith("MNI152NLin2009"):
        anatomy, _ = segment_t1w(_load_mni152_template(), standard.template)
        return replace(standard, personal=anatomy, is_group_average=True)
    return replace(standard, personal=None)


def _load_mni152_template() -> Volume:
    """Return the ICBM 2009a brain that ships with nilearn."""
    from nilearn.datasets import load_mni152_template

    image = load_mni152_template(resolution=1)
    return Volume(image.get_fdata(dtype=np.float32), image.affine)
