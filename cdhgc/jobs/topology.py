"""Binarise one session's fibre counts."""

from dataclasses import asdict, dataclass
from pathlib import Path

import numpy as np

from cdhgc.dataset.atlas import load_atlas
from cdhgc.dataset.derivatives import find_product, read_status, record_stage
from cdhgc.dataset.edges import extract_edges
from cdhgc.dataset.files import read_own_matrix, write_matrix
from cdhgc.imaging.settings import TopologySettings
from cdhgc.imaging.topology import binarise_counts


@dataclass(frozen=True)
class Job:
    root: Path
    stem: str
    atlas: str
    settings: TopologySettings

    def run(self) -> None:
        atlas, counts = load_atlas(self.atlas), find_product(self.root, self.stem, "sc", "sc")
        with record_stage(
            self.root,
            self.stem,
            "topology",
            atlas=atlas.name,
            settings=asdict(self.settings),
            sources=[counts] if counts else [],
        ) as recorder:
            if counts is None:
                sc = read_status(self.root, self.stem, "sc")
                recorder.result.status, recorder.result.reason = sc.status, sc.reason
                return
            graph = binarise_counts(read_own_matrix(counts), self.settings)
            density = np.nanmean(extract_edges(graph))
            recorder.result.measures["topology_density"] = round(float(density), 4)
            with recorder.open_product("topology") as path:
                write_matrix(path, graph, atlas.names)
