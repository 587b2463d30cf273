"""Draw all that a session's page shows, from whichever products its stages left."""

import hashlib
import json
import shutil
from collections.abc import Iterator
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from PIL import Image

from cdhgc.dataset.derivatives import Stage, get_status_path, read_status
from cdhgc.dataset.files import read_own_matrix, read_table, write_atomically, write_json
from cdhgc.report.images import palette
from cdhgc.report.images.raster import draw_heatmap, find_positive_range, stamp_simulated

STAGES: tuple[Stage, ...] = ("anat", "fc", "sc")
CARPET_SD = 2.5
_INDEX = "images.json"
_UNUSED = ("streamlines", "mean_length", "mean_fa", "tissue_table", "label_table")
_MATRIX_PIXELS = 340

Products = dict[str, Path]
Pictures = Iterator[tuple[str, Image.Image]]


def get_images_directory(root: Path, stem: str) -> Path:
    return root / "report" / "images" / stem


def read_drawing(root: Path, stem: str) -> dict[str, Any]:
    """What `draw_session` left: `pictures` (file and size by name), and the numbers to plot."""
    index = get_images_directory(root, stem) / _INDEX
    return json.loads(index.read_bytes()) if index.exists() else {"pictures": {}}


def draw_session(root: Path, stem: str, *, simulated: bool) -> None:
    """Does nothing if the same code has already drawn the same products."""
    products = {
        product: get_status_path(root, stem, stage).with_name(name)
        for stage in STAGES
        for product, name in read_status(root, stem, stage).products.items()
        if product not in _UNUSED
    }
    digest, directory = _digest_products(products, simulated), get_images_directory(root, stem)
    earlier = read_drawing(root, stem)
    files = [directory / picture["file"] for picture in earlier["pictures"].values()]
    if earlier.get("digest") == digest and all(map(Path.exists, files)):
        return
    if directory.exists():
        shutil.rmtree(directory)
    directory.mkdir(parents=True)
    drawing: dict[str, Any] = {"digest": digest, "pictures": {}} | _read_series(products)
    for name, picture in (
        *_draw_brains(products),
        *_draw_carpet(products),
        *_draw_matrices(products, drawing),
    ):
        if simulated and picture.mode != "RGBA":
            stamp_simulated(picture)
        file = f"{name}.png" if picture.mode == "P" else f"{name}.webp"
        with write_atomically(directory / file) as scratch:
            picture.save(scratch, lossless=picture.mode == "RGBA", method=1, compress_level=4)
        drawing["pictures"][name] = {"file": file, "size": picture.size}
    write_json(directory / _INDEX, drawing)


def _draw_brains(products: Products) -> Pictures:
    """Only the brain and its immediate surround are ever opened, so no picture shows a face."""
    references = {"t1w": "labels", "boldref": "bold_labels", "dwiref": "dwi_labels"}
    if not references.keys() & products.keys():
        return
    from cdhgc.imaging.volume import Volume
    from cdhgc.report.images.slices import Mosaic, draw_projections

    for reference, labels in references.items():
        if reference not in products or not (brain := Volume.load(products[reference])).data.any():
            continue
        mosaic = Mosaic.of(brain)
        surround = products.get(f"{reference}_surround")
        yield reference, mosaic.grey(Volume.load(surround) if surround else brain, brain)
        yield f"{reference}_mask", mosaic.outline(brain.like(brain.data != 0), "#ff6b57")
        if labels in products:
            yield f"{reference}_regions", mosaic.regions(Volume.load(products[labels]))
        if reference == "t1w" and "tissues" in products:
            tissues = Volume.load(products["tissues"])
            yield "t1w_white", mosaic.outline(tissues.like(tissues.data == 3), "#2f8fff")
        if reference == "dwiref" and "colour_fa" in products:
            yield "colour_fa", mosaic.coloured(Volume.load(products["colour_fa"]))
    # Format 1 derivatives without `tract_colours` hold the colours in `tract_density`.
    path = products.get("tract_colours") or products.get("tract_density")
    if path and (tracts := Volume.load(path)).data.any():
        yield "tracts", draw_projections(tracts)


def _draw_carpet(products: Products) -> Pictures:
    if "timeseries" in products:
        signals = read_table(products["timeseries"]).astype(float)
        scores = ((signals - signals.mean()) / signals.std()).to_numpy().T
        size = (max(1400, scores.shape[1]), max(270, len(scores)))
        yield "carpet", draw_heatmap((scores / CARPET_SD + 1) / 2, palette.GREYS, size)


def _draw_matrices(products: Products, drawing: dict[str, Any]) -> Pictures:
    for modality in ("fc", "sc"):
        if modality not in products:
            continue
        matrix = read_own_matrix(products[modality])
        size = (len(matrix) * -(-_MATRIX_PIXELS // len(matrix)),) * 2
        if modality == "fc":
            yield "fc", draw_heatmap((matrix + 1) / 2, palette.DIVERGING, size)
            continue
        low, high = drawing["sc_range"] = find_positive_range(matrix)
        scaled = np.log(np.maximum(matrix, low) / low) / np.log(high / low)
        # The weakest connection must still differ from none.
        yield (
            "sc",
            draw_heatmap(np.where(matrix == 0, 0, 0.2 + 0.8 * scaled), palette.SEQUENTIAL, size),
        )


def _read_series(products: Products) -> dict[str, Any]:
    series: dict[str, Any] = {}
    if "motion" in products:
        motion = read_table(products["motion"])
        columns = (
            motion.filter(regex="^((trans|rot)_[xyz]|framewise_displacement|dvars)$")
            .bfill()
            .fillna(0)
        )
        series["motion"] = columns.round(5).to_dict("list") | {
            "censored": np.flatnonzero(motion["censored"]),
            "outliers": np.flatnonzero(motion.get("outlier_slices", 0)),
            "run_starts": np.flatnonzero(np.diff(pd.factorize(motion["run"])[0])) + 1,
        }
    for name in ("fc_coverage", "sc_coverage"):
        if name in products:
            series[name] = read_table(products[name])["coverage"].fillna(0).round(3).tolist()
    return series


def _digest_products(products: Products, simulated: bool) -> str:
    digest = hashlib.sha256(_read_source() + repr((sorted(products), simulated)).encode())
    for _, path in sorted(products.items()):
        digest.update(path.read_bytes())
    return digest.hexdigest()


@cache
def _read_source() -> bytes:
    return b"".join(path.read_bytes() for path in sorted(Path(__file__).parent.glob("*.py")))
