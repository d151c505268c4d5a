"""Network heads that estimate an outbreak's rates and each node's marginal event times, as logistic distributions.

The autoregressive proposal learns each decision conditional on the later ones, which carries almost no information on
the outbreak's speed: over a hundred steps, its samples drift by dozens of steps. The chains of an outbreak with many
generations are therefore initialized from these estimates instead.
"""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from hermes_pl.data import EventTimeBounds
from hermes_pl.model.parameters import INFECTION_RATE, RECOVERY_RATE
from hermes_pl.model.progression import BASE_EVENT_COUNT
from hermes_pl.proposal.features import MAX_NODE_FEATURE_COUNT
from hermes_pl.proposal.pooling import pool_mean_and_max

ESTIMATED_RATE_ROWS = [INFECTION_RATE, RECOVERY_RATE]  # Rows of the estimated rates in the parameter vector.

_TYPICAL_LOG_RATE = -2.0  # The untrained estimate of the log of a hazard per step.
_MIN_SCALE = 0.005  # Lower bound on a logistic scale, which keeps the losses finite.


class LogisticEstimates(NamedTuple):
    """Logistic distributions. The last axis of each array holds the location and the scale."""

    rates: np.ndarray  # (rate, 2), for the log of each hazard in `ESTIMATED_RATE_ROWS`.
    times: np.ndarray  # (node, event, 2), in steps, including the sink.

    @classmethod
    def from_relative_times(
        cls, rates: np.ndarray, relative_times: np.ndarray, bounds: EventTimeBounds
    ) -> LogisticEstimates:
        """Convert `relative_times`, which exclude the sink and run from 0 to 1 between `bounds`, to steps."""
        earliest, latest = (np.transpose(side) for side in bounds.ends)
        times = np.pad(relative_times, ((0, 1), (0, 0), (0, 0))) * (latest - earliest)[..., None]
        times[..., 0] += earliest
        return cls(rates, times)


class _LogisticHead(nn.Module):
    """An MLP with a skip connection from the features, which predicts `output_count` logistic distributions."""

    def __init__(self, state_width: int, hidden_width: int, output_count: int) -> None:
        super().__init__()
        self.hidden = nn.Sequential(nn.Linear(state_width + MAX_NODE_FEATURE_COUNT, hidden_width), nn.SiLU())
        self.last = nn.Linear(hidden_width + MAX_NODE_FEATURE_COUNT, 2 * output_count)
        nn.init.zeros_(self.last.weight)
        nn.init.zeros_(self.last.bias)

    def forward(self, states: Tensor, x: Tensor) -> tuple[Tensor, Tensor]:
        """Return the (row, output_count) locations and scales. Features omitted from the end of `x` count as 0."""
        x = functional.pad(x.to(states.dtype), (0, MAX_NODE_FEATURE_COUNT - x.shape[1]))
        hidden = self.hidden(torch.cat([states, x], dim=1))
        location, raw_scale = self.last(torch.cat([hidden, x], dim=1)).float().chunk(2, dim=1)
        return location, functional.softplus(raw_scale - 1.5) + _MIN_SCALE


class Estimator(nn.Module):
    """Estimates the rates and the event times from the node embeddings and the node features `x`."""

    def __init__(self, embedding_width: int) -> None:
        super().__init__()
        self.by_graph = _LogisticHead(2 * embedding_width, 96, len(ESTIMATED_RATE_ROWS))
        self.by_node = _LogisticHead(embedding_width, 48, BASE_EVENT_COUNT)

    def rates(self, embedding: Tensor, x: Tensor, batch: Tensor | None = None) -> Tensor:
        """Return the (graph, rate, 2) location and scale of the log of each hazard in `ESTIMATED_RATE_ROWS`."""
        feature_means = pool_mean_and_max(x, batch)[:, : x.shape[1]]
        location, scale = self.by_graph(pool_mean_and_max(embedding, batch).asinh(), feature_means)
        return torch.stack([location / 2 + _TYPICAL_LOG_RATE, scale], dim=2)

    def times(self, embedding: Tensor, x: Tensor) -> Tensor:
        """Return the (node, event, 2) location and scale of each time, on a scale from 0 to 1 between its bounds."""
        location, scale = self.by_node(embedding, x)
        return torch.stack([location / 8 + 0.5, scale], dim=2)


def compute_rate_loss(estimates: Tensor, log_hazards: Tensor) -> Tensor:
    """Return the negative log-density of the true `log_hazards`, summed over rates and averaged over graphs.

    `estimates` is the output of `Estimator.rates`. `log_hazards` has the shape (graph, rate); NaN values are ignored.
    """
    location, scale = estimates.unbind(dim=2)
    z_score = (log_hazards.nan_to_num() - location) / scale
    loss = z_score + 2 * functional.softplus(-z_score) + scale.log()
    return (loss * log_hazards.isfinite()).sum() / len(loss)


def compute_time_loss(estimates: Tensor, intervals: Tensor) -> Tensor:
    """Return the negative log-probability that each event time lies in its interval, summed over nodes and events.

    `estimates` is the output of `Estimator.times`. `intervals` holds (node, event, 2) lower and upper relative times.
    """
    lower, upper = ((intervals - estimates[..., :1]) / estimates[..., 1:]).unbind(dim=2)
    # A numerically stable form of -log(sigmoid(upper) - sigmoid(lower)).
    return (functional.softplus(lower) + functional.softplus(-upper) - torch.log(-torch.expm1(lower - upper))).sum()
