"""The network head that maps node embeddings to a log-weight for each possible value of each unobserved event time."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from hermes_pl.proposal.correction.cells import CELL_FEATURE_COUNT, TIME_FEATURE_COUNT
from hermes_pl.proposal.correction.encoding import FeatureEncoding, get_encoded_width
from hermes_pl.proposal.correction.histograms import NodeTimeHistograms
from hermes_pl.proposal.features import NODE_FEATURE_COUNT

HIDDEN_WIDTH = 48
MAX_LOG_WEIGHT = 15.0  # Bounds the magnitude, so that every history that the evidence allows has a positive weight.


class Correction(nn.Module):
    """An MLP that predicts the log-weight of each (event, node, time) cell. Before training, every weight is 1.

    Args:
        embedding_width: The size of the network's node embeddings.
        encoded_width: The number of encoded node features.
        histograms: The recorded cases' labels and event times. None if loaded from a checkpoint whose correction is
            not applied.
        encoding: The encoding of the node features, including their most frequent levels. None in the same case.

    Attributes:
        trusted: False if the latest validation did not show an improvement. The correction is then not applied.
    """

    trusted: Tensor

    def __init__(
        self,
        embedding_width: int,
        encoded_width: int,
        histograms: NodeTimeHistograms | None,
        encoding: FeatureEncoding | None,
    ) -> None:
        super().__init__()
        self.coded_width = encoded_width
        self.habits = histograms
        self.coding = encoding
        self.nodes = nn.Linear(embedding_width + NODE_FEATURE_COUNT + encoded_width, HIDDEN_WIDTH)
        self.cells = nn.Linear(CELL_FEATURE_COUNT, HIDDEN_WIDTH, bias=False)
        self.mix = nn.Linear(HIDDEN_WIDTH, HIDDEN_WIDTH)
        self.out = nn.Linear(HIDDEN_WIDTH + CELL_FEATURE_COUNT, 1, bias=False)
        nn.init.zeros_(self.out.weight)
        # Bilinear interaction weights of the encoded features and the time features. Without this direct path, the
        # histograms would leave the encoded features little to explain.
        self.tilts = nn.Parameter(torch.zeros(encoded_width, TIME_FEATURE_COUNT)) if encoded_width else None
        self.register_buffer("trusted", torch.tensor(True))

    def node_states(self, embedding: Tensor, x: Tensor, encoded_features: Tensor) -> Tensor:
        """Return the per-node terms that all cells of a node share.

        Each row holds `HIDDEN_WIDTH` pre-activations, followed by the node's `TIME_FEATURE_COUNT` coefficients of the
        time features if there are encoded features.

        Args:
            embedding: The (node, embedding_width) output of the GNN.
            x: The (node, feature) input of the GNN.
            encoded_features: The user's (node, encoded_width) features.
        """
        normalized = functional.layer_norm(embedding, embedding.shape[1:])
        inputs = [
            tensor.to(self.out.weight.dtype) for tensor in (normalized, x[:, :NODE_FEATURE_COUNT], encoded_features)
        ]
        states = self.nodes(torch.cat(inputs, dim=1))
        return states if self.tilts is None else torch.cat([states, inputs[-1] @ self.tilts], dim=1)

    def forward(self, node_states: Tensor, node: Tensor, features: Tensor) -> Tensor:
        """Return each cell's log-weight, from its row `node` of `node_states` and its row of `features`."""
        features = features.to(self.out.weight.dtype)
        states = node_states.index_select(0, node)
        hidden = functional.silu(states[:, :HIDDEN_WIDTH] + self.cells(features))
        log_weights = self.out(torch.cat([hidden + functional.silu(self.mix(hidden)), features], dim=1))[:, 0].float()
        if self.tilts is not None:
            log_weights = log_weights + (states[:, HIDDEN_WIDTH:] * features[:, :TIME_FEATURE_COUNT]).sum(dim=1)
        return MAX_LOG_WEIGHT * torch.tanh(log_weights / MAX_LOG_WEIGHT)

    def accepts_coding(self, encoding: FeatureEncoding) -> bool:
        """Return whether `encoding` equals the one used in training, or has its width if that one was not saved."""
        return self.coded_width == get_encoded_width(encoding) if self.coding is None else self.coding == encoding

    def to_metadata(self) -> dict[str, Any]:
        """Return what a checkpoint needs besides the weights. Personal data is included only if it is used."""
        if self.habits is None or not self.trusted:
            return {"coded_width": self.coded_width}
        return {"habits": self.habits.to_dict(), "coding": self.coding}

    @classmethod
    def from_metadata(cls, embedding_width: int, metadata: dict[str, Any]) -> Correction:
        """Build a correction with untrained weights from the output of `to_metadata`."""
        if "habits" not in metadata:
            return cls(embedding_width, metadata["coded_width"], None, None)
        encoding = metadata["coding"]
        histograms = NodeTimeHistograms.from_dict(metadata["habits"])
        return cls(embedding_width, get_encoded_width(encoding), histograms, encoding)
