"""CDHGC as the paper describes it. docs/models.md has the equations and their readings."""

from dataclasses import dataclass, replace

from torch import Tensor, nn
from torch.nn.functional import layer_norm, pad

from cdhgc.models.convolution import CrossModalConvolution
from cdhgc.models.dropout import DrawnDropout
from cdhgc.models.hypergraph import (
    build_incidence,
    build_propagation,
    build_readout,
    compute_distances,
    count_hops,
    find_hubs,
    find_nearest,
    gather_rows,
    scale_sc,
)
from cdhgc.models.network import Batch, Network, Recipe

Families = dict[str, Tensor]


@dataclass(frozen=True)
class Architecture:
    """The paper's symbols and our readings of it, as in ModelSettings, and then the ablations.

    `families` are the hyperedges in use: `t-knn`, `tcs`, or the `static` functional hypergraph.
    Without `cross_modal`, the attention's queries and keys are both the joint features.
    """

    k1: int = 5
    k2: int = 3
    k3: int = 8
    m: int = 3
    k4: int = 5
    layers: int = 2
    width: int = 64
    dropout: float = 0.5
    normalisation: str = "mean"
    first_input: str = "convolved"
    query: str = "joint"
    adjacent: str = "incident"
    layer_norm: bool = True
    families: tuple[str, ...] = ("t-knn", "tcs")
    cross_modal: bool = True

    @property
    def sizes(self) -> dict[str, int]:
        sizes = {"static": self.k1, "t-knn": self.k2, "tcs": self.k4}
        return {family: sizes[family] for family in self.families}


class CDHGC(Network):
    recipe = Recipe(learning_rate=1e-4, weight_decay=1e-4, batch_size=16)

    def __init__(self, regions: int, design: Architecture) -> None:
        super().__init__()
        self.design = design
        self.form = regions, replace(design, m=0)  # The hop limit acts in `prepare` alone.
        width = design.width
        # The extra input is the bias, which is convolved along with the features.
        self.functional = nn.Linear(regions + 1, width, bias=False)
        self.structural = nn.Linear(regions + 1, width, bias=False)
        self.layers = nn.ModuleList()
        for layer in range(design.layers):
            joint = regions if layer == 0 and design.first_input == "raw" else width
            other = width if design.cross_modal else joint
            widths = (joint, other, joint) if design.query == "joint" else (other, joint, joint)
            centred = design.adjacent == "centred"
            self.layers.append(CrossModalConvolution(widths, width, design.sizes, centred=centred))
        self.readout = build_readout(regions, width)
        self.dropout = DrawnDropout(regions, width, design.dropout, design.layers)

    def prepare(self, matrices: Batch) -> Batch:
        design = self.design
        static, functional = self._convolve(matrices["fc"])
        _, structural = self._convolve(scale_sc(matrices["sc"]))
        if design.first_input == "raw":
            functional = matrices["fc"]
        inputs = {"functional": functional, "structural": structural, "static": static}
        return inputs | compute_topology_guides(matrices["topology"], design)

    def forward(self, batch: Batch) -> Tensor:
        return self.readout(self.embed(batch)[0])

    def embed(self, batch: Batch) -> tuple[Tensor, Families, Families]:
        """After the last layer: the regions' features, the hyperedges and their features."""
        design = self.design
        joint = batch["functional"]
        if design.first_input == "convolved":
            joint = self.functional(joint).relu()
        structural = self._normalise(self.structural(batch["structural"]).relu())
        for index, layer in enumerate(self.layers):
            families = self.hyperedges(joint, batch)
            own = self._normalise(joint)
            other = structural if design.cross_modal else own
            queries, keys = (own, other) if design.query == "joint" else (other, own)
            joint, features = layer(queries, keys, joint, families)
            joint = self.dropout(joint.relu(), batch.get("draws"), index)
        return joint, families, features

    def hyperedges(self, joint: Tensor, batch: Batch) -> Families:
        return generate_hyperedges(joint, batch, self.design)

    def _convolve(self, rows: Tensor) -> tuple[Tensor, Tensor]:
        """A modality's KNN hyperedges, and the half of its convolution that has no weights."""
        members = find_nearest(compute_distances(rows), self.design.k1)
        weights = build_incidence(members, rows.shape[1]).to(rows.dtype)
        spread = build_propagation(weights, symmetric=self.design.normalisation == "symmetric")
        return members, spread @ pad(rows, (0, 1), value=1)

    def _normalise(self, features: Tensor) -> Tensor:
        return layer_norm(features, features.shape[-1:]) if self.design.layer_norm else features


def compute_topology_guides(topology: Tensor, design: Architecture) -> Batch:
    """The hubs, the regions too far from each, and the first region of each region's component."""
    hops, centres = count_hops(topology), find_hubs(topology, design.k3)
    from_hub = gather_rows(hops, centres)
    return {
        "hubs": centres,
        "far_from_hub": (from_hub < 0) | (from_hub > design.m),
        "component": hops.clamp_max(0).argmax(dim=2),
    }


def generate_hyperedges(joint: Tensor, batch: Batch, design: Architecture) -> Families:
    """Topology-guided dynamic hypergraph generation. No gradient flows through it."""
    if design.families == ("static",):
        return {"static": batch["static"]}
    distance = compute_distances(joint)
    families = {}
    if "t-knn" in design.families:
        unreachable = batch["component"][:, None] != batch["component"][..., None]
        families["t-knn"] = find_nearest(distance, design.k2, barred=unreachable)
    if "tcs" in design.families:
        from_hub = gather_rows(distance, batch["hubs"])
        families["tcs"] = find_nearest(from_hub, design.k4, batch["hubs"], batch["far_from_hub"])
    return families
