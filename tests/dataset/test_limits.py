"""Input past the limits of docs/input.md is refused within a little memory."""

import json
import shutil
import struct
import subprocess
import sys

import h5py
import numpy as np
import pytest
from scipy import sparse
from scipy.io import savemat

from tests.studies import FORMAT_1

CAP_MB = 1000
READ_ALL = f"""
import json, resource, sys
from pathlib import Path
resource.setrlimit(resource.RLIMIT_AS, ({CAP_MB} * 10**6,) * 2)
from cdhgc.dataset.atlas import read_regions
from cdhgc.dataset.bids.gradients import _read_numbers
from cdhgc.dataset.matrices.reader import read_matrix
from cdhgc.dataset.tables.join import read_subject_rows
from cdhgc.dataset.reading import read_json
from cdhgc.dataset.bids.scans import Scan
from cdhgc.errors import InputError
from cdhgc.study.persistence.model_directory import read_model

readers = dict(matrix=read_matrix, table=read_subject_rows, regions=read_regions, sidecar=read_json)
readers["model"] = read_model
readers["gradients"] = lambda path: _read_numbers(Scan(path, companions=dict(bval=path)), "bval")
messages = dict()
for path in Path(sys.argv[1]).iterdir():
    try:
        messages[path.name] = type(readers[path.name.partition("-")[0]](path)).__name__
    except (InputError, MemoryError) as error:
        messages[path.name] = repr(error)
print(json.dumps(messages))
"""


def hollow(path, size=10**10):
    with path.open("wb") as file:
        file.truncate(size)


def npy_header(path):
    with path.open("wb") as file:
        header = {"descr": "<f8", "fortran_order": False, "shape": (400_000, 400_000)}
        np.lib.format.write_array_header_1_0(file, header)


def hdf5_header(path):
    with h5py.File(path, "w") as file:
        file.create_dataset("fc", (400_000, 400_000), float, chunks=(100, 100))


def matlab_header(version):
    def write(path):
        savemat(path, {"fc": np.ones((7, 7))}, format=version)
        claim = path.read_bytes().replace(
            struct.pack("2i", 7, 7), struct.pack("2i", *[400_000] * 2)
        )
        path.write_bytes(claim)

    return write


def text(content):
    return lambda path: path.write_text(content())


def model(spoil):
    def write(path):
        spoil(shutil.copytree(FORMAT_1 / "models/cdhgc", path))

    return write


def widen(directory):
    path = directory / "model.json"
    path.write_text(path.read_text().replace('"width": 8', '"width": 400000'))


def claim_a_terabyte(directory):
    header = b'{"a":{"dtype":"U8","shape":[1000000000000],"data_offsets":[0,1000000000000]}}'
    (directory / "weights.safetensors").write_bytes(struct.pack("<Q", len(header)) + header)


REGIONS = "at most 2,000 regions"
CASES = {
    "matrix-header.npy": (npy_header, REGIONS),
    "matrix-hdf5.mat": (hdf5_header, REGIONS),
    "matrix-4.mat": (matlab_header("4"), REGIONS),
    "matrix-5.mat": (matlab_header("5"), REGIONS),
    "matrix-sparse.mat": (lambda path: savemat(path, {"sc": sparse.eye(10**5)}), REGIONS),
    "matrix-large.mat": (hollow, "at most 500 MB"),
    "matrix-large.txt": (hollow, "at most 128 MB"),
    "matrix-long.txt": (text(lambda: "1 2\n" * 10**5), "over 2,000 rows"),
    "matrix-wide.txt": (text(lambda: "1 " * 5000 + "\n1 2" * 1999), REGIONS),
    "table-large.tsv": (hollow, "at most 128 MB"),
    "table-lines.tsv": (text(lambda: "id\n" + "\n" * 10**7), "at most 2,000,000 lines"),
    "table-line.tsv": (text(lambda: "id" + "\t" * 10**7), "at most 1,000,000 characters"),
    "table-rows.tsv": (text(lambda: "id\n" + "1\n" * 10**6), "at most 100,000 rows"),
    "table-columns.tsv": (text(lambda: "id" + "\t" * 10**5), "at most 20,000"),
    "table-cells.tsv": (
        text(lambda: "\t".join(["id", *map(str, range(19_999))]) + "\n1" * 10**5),
        "5,000,000 cells",
    ),
    "regions-many.tsv": (text(lambda: "name\n" + "a\n" * 2001), "expected 2 to 2,000"),
    "sidecar-large.json": (hollow, "at most 20 MB"),
    "sidecar-deep.json": (text(lambda: "[" * 10**6), "nesting"),
    "gradients-large.bval": (hollow, "at most 1 MB"),
    "model-large": (model(lambda directory: hollow(directory / "weights.safetensors")), "4,000 MB"),
    "model-header": (model(claim_a_terabyte), "not a whole model directory"),
    "model-wide": (model(widen), "larger network than its weights"),
}


@pytest.fixture(scope="module")
def messages(tmp_path_factory):
    directory = tmp_path_factory.mktemp("limits")
    for name, (write, _) in CASES.items():
        write(directory / name)
    # Each thread reserves address space, and their number depends on the machine.
    command = ["env", "OPENBLAS_NUM_THREADS=1", sys.executable, "-c", READ_ALL, directory]
    done = subprocess.run(command, capture_output=True, text=True)
    shutil.rmtree(directory)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux enforces the cap")
@pytest.mark.parametrize("name", CASES)
def test_the_refusal_names_the_file_and_the_limit(messages, name):
    assert name in messages[name] and CASES[name][1] in messages[name]
