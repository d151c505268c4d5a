"""The masked proposal as a `torch.distributions.Distribution`."""

from collections.abc import Sequence
from typing import ClassVar

import numpy as np
import pandas as pd
import torch
from torch import Tensor
from torch.distributions import Distribution, constraints
from torch.nn import functional

from hermes_pl.data import History
from hermes_pl.data.model_data import ModelData
from hermes_pl.errors import InputError
from hermes_pl.proposal.autoregressive import (
    BASIS_SIZE,
    LOGIT_LIMIT,
    BernoulliDecisions,
    Proposal,
    build_uniform_coefficients,
)
from hermes_pl.proposal.mask import Mask


def compute_choice_log_probabilities(coefficients: Tensor, row: Tensor, basis: Tensor, outcomes: Tensor) -> Tensor:
    """Return the log-probability of each decision in a `BernoulliDecisions`.

    The logits are clipped as in `sample_history`. The gradient ignores the clipping (a straight-through estimator), so
    that a saturated wrong prediction can still be trained.

    Args:
        coefficients: The network's (node, event, BASIS_SIZE) output.
        row: Each decision's row of the flattened `coefficients`, `2 * node + event`.
        basis: The (decision, BASIS_SIZE) features.
        outcomes: 1 where the event occurred at the decision's time, and 0 where it was earlier.
    """
    logits = (coefficients.reshape(-1, BASIS_SIZE).index_select(0, row) * basis).sum(dim=1)
    logits = logits + (logits.clamp(-LOGIT_LIMIT, LOGIT_LIMIT) - logits).detach()
    return -functional.binary_cross_entropy_with_logits(logits, outcomes.to(logits.dtype), reduction="none")


class HistoryDistribution(Distribution):
    """The proposal Q over the histories that the observations and the contacts allow.

    A history is an integer tensor (node, 2) of infection and recovery steps, with `end + 1` for never. A node that is
    immune from the start has the steps (0, 0). Sampling follows `torch.manual_seed`.

    Args:
        data: The model data of the nodes that may be infected.
        mask: Their feasibility mask.
        coefficients: The network's (node, event, BASIS_SIZE) output for those nodes. `log_prob` is differentiable with
            respect to it.
        labels: The labels of all nodes.
        is_immune: Whether each of all nodes is immune from the start.

    Attributes:
        labels: The label of each row of a history.
        end: The last step.
    """

    arg_constraints: ClassVar[dict[str, constraints.Constraint]] = {}  # type: ignore[misc]
    support = constraints.independent(constraints.nonnegative_integer, 2)

    def __init__(
        self, data: ModelData, mask: Mask, coefficients: Tensor, labels: pd.Index, is_immune: np.ndarray
    ) -> None:
        super().__init__(event_shape=torch.Size([len(labels), 2]), validate_args=False)
        self.labels = labels
        self.end = data.end
        self.coefficients = coefficients
        self._node_indices = data.node_indices
        # The times of the nodes that are not in `data`.
        self._fixed_times = np.where(is_immune, 0, data.end + 1)[:, None].repeat(2, axis=1)
        host_coefficients = coefficients.detach().float().cpu().numpy()
        self._proposal = Proposal(data, mask, np.concatenate([host_coefficients, build_uniform_coefficients(1)]))

    def sample(self, sample_shape: Sequence[int] = ()) -> Tensor:  # type: ignore[override]
        """Return histories of shape (*sample_shape, node, 2), on the device of `coefficients`."""
        keys = torch.randint(2**32, (torch.Size(sample_shape).numel(),)).numpy().astype(np.uint32)
        times = self._expand_to_all_nodes(self._proposal.sample_histories(keys))
        return torch.from_numpy(times).view(*sample_shape, *self.event_shape).to(self.coefficients.device)

    def log_prob(self, value: Tensor) -> Tensor:
        """Return log Q of (..., node, 2) histories, which is `-inf` for any that `sample` never returns."""
        if value.shape[-2:] != self.event_shape:
            raise InputError(f"A history must have the shape {tuple(self.event_shape)}, not {tuple(value.shape[-2:])}.")
        times = value.detach().cpu().numpy().reshape(-1, *self.event_shape)
        # The padding is the sink, which is never infected.
        model_times = np.pad(times[:, self._node_indices], ((0, 0), (0, 1), (0, 0)), constant_values=self.end + 1)
        histories = History(*np.ascontiguousarray(model_times.clip(0, self.end + 1).transpose(2, 0, 1), np.int16))
        is_feasible = (self._expand_to_all_nodes(histories) == times).all(axis=(1, 2))
        is_feasible &= np.isfinite(self._proposal.compute_log_prob(histories)).all(axis=1)

        feasible_indices = np.flatnonzero(is_feasible)
        no_fixed_imports = np.zeros((1, 0), bool)
        decisions_by_history = [
            self._proposal.record_decisions(histories.take([index]), no_fixed_imports) for index in feasible_indices
        ]
        device = self.coefficients.device
        row, outcomes, basis = (
            torch.from_numpy(np.concatenate(column)).to(device)
            for column in zip(BernoulliDecisions.allocate(0), *decisions_by_history, strict=True)
        )
        log_terms = compute_choice_log_probabilities(self.coefficients, row, basis, outcomes)
        decision_counts = [len(decisions.row) for decisions in decisions_by_history]
        history_index = torch.from_numpy(np.repeat(feasible_indices, decision_counts)).to(device)
        log_totals = torch.from_numpy(np.where(is_feasible, 0, -np.inf)).to(log_terms)
        return log_totals.index_add(0, history_index, log_terms).view(value.shape[:-2])

    def _expand_to_all_nodes(self, histories: History) -> np.ndarray:
        """Return the (history, node, 2) times of all nodes, from the times of the nodes in the model data."""
        times = np.repeat(self._fixed_times[None], len(histories.infection), axis=0)
        times[:, self._node_indices] = np.stack(histories, axis=2)[:, :-1]
        return times
