"""Label one session's T1w with the atlas."""

from dataclasses import dataclass

import pandas as pd

from cdhgc.dataset.atlas import Atlas
from cdhgc.dataset.bids.scans import Scan
from cdhgc.dataset.derivatives import Recorder
from cdhgc.dataset.files import write_table
from cdhgc.imaging.settings import AnatSettings
from cdhgc.jobs.scan import ScanJob, save_images


@dataclass(frozen=True, kw_only=True)
class Job(ScanJob):
    stage, modality = "anat", "T1w"

    t1w: Scan | None
    settings: AnatSettings

    def run(self) -> None:
        self.attempt([self.t1w] if self.t1w else [], self._label)

    def _label(self, recorder: Recorder, atlas: Atlas) -> None:
        from nibabel import orientations

        from cdhgc.dataset.bids.images import read_header
        from cdhgc.imaging.anat.anatomy import TISSUE_NAMES, Anatomy, segment_t1w
        from cdhgc.imaging.masks import extract_surround
        from cdhgc.imaging.volume import Volume
        from cdhgc.imaging.wraparound import read_magnitude

        assert self.t1w
        header = read_header(self.t1w)
        recorder.result.notes += header.notes
        if header.volumes > 1:
            recorder.result.notes.append(
                f"{self.t1w.path.name}: used the first of its {header.volumes} volumes."
            )
        t1w = Volume(
            read_magnitude(self.t1w, header, recorder.result.notes, 1), header.affine
        ).frame(0)
        anatomy, match = segment_t1w(t1w, Anatomy.of_template(atlas))

        def to_stored_grid(image: Volume) -> Volume:
            """Use the T1w's own grid and axis order, so that any tool can overlay the two."""
            order = orientations.ornt_transform(
                orientations.axcodes2ornt("RAS"), header.orientation
            )
            data = orientations.apply_orientation(image.onto(t1w, order=0).data, order)
            return Volume(data, header.stored_affine)

        save_images(
            recorder,
            t1w=anatomy.brain,
            t1w_surround=extract_surround(t1w, anatomy.brain.like(anatomy.mask)),
            tissues=to_stored_grid(anatomy.tissues),
            labels=to_stored_grid(anatomy.labels),
        )
        for product, names in (("tissue_table", TISSUE_NAMES), ("label_table", atlas.names)):
            with recorder.open_product(product) as path:
                write_table(path, pd.DataFrame({"index": range(1, len(names) + 1), "name": names}))
        brain_ml = round(anatomy.mask.sum() * anatomy.brain.voxel_mm3 / 1000)
        self.judge(recorder, {"match": round(match, 4), "brain_ml": brain_ml})
