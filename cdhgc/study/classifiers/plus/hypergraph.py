"""The hypergraph path: an ensemble of compact CDHGCs, each trained without one inner fold."""

import math

import numpy as np
import torch

from cdhgc.dataset.edges import extract_edges
from cdhgc.models.cdhgc import compute_topology_guides
from cdhgc.models.network import Batch
from cdhgc.models.plus import CompactCDHGC
from cdhgc.study.classifiers.features import build_edge_incidence
from cdhgc.study.classifiers.network import (
    concatenate_batches,
    convert_to_log_odds,
    get_weights,
    iterate_batches,
    make_targets,
    to_array,
    to_tensors,
)
from cdhgc.study.classifiers.paper import collect_hyperedges
from cdhgc.study.classifiers.plus.z_scores import ZScores
from cdhgc.study.classifiers.protocol import Hyperedges
from cdhgc.study.splits import make_inner_splits
from cdhgc.study.training.batched_fit import Fit
from cdhgc.study.training.devices import seed_torch
from cdhgc.study.training.fitting import (
    State,
    compute_mean_matrices,
    impute_matrices,
    nest_state,
    unnest_state,
)
from cdhgc.study.training.stack import Member

MEMBERS = 5
FUNCTIONAL_DENSITY = 0.2


class HypergraphPath:
    """The members share `epochs` between them. Without SC, the mean FC gives the topology."""

    def __init__(
        self, channels: tuple[str, ...], epochs: int, seed: int, device: torch.device
    ) -> None:
        self.channels = channels
        self.epochs = math.ceil(epochs / MEMBERS)
        self.seed = seed
        self.device = device
        self.members: list[CompactCDHGC] = []

    def start_fit(self, train: ZScores) -> Fit[np.ndarray]:
        """Gives each scan's score from the member that left that subject out."""
        cohort = train.cohort
        if "sc" in self.channels:
            self.topology = compute_mean_matrices(cohort, ["topology"])["topology"]
        else:
            fc = np.abs(compute_mean_matrices(cohort, ["fc"])["fc"]) * (1 - np.eye(train.regions))
            self.topology = (fc > np.quantile(extract_edges(fc), 1 - FUNCTIONAL_DENSITY)).astype(
                np.float32
            )
        inputs, (labels, weights) = self._prepare_inputs(train), make_targets(cohort, self.device)
        splits, members = make_inner_splits(cohort, MEMBERS, self.seed), []
        for index, (fit, _) in enumerate(splits):
            with seed_torch(self.seed + index) as generator:
                network = self._build_member()
            among = torch.from_numpy(fit)
            members.append(Member(network, inputs, labels, weights, among, self.epochs, generator))
            self.members.append(network)
        yield members
        self.histories = np.array([member.history for member in members])
        held_out = np.zeros(len(cohort))
        for network, (_, rows) in zip(self.members, splits, strict=True):
            held_out[rows] = self._score(network, {k: each[rows] for k, each in inputs.items()})
        return held_out

    def score(self, z_scores: ZScores) -> np.ndarray:
        inputs = self._prepare_inputs(z_scores)
        return np.mean([self._score(member, inputs) for member in self.members], axis=0)

    @torch.enable_grad()
    def region_evidence(self, z_scores: ZScores) -> np.ndarray:
        """Each z-score times the score's slope halfway between the subject and the mean."""
        evidence = []
        for batch in iterate_batches(self._prepare_inputs(z_scores), z_scores.regions):
            halfway = {name: (batch[name] / 2).requires_grad_() for name in self.channels}
            total = torch.stack(
                [convert_to_log_odds(member(batch | halfway)) for member in self.members]
            )
            slopes = torch.autograd.grad(total.mean(dim=0).sum(), list(halfway.values()))
            terms = [slope * batch[name] for name, slope in zip(halfway, slopes, strict=True)]
            evidence.append(
                to_array(torch.stack(terms).sum(dim=0)) @ build_edge_incidence(z_scores.regions)
            )
        return np.concatenate(evidence)

    def hyperedges(self, z_scores: ZScores) -> Hyperedges:
        """Those of the first member: the members' features are not comparable."""
        return collect_hyperedges(
            self.members[0], iterate_batches(self._prepare_inputs(z_scores), z_scores.regions)
        )

    def state(self) -> State:
        state = {"topology": self.topology, "histories": self.histories}
        for index, member in enumerate(self.members):
            state |= nest_state(str(index), get_weights(member))
        return state

    def restore(self, state: State) -> None:
        self.topology, self.histories = state["topology"], state["histories"]
        with seed_torch(self.seed):
            self.members = [self._build_member().eval() for _ in self.histories]
        for index, member in enumerate(self.members):
            member.load_state_dict(to_tensors(unnest_state(str(index), state), self.device))

    def _build_member(self) -> CompactCDHGC:
        return CompactCDHGC(len(self.topology), self.channels).to(self.device)

    def _prepare_inputs(self, z_scores: ZScores) -> Batch:
        scans = len(z_scores.cohort)
        if "sc" in self.channels:
            chunks = impute_matrices(z_scores.cohort, {"topology": self.topology})
            guides = concatenate_batches(map(self._compute_guides, chunks), scans)
        else:
            shared = self._compute_guides({"topology": self.topology[None]})
            guides = {name: guide.expand(scans, *guide.shape[1:]) for name, guide in shared.items()}
        return guides | to_tensors(
            {name: z_scores.edges[name] for name in self.channels}, self.device
        )

    def _compute_guides(self, matrices: State) -> Batch:
        return compute_topology_guides(
            to_tensors(matrices, self.device)["topology"], CompactCDHGC.design
        )

    @torch.no_grad()
    def _score(self, member: CompactCDHGC, inputs: Batch) -> np.ndarray:
        logits = [member(batch) for batch in iterate_batches(inputs, len(self.topology))]
        return to_array(convert_to_log_odds(torch.cat(logits)))
