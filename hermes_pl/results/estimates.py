"""Per-node posterior means, intervals and probabilities, computed from the accumulated marginal sums."""

from typing import NamedTuple

import numpy as np

from hermes_pl.backends.compiler.jit import device_function, kernel
from hermes_pl.data import EventTimeBounds, History
from hermes_pl.data.model_data import ModelData
from hermes_pl.mcmc.chains.marginals import MarginalOffsets
from hermes_pl.model.progression import INFECTION, INFECTIOUS

TAIL_PROBABILITY = 0.05  # Probability mass on each side of a 90% interval.


class Estimates(NamedTuple):
    """Marginal posterior estimates for the nodes of a `ModelData`, including the sink. Times are in steps."""

    happened: np.ndarray  # (event, node): probability that the event occurs by `end`
    mean: np.ndarray  # (event, node): mean time, conditional on the event occurring
    low: np.ndarray  # (event, node): lower end of the time's 90% interval
    high: np.ndarray  # (event, node): upper end of the time's 90% interval
    source: np.ndarray  # (node,): probability of being infected at time 0
    background: np.ndarray  # (node,): probability of infection by the background hazard
    events: np.ndarray  # (event, time): expected number of nodes, without the sink, with each time 0..end + 1

    @classmethod
    def from_marginal_sums(cls, data: ModelData, sums: np.ndarray, presymptomatic: int = 0) -> Estimates:
        """Compute the estimates from the marginal `sums`, which are laid out as in `MarginalOffsets`.

        The start of infectiousness counts as having occurred only if symptom onset, `presymptomatic` steps later, is
        by `data.end`.
        """
        offsets = MarginalOffsets.from_bounds(data.bounds)
        node_count = data.size
        event_count = len(data.bounds.earliest)
        happened, mean = np.zeros((2, event_count, node_count))
        low, high = np.zeros((2, event_count, node_count), np.int16)
        estimates = cls(
            happened, mean, low, high, np.zeros(node_count), np.zeros(node_count), np.zeros((event_count, data.end + 2))
        )
        cutoff_times = data.end - presymptomatic * (np.arange(event_count) == INFECTIOUS)
        _summarize_marginals(
            data.bounds, cutoff_times, offsets, sums.astype(float, copy=False), estimates, np.zeros(data.end + 2)
        )
        non_source_probability = (estimates.infected - estimates.source).clip(0)
        has_contacts = np.diff(data.incoming.offsets) > 0
        if data.transmission:
            has_contacts |= np.diff(data.transmission.memberships.offsets) > 0
        # The background and time sums come from different estimators, so Monte Carlo error could put the background
        # probability above `non_source_probability`.
        estimates.background[:] = np.where(
            has_contacts,
            np.minimum(sums[offsets.background :] / sums[-1], non_source_probability),
            non_source_probability,
        )
        return estimates

    @property
    def infected(self) -> np.ndarray:
        """Each node's probability of infection by `end`."""
        return self.happened[INFECTION]

    def infected_by(self, step: int) -> float:
        """Return the expected number of nodes infected by `step`, inclusive."""
        return float(self.events[INFECTION, : step + 1].sum())

    @property
    def rounded(self) -> History:
        """The rounded mean times (the paper's Eq. 20) of events with probability above 0.5, and end + 1 otherwise."""
        never = self.events.shape[1] - 1
        times = np.where(self.happened > 0.5, np.rint(self.mean), never).astype(np.int16)
        history = History.of(*np.maximum(times, times[INFECTION]))
        # A recovery can precede symptom onset, so a node without an onset by `end` has no lower bound on its recovery.
        min_recovery = history.infectious_from * (history.infectious_from < never)
        return history._replace(recovery=np.maximum(history.recovery, min_recovery))


def compute_state_probabilities(data: ModelData, sums: np.ndarray, immune: np.ndarray) -> np.ndarray:
    """Return the (node, time, state) probabilities for all nodes of the problem and the times 0..end.

    Args:
        data: The model data. A node outside it is always recovered if it is immune, and otherwise always susceptible.
        sums: The marginal sums, laid out as in `MarginalOffsets`.
        immune: Mask over all nodes.
    """
    probabilities = np.zeros((len(immune), data.end + 1, len(data.bounds.earliest) + 1), np.float32)
    probabilities[..., 0] = ~immune[:, None]
    probabilities[..., -1] = immune[:, None]
    event_order = np.array(History.of(*np.arange(len(data.bounds.earliest))).in_order)
    pmf = np.zeros(data.end + 2)
    _fill_state_probabilities(
        data.bounds,
        data.node_indices,
        event_order,
        MarginalOffsets.from_bounds(data.bounds),
        sums.astype(float, copy=False),
        probabilities,
        pmf,
    )
    return probabilities


@device_function
def _normalize_marginal(
    node: int, event: int, bounds: EventTimeBounds, offsets: MarginalOffsets, sums: np.ndarray, pmf: np.ndarray
) -> tuple[int, int]:
    """Write the distribution of `node`'s time of `event` to `pmf[earliest : latest + 1]`, and return those bounds."""
    earliest = bounds.earliest[event][node]
    latest = bounds.latest[event][node]
    total = 0.0
    for t in range(earliest, latest + 1):
        total += sums[offsets.times[event][node] + t]
    for t in range(earliest, latest + 1):
        pmf[t] = sums[offsets.times[event][node] + t] / total if earliest < latest else 1.0
    return earliest, latest


@kernel
def _summarize_marginals(
    bounds: EventTimeBounds,
    cutoff_times: np.ndarray,
    offsets: MarginalOffsets,
    sums: np.ndarray,
    estimates: Estimates,
    pmf: np.ndarray,
) -> None:
    """Fill every field of `estimates` except `background`, in one pass over each event time's distribution.

    For an event time T with cutoff c, `happened` is P(T <= c), and `mean` is E[T | T <= c], or end + 1 if that
    probability is 0. `low` and `high` are the quantiles of T at `TAIL_PROBABILITY` and `1 - TAIL`.

    Args:
        bounds: The earliest and latest time of each event and node.
        cutoff_times: For each event, the last time at which it counts as having occurred.
        offsets: The layout of `sums`.
        sums: The unnormalized marginals.
        estimates: The output, initialized to zero.
        pmf: Workspace of length end + 2.
    """
    for node in range(len(estimates.source)):
        for event in range(len(cutoff_times)):
            earliest, latest = _normalize_marginal(node, event, bounds, offsets, sums, pmf)
            cdf = 0.0
            cdf_at_cutoff = 0.0
            weighted_time_sum = 0.0
            for t in range(earliest, latest + 1):
                if cdf <= TAIL_PROBABILITY:
                    estimates.low[event, node] = t
                if cdf < 1 - TAIL_PROBABILITY:
                    estimates.high[event, node] = t
                cdf += pmf[t]
                if t <= cutoff_times[event]:
                    cdf_at_cutoff = cdf
                    weighted_time_sum = weighted_time_sum + t * pmf[t]
                estimates.events[event, t] += pmf[t] * (node < len(estimates.source) - 1)  # Excludes the sink.
            estimates.happened[event, node] = min(cdf_at_cutoff, 1.0) if latest > cutoff_times[event] else 1.0
            estimates.mean[event, node] = weighted_time_sum / cdf_at_cutoff if cdf_at_cutoff > 0 else len(pmf) - 1
            if event == INFECTION:
                estimates.source[node] = pmf[0] if earliest == 0 else 0.0


@kernel
def _fill_state_probabilities(
    bounds: EventTimeBounds,
    node_indices: np.ndarray,
    event_order: np.ndarray,
    offsets: MarginalOffsets,
    sums: np.ndarray,
    probabilities: np.ndarray,
    pmf: np.ndarray,
) -> None:
    """Convert the event time marginals to state probabilities.

    At each time t, the k-th event moves P(its time <= t) from state k to state k + 1. The amount is capped by the
    probability in state k, so that no probability becomes negative.

    Args:
        bounds: The earliest and latest time of each event and node.
        node_indices: The row of `probabilities` for each node of the model data.
        event_order: The event indices in chronological order.
        offsets: The layout of `sums`.
        sums: The unnormalized marginals.
        probabilities: The (node, time, state) output. On entry, the rows in `node_indices` are 1 in state 0.
        pmf: Workspace of length end + 2.
    """
    for node in range(len(node_indices)):
        node_probabilities = probabilities[node_indices[node]]
        for state in range(len(event_order)):
            earliest, latest = _normalize_marginal(node, event_order[state], bounds, offsets, sums, pmf)
            cdf = 0.0
            for t in range(earliest, len(node_probabilities)):
                cdf = 1.0 if t >= latest else cdf + pmf[t]
                node_probabilities[t, state + 1] = min(cdf, node_probabilities[t, state])
                node_probabilities[t, state] -= node_probabilities[t, state + 1]
