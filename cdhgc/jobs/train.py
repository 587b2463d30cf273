"""Cross-validate one model, in one or more repeats."""

from dataclasses import dataclass
from pathlib import Path

from cdhgc.study.model_settings import ModelSettings
from cdhgc.study.settings import Protocol


@dataclass(frozen=True)
class Job:
    task: Path
    model: str
    repeats: tuple[int, ...]
    protocol: Protocol
    training: ModelSettings
    device: str

    def run(self) -> None:
        from cdhgc.study.training.crossvalidation import (
            cross_validate,
            get_folds_directory,
            load_training,
        )
        from cdhgc.study.training.pipeline import Learner

        learner = Learner(self.model, self.protocol, self.training, self.device)
        runs = cross_validate(load_training(self.task, self.protocol), learner, self.repeats)
        for repeat, held_out in zip(self.repeats, runs, strict=True):
            held_out.save(get_folds_directory(self.task, self.model, repeat))
