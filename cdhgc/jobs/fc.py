"""Turn one session's BOLD runs into region time series and functional connectivity."""

from contextlib import suppress
from dataclasses import dataclass

import pandas as pd

from cdhgc.dataset.atlas import Atlas
from cdhgc.dataset.bids.scans import Run
from cdhgc.dataset.derivatives import Recorder
from cdhgc.dataset.files import write_matrix, write_table
from cdhgc.errors import UnusableScanError
from cdhgc.imaging.settings import BoldSettings
from cdhgc.jobs.scan import ScanJob, save_coverage, save_images


@dataclass(frozen=True, kw_only=True)
class Job(ScanJob):
    stage, modality = "fc", "BOLD"

    runs: tuple[Run, ...]
    settings: BoldSettings

    def run(self) -> None:
        self.attempt([echo for run in self.runs for echo in run.echoes], self._compute_connectome)

    def _compute_connectome(self, recorder: Recorder, atlas: Atlas) -> None:
        from cdhgc.imaging.bold.connectivity import extract_signals
        from cdhgc.imaging.masks import extract_surround

        if not self.overrule:
            self._require_length(recorder)
        notes = recorder.result.notes
        signals = extract_signals(self.runs, self.standard(atlas), self.settings, notes)
        surround = extract_surround(
            signals.unmasked, signals.reference.like(signals.reference.data != 0)
        )
        save_images(
            recorder,
            boldref=signals.reference,
            boldref_surround=surround,
            bold_labels=signals.labels,
        )
        start_times = signals.start_times
        save_coverage(recorder, "fc_coverage", atlas, signals.coverage)
        with recorder.open_product("motion") as path:
            write_table(path, signals.motion.astype({"censored": int}))
        with recorder.open_product(
            "timeseries", StartTime=start_times[0], RunStartTimes=start_times
        ) as path:
            write_table(path, pd.DataFrame(signals.timeseries, columns=atlas.names))
        self.judge(recorder, signals.measures)
        with recorder.open_product("fc") as path:
            write_matrix(path, signals.fc, atlas.names)

    def _require_length(self, recorder: Recorder) -> None:
        """Headers alone can show that the runs are too short."""
        from cdhgc.imaging.bold.preprocessing import compute_duration

        lengths = []
        for run in self.runs:
            with suppress(UnusableScanError):  # Reported when the run itself is read.
                lengths.append(compute_duration(run, self.settings.drop_volumes))
        if len(lengths) == len(self.runs):
            self.judge(recorder, {"seconds": sum(lengths)})
