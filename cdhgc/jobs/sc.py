"""Turn one session's DWI runs into fibre counts, lengths and FA between regions."""

from dataclasses import dataclass

import numpy as np

from cdhgc.dataset.atlas import Atlas
from cdhgc.dataset.bids.scans import Run
from cdhgc.dataset.derivatives import Recorder
from cdhgc.dataset.files import write_matrix
from cdhgc.errors import UnusableScanError
from cdhgc.imaging.settings import DwiSettings
from cdhgc.jobs.scan import ScanJob, save_coverage, save_images


@dataclass(frozen=True, kw_only=True)
class Job(ScanJob):
    stage, modality = "sc", "DWI"

    runs: tuple[Run, ...]
    settings: DwiSettings

    def run(self) -> None:
        self.attempt([run.scan for run in self.runs], self._compute_connectome)

    def _compute_connectome(self, recorder: Recorder, atlas: Atlas) -> None:
        from nibabel.streamlines import LazyTractogram, TckFile

        from cdhgc.imaging.dwi.connectivity import fit_fibre_model
        from cdhgc.imaging.masks import extract_surround

        fibres = fit_fibre_model(
            self.runs, self.standard(atlas), self.settings, recorder.result.notes
        )
        b0, labels = fibres.diffusion.image(fibres.diffusion.b0), fibres.coregistration.labels
        save_images(recorder, dwiref=b0, dwi_labels=labels, colour_fa=fibres.colour_fa)
        surround = extract_surround(fibres.diffusion.unmasked_b0, fibres.diffusion.mask)
        save_images(recorder, dwiref_surround=surround)
        save_coverage(recorder, "sc_coverage", atlas, fibres.coverage)
        self.judge(recorder, fibres.measures)

        tally = fibres.make_tally()
        batches = map(tally.add, fibres.streamlines(self.settings))
        if self.settings.save_streamlines:
            lines = (line for batch in batches for line in fibres.map_to_world(batch))
            with recorder.open_product("streamlines") as path:
                TckFile(LazyTractogram(lambda: lines, affine_to_rasmm=np.eye(4))).save(path)
        for _ in batches:
            pass
        save_images(
            recorder, tract_density=tally.get_density(), tract_colours=tally.compute_colours()
        )
        matrices = tally.matrices(fibres.covered)
        connecting = int(np.nansum(matrices["sc"]) / 2)
        self.judge(recorder, {"streamlines": tally.streamlines, "connecting": connecting})
        if not connecting:
            raise UnusableScanError("no streamline joins two regions")
        for product, matrix in matrices.items():
            with recorder.open_product(product) as path:
                write_matrix(path, matrix, atlas.names)
