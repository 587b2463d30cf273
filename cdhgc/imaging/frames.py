"""Read the one volume that is needed of a T1w, a template or a field map."""

from cdhgc.dataset.bids.images import read_header, read_voxels
from cdhgc.dataset.bids.scans import Scan
from cdhgc.imaging.volume import Volume


def read_first_frame(scan: Scan) -> Volume:
    header = read_header(scan)
    return Volume(read_voxels(scan, header, 1), header.affine).frame(0)
