"""Cross-validate one model on shuffled labels, many times."""

from dataclasses import dataclass
from pathlib import Path

from cdhgc.study.model_settings import ModelSettings
from cdhgc.study.settings import Protocol


@dataclass(frozen=True)
class Job:
    task: Path
    model: str
    permutations: int
    protocol: Protocol
    training: ModelSettings
    device: str

    def run(self) -> None:
        import pandas as pd

        from cdhgc.dataset.files import write_table
        from cdhgc.study.evaluation.permutation import compute_null_aucs
        from cdhgc.study.training.crossvalidation import load_training
        from cdhgc.study.training.pipeline import Learner

        cohort = load_training(self.task, self.protocol)
        learner = Learner(self.model, self.protocol, self.training, self.device)
        null = pd.DataFrame({"auc": list(compute_null_aucs(cohort, learner, self.permutations))})
        write_table(self.task / "permutations" / f"{self.model}.tsv", null)
