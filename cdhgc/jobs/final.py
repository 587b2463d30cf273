"""Train one model on everyone, and save the directory that `cdhgc predict` takes."""

from dataclasses import dataclass
from pathlib import Path

from cdhgc.study.model_settings import ModelSettings
from cdhgc.study.settings import Protocol


@dataclass(frozen=True)
class Job:
    task: Path
    model: str
    protocol: Protocol
    training: ModelSettings
    device: str

    def run(self) -> None:
        from cdhgc.study.inference.final import write_final_model
        from cdhgc.study.training.pipeline import Learner

        write_final_model(self.task, Learner(self.model, self.protocol, self.training, self.device))
