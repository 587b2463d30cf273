"""The paper's model and its ablations, as Classifiers."""

from collections.abc import Iterable
from dataclasses import asdict, fields
from functools import partial
from typing import Any

import numpy as np
import torch

from cdhgc.models.cdhgc import CDHGC, Architecture
from cdhgc.models.network import Batch
from cdhgc.models.plus import CompactCDHGC
from cdhgc.study.classifiers.network import (
    NetworkClassifier,
    convert_to_log_odds,
    to_array,
    to_tensors,
)
from cdhgc.study.classifiers.protocol import Hyperedges
from cdhgc.study.cohort import Cohort
from cdhgc.study.model_settings import ModelSettings


class CdhgcClassifier(NetworkClassifier):
    network: CDHGC

    def __init__(self, settings: ModelSettings, *, seed: int, device: str, **ablation: Any) -> None:
        names = {field.name for field in fields(Architecture)}
        chosen = {k: v for k, v in asdict(settings).items() if k in names and v is not None}
        self.design = Architecture(**chosen, **ablation)
        make_network = partial(CDHGC, design=self.design)
        super().__init__(make_network, ("fc", "sc"), settings.epochs, seed=seed, device=device)

    @torch.enable_grad()
    def region_evidence(self, cohort: Cohort) -> np.ndarray:
        """A column's deviations from the training mean, times the log-odds' slope in them.

        Not a row's: the first convolution averages similar rows, and so blurs whose they are.
        """
        means, evidence = to_tensors(self.means, self.device), []
        for batch in self._matrices(cohort):
            fc, sc = (batch[name].requires_grad_() for name in ("fc", "sc"))
            total = convert_to_log_odds(self.network(self.network.prepare(batch))).sum()
            slopes = torch.autograd.grad(total, (fc, sc), materialize_grads=True)
            terms = slopes[0] * (fc - means["fc"]) + slopes[1] * (sc - means["sc"])
            evidence.append(to_array(terms.sum(dim=1)))
        return np.concatenate(evidence)

    def hyperedges(self, cohort: Cohort) -> Hyperedges:
        return collect_hyperedges(self.network, map(self.network.prepare, self._matrices(cohort)))


@torch.no_grad()
def collect_hyperedges(network: CDHGC | CompactCDHGC, inputs: Iterable[Batch]) -> Hyperedges:
    """The last layer's hyperedges, with the mean of each one's feature over its channels."""
    sizes = network.design.sizes
    members, means = [], []
    for batch in inputs:
        joint, families, features = network.embed(batch)
        scans, regions, _ = joint.shape
        members.append(torch.full((scans, len(sizes), regions, max(sizes.values())), -1))
        means.append(torch.full((scans, len(sizes), regions), torch.nan))
        for index, (family, k) in enumerate(sizes.items()):
            found = families[family].cpu()
            position = (torch.arange(scans)[:, None], index, found[..., 0])
            members[-1][..., :k][position] = found
            means[-1][position] = features[family].mean(dim=2).cpu()
    return Hyperedges(tuple(sizes), torch.cat(members).numpy(), torch.cat(means).numpy())
