"""The reverse-time autoregressive sampler (Eq. 28 to 30), which samples a history, scores one, or records decisions.

For each time `t` from `data.end` down to 0 and each node, the sampler makes two Bernoulli decisions: whether the node
recovered at `t + 1`, then whether it was infected at `t + 1`. A negative outcome means that the event was earlier.

The feasibility mask forces a decision that has only one feasible outcome. Otherwise the logit is the dot product of the
node's coefficients from the network and `BASIS_SIZE` features of the decision, so no (node, time) array is allocated.
"""

import math
from typing import NamedTuple

import numpy as np

from hermes_pl.backends.compiler.jit import device_function, kernel
from hermes_pl.backends.compiler.lanes import MIN_DENOMINATOR, maximum, to_chains, to_float
from hermes_pl.backends.compiler.rng import uniform
from hermes_pl.backends.compiler.threads import run_in_parallel
from hermes_pl.data import History
from hermes_pl.data.model_data import ModelData
from hermes_pl.model.density import build_state
from hermes_pl.model.parameters import BASE_PARAMETER_COUNT
from hermes_pl.model.progression import INFECTION, RECOVERY
from hermes_pl.model.state import select_row
from hermes_pl.proposal.mask import Mask, copy_mask, propagate_constraints

BASIS_SIZE = 8  # Number of features per decision.

# Indices of the features that `_compute_basis` returns.
INTERCEPT = 0  # Always 1.
POSITION = 1  # Relative position of the time within the event's bounds, from 0 to 1.
SQUARED_POSITION = 2
LOG_COUNT = 3  # Log of the number of earlier times within the bounds.
IS_FIRST = 4  # Whether only one earlier time is within the bounds.
IS_LAST = 5  # Whether the time is the upper bound.
WEIGHT_FRACTION = 6  # Fraction of the incoming weight from nodes that are not yet known to be susceptible.
SQRT_WEIGHT_FRACTION = 7

LOGIT_LIMIT = 16.0  # Logits are clipped to this magnitude, so that no feasible history has probability 0.


class BernoulliDecisions(NamedTuple):
    """The decisions along one history for which both outcomes were feasible."""

    row: np.ndarray  # (decision,) row of the flattened coefficients: `2 * node + event`.
    yes: np.ndarray  # (decision,) outcome: 1 if the event occurred at the decision's time, 0 if earlier.
    basis: np.ndarray  # (decision, BASIS_SIZE) features.

    @classmethod
    def allocate(cls, count: int) -> BernoulliDecisions:
        return cls(np.zeros(count, np.int64), np.zeros(count, np.float32), np.zeros((count, BASIS_SIZE), np.float32))


class ProposalTables(NamedTuple):
    """Read-only inputs shared by all samples from one `Proposal`."""

    coefficients: np.ndarray  # (node, event, BASIS_SIZE)
    segment: np.ndarray  # (time,) segment index; see `find_segments`.
    log_count: np.ndarray  # `log(max(k, 1))` for k in 0..end + 1.
    incoming_weight: np.ndarray  # (node,) total weight of the incoming edges.


class ProposalWorkspace(NamedTuple):
    """The mutable state for sampling one history. Afterward, `mask.bounds.latest` holds the history."""

    mask: Mask
    remaining_weight: np.ndarray  # (node,) incoming weight from nodes that are not yet known to be susceptible.


def find_segments(data: ModelData) -> tuple[np.ndarray, np.ndarray]:
    """Split the time axis into independent segments at the complete snapshots.

    Returns:
        The segment boundaries, and the segment index of each time in 0..end + 1. Segment `k` contains the times
        `boundaries[k] < t <= boundaries[k + 1]`. Time `end + 1`, which means never, belongs to the last segment.
    """
    boundaries = np.unique([-1, *data.bounds.find_fully_observed_times(data.end), data.end])
    return boundaries, np.minimum(np.searchsorted(boundaries, np.arange(data.end + 2)), len(boundaries) - 1) - 1


class Proposal:
    """The proposal distribution Q over the feasible histories of one `ModelData`.

    Histories are (chain, node) arrays. A `fixed_imports` argument is a (chain, node) Boolean array that marks
    infections with no infector. They keep their current times and count as imports, in addition to `mask.is_import`.

    Args:
        data: The model data. Only `data.proposal_view` is used.
        mask: The initial feasibility mask, which is never modified.
        coefficients: The (node, event, BASIS_SIZE) logit coefficients. Defaults to `build_uniform_coefficients`.
    """

    def __init__(self, data: ModelData, mask: Mask, coefficients: np.ndarray | None = None) -> None:
        self.data = data.proposal_view
        self.mask = mask
        self.segment_boundaries, self.segment = find_segments(data)
        self.tables = ProposalTables(
            build_uniform_coefficients(data.size) if coefficients is None else coefficients,
            self.segment,
            np.log(np.arange(data.end + 2).clip(1)).astype(np.float32),
            np.bincount(data.outgoing.neighbor, data.outgoing.weight, data.size).astype(np.float32),
        )

    def sample_with_log_prob(
        self, keys: np.ndarray, current: History | None = None, fixed_imports: np.ndarray | None = None
    ) -> tuple[History, np.ndarray]:
        """Sample one history per random key, and return the histories and their (chain, segment) log Q.

        `current` supplies the infection times of `fixed_imports`.
        """
        return self._run_sampler(keys, current, fixed_imports, follow_reference=False, compute_log_prob=True)

    def compute_log_prob(self, history: History, fixed_imports: np.ndarray | None = None) -> np.ndarray:
        """Return the (chain, segment) log Q of `history`, which is `-inf` outside the support of Q."""
        keys = np.zeros(len(history.infection), np.uint32)
        replayed, log_proposal = self._run_sampler(
            keys, history, fixed_imports, follow_reference=True, compute_log_prob=True
        )
        is_feasible = ((replayed.infection == history.infection) & (replayed.recovery == history.recovery)).all(axis=1)
        return np.where(is_feasible[:, None], log_proposal, -np.inf)

    def sample_histories(self, keys: np.ndarray) -> History:
        """Return the same histories as `draw`, without log Q.

        This is faster, because only the sampled outcome of each decision is tested for feasibility.
        """
        return self._run_sampler(keys, None, None, follow_reference=False, compute_log_prob=False)[0]

    def project_to_feasible(self, history: History) -> History:
        """Return feasible histories that follow `history` in every decision that the mask allows."""
        keys = np.zeros(len(history.infection), np.uint32)
        return self._run_sampler(keys, history, None, follow_reference=True, compute_log_prob=False)[0]

    def find_unexplained_infections(self, history: History) -> np.ndarray:
        """Return the `fixed_imports` of `history`: its infections with no infector, except `mask.is_import`."""
        pressure = to_chains(
            build_state(self.data, history, np.zeros(BASE_PARAMETER_COUNT)).pressure, len(history.infection)
        )
        is_infected_after_start = (history.infection > 0) & (history.infection <= self.data.end)
        return is_infected_after_start & (pressure == 0) & ~self.mask.is_import

    def record_decisions(self, history: History, fixed_imports: np.ndarray) -> BernoulliDecisions:
        """Return the unconstrained decisions that generate `history`, which must have exactly one chain."""
        bounds = self.data.bounds
        max_decision_counts = (
            2 + (bounds.latest.infection - history.infection[0]) + (bounds.latest.recovery - history.recovery[0])
        )
        decisions = BernoulliDecisions.allocate(int(max_decision_counts.sum()))
        keys = np.zeros(1, np.uint32)
        self._run_sampler(
            keys, history, fixed_imports, follow_reference=True, compute_log_prob=True, decisions=decisions
        )
        decision_count = np.count_nonzero(decisions.basis[:, INTERCEPT])  # The intercept is 0 in unused rows.
        return BernoulliDecisions(*(column[:decision_count] for column in decisions))

    def allocate_workspace(self) -> ProposalWorkspace:
        """Return a workspace for one thread, in host memory."""
        return ProposalWorkspace(self.mask.copy(), np.zeros(self.data.size, np.float32))

    def _run_sampler(
        self,
        keys: np.ndarray,
        reference: History | None,
        fixed_imports: np.ndarray | None,
        *,
        follow_reference: bool,
        compute_log_prob: bool,
        decisions: BernoulliDecisions | None = None,
    ) -> tuple[History, np.ndarray]:
        """Run `sample_history` for each key, in parallel, and return the histories and their (chain, segment) log Q."""
        data = self.data
        chain_count = len(keys)
        result = History(*np.empty((2, chain_count, data.size), np.int16))
        log_proposal = np.zeros((chain_count, len(self.segment_boundaries) - 1))
        # The kernel is compiled for one signature, so omitted arguments get placeholders of the same type.
        fixed_imports = np.zeros((chain_count, 0), bool) if fixed_imports is None else fixed_imports
        arguments = (
            keys,
            reference or result,
            fixed_imports,
            follow_reference,
            compute_log_prob,
            decisions or BernoulliDecisions.allocate(0),
            result,
            log_proposal,
        )

        def sample_chains(thread_index: int, start_chain: int, stop_chain: int) -> None:
            workspace = self.allocate_workspace()
            _sample_histories(start_chain, stop_chain, data, self.mask, self.tables, workspace, *arguments)

        run_in_parallel(sample_chains, chain_count, data.size)
        return result, log_proposal


def build_uniform_coefficients(node_count: int) -> np.ndarray:
    """Return (node, event, BASIS_SIZE) coefficients that make each time uniform within its bounds, before masking."""
    coefficients = np.zeros((node_count, 2, BASIS_SIZE), np.float32)
    coefficients[..., LOG_COUNT] = -1
    return coefficients


@device_function
def _compute_basis(
    node: int, event: int, time: int, data: ModelData, tables: ProposalTables, remaining_weight: np.ndarray
) -> tuple[float, ...]:
    """Return the features of the decision "at `time`, or earlier". They depend only on the segment of `time`."""
    earliest = data.bounds.earliest[event][node]
    latest = data.bounds.latest[event][node]
    position = to_float(time - earliest) / (latest - earliest)
    # Edge weights are not rounded under heterogeneous transmission, so `remaining_weight` can be slightly negative.
    fraction = maximum(remaining_weight[node], 0.0) / maximum(tables.incoming_weight[node], MIN_DENOMINATOR)
    is_first = to_float(time == earliest + 1)
    is_last = to_float(time == latest)
    log_count = to_float(tables.log_count[time - earliest])
    return 1.0, position, position * position, log_count, is_first, is_last, fraction, math.sqrt(fraction)


@device_function
def _try_restrictive_outcome(node: int, event: int, time: int, data: ModelData, mask: Mask, commit: bool) -> bool:
    """Return whether the restrictive outcome of a decision is feasible, and apply it if it is and `commit` is true.

    The restrictive outcome is the only one that can raise labels in `mask`: infection at `time + 1`, or recovery at or
    before `time`.
    """
    bounds = mask.bounds
    old_infection_min = bounds.earliest.infection[node]
    old_infection_max = bounds.latest.infection[node]
    old_recovery_max = bounds.latest.recovery[node]
    if event == INFECTION:
        bounds.earliest.infection[node] = time + 1
    else:
        bounds.latest.infection[node] = min(old_infection_max, time)
        bounds.latest.recovery[node] = time
    is_local_change = event == RECOVERY and mask.child_count[node] == 0
    is_feasible = mask.label[node] <= time if is_local_change else propagate_constraints(node, data, mask, commit)
    if not (is_feasible and commit):
        bounds.earliest.infection[node] = old_infection_min
        bounds.latest.infection[node] = old_infection_max
        bounds.latest.recovery[node] = old_recovery_max
    return is_feasible


@device_function
def _apply_decision(
    node: int, event: int, time: int, is_now: bool, test_both_outcomes: bool, data: ModelData, mask: Mask
) -> bool:
    """Apply the outcome `is_now` to the bounds in `mask` if it is feasible, and the opposite outcome otherwise.

    `is_now` means that `event` occurs at `time + 1`, not earlier. Returns whether both outcomes were feasible, which is
    meaningful only if `test_both_outcomes` is true.
    """
    if event == INFECTION and mask.label[node] > time:
        mask.bounds.earliest.infection[node] = time + 1
        return False
    is_restrictive = is_now if event == INFECTION else not is_now
    is_unconstrained = (is_restrictive or test_both_outcomes) and _try_restrictive_outcome(
        node, event, time, data, mask, is_restrictive
    )
    if not (is_restrictive and is_unconstrained):
        if event == INFECTION:
            mask.bounds.latest.infection[node] = time
        else:
            mask.bounds.earliest.recovery[node] = time + 1
    return is_unconstrained


@device_function
def _apply_fixed_imports(data: ModelData, infection: np.ndarray, fixed_imports: np.ndarray, mask: Mask) -> None:
    """Mark the nodes of `fixed_imports` as imports in `mask`, with their times fixed to `infection`.

    New imports can lower labels, whereas `propagate_constraints` only raises them, so all labels are recomputed.
    """
    if not fixed_imports.any():
        return
    bounds = mask.bounds
    for node in range(len(fixed_imports)):
        if fixed_imports[node]:
            bounds.earliest.infection[node] = bounds.latest.infection[node] = infection[node]
            bounds.earliest.recovery[node] = max(bounds.earliest.recovery[node], infection[node])
            mask.is_import[node] = True
        mask.label[node] = bounds.earliest.infection[node]
        mask.parent[node] = -1
        mask.child_count[node] = 0
    for node in range(len(fixed_imports)):
        propagate_constraints(node, data, mask, True)


@device_function
def sample_history(
    data: ModelData,
    tables: ProposalTables,
    workspace: ProposalWorkspace,
    key: int,
    reference: History,
    follow_reference: bool,
    compute_log_prob: bool,
    decisions: BernoulliDecisions | None,
    log_proposal: np.ndarray,
) -> None:
    """Sample or score one history (Eq. 28 to 30). The CPU and the CUDA kernels both inline this function.

    Args:
        data: The model data, as `ModelData.proposal_view` returns it.
        tables: The proposal's coefficients and lookup tables.
        workspace: Its mask must hold the initial bounds and labels. The history is left in `mask.bounds.latest`.
        key: The random key of the sample.
        reference: The event times by node, which are read only if `follow_reference` is true.
        follow_reference: Whether to take each decision from `reference` where feasible, instead of sampling it.
        compute_log_prob: Whether to compute log Q, which needs a feasibility test of both outcomes of each decision.
        decisions: Receives the unconstrained decisions, up to its capacity, if `compute_log_prob` is true.
        log_proposal: Receives log Q by segment, or zeros if `compute_log_prob` is false.
    """
    mask, remaining_weight = workspace
    bounds = mask.bounds
    outgoing = data.outgoing
    for node in range(len(remaining_weight)):
        remaining_weight[node] = tables.incoming_weight[node]
    for segment in range(len(log_proposal)):
        log_proposal[segment] = 0.0
    decision_count = 0
    recorded_count = 0
    for time in range(data.end, -1, -1):
        for node in range(data.sink):
            for event in (RECOVERY, INFECTION):
                if bounds.latest[event][node] != time + 1 or bounds.earliest[event][node] > time:
                    continue
                basis = _compute_basis(node, event, time + 1, data, tables, remaining_weight)
                logit = 0.0
                for feature in range(BASIS_SIZE):
                    logit += basis[feature] * tables.coefficients[node, event, feature]
                odds_against = math.exp(-min(max(logit, -LOGIT_LIMIT), LOGIT_LIMIT))
                decision_count += 1
                is_now = (
                    reference[event][node] > time
                    if follow_reference
                    else uniform(key, decision_count) * (1 + odds_against) < 1
                )
                if _apply_decision(node, event, time, is_now, compute_log_prob, data, mask) and compute_log_prob:
                    probability = (1.0 if is_now else odds_against) / (1 + odds_against)
                    log_proposal[tables.segment[time]] += math.log(probability)
                    if decisions is not None:  # noqa: SIM102 (Numba prunes a branch only if it tests for None alone)
                        if recorded_count < len(decisions.row):
                            decisions.row[recorded_count] = 2 * node + event
                            decisions.yes[recorded_count] = is_now
                            for feature in range(BASIS_SIZE):
                                decisions.basis[recorded_count, feature] = basis[feature]
                            recorded_count += 1
            if bounds.earliest.infection[node] == time + 1:  # The node is susceptible at `time` and before.
                for edge in range(outgoing.offsets[node], outgoing.offsets[node + 1]):
                    remaining_weight[outgoing.neighbor[edge]] -= outgoing.weight[edge]


@device_function
def copy_history(source: History, destination: History) -> None:
    """Copy one chain's infection and recovery times."""
    for node in range(len(source.infection)):
        destination.infection[node] = source.infection[node]
        destination.recovery[node] = source.recovery[node]


@kernel
def _sample_histories(
    start_chain: int,
    stop_chain: int,
    data: ModelData,
    initial_mask: Mask,
    tables: ProposalTables,
    workspace: ProposalWorkspace,
    keys: np.ndarray,
    reference: History,
    fixed_imports: np.ndarray,
    follow_reference: bool,
    compute_log_prob: bool,
    decisions: BernoulliDecisions,
    result: History,
    log_proposal: np.ndarray,
) -> None:
    """Run `sample_history` from `initial_mask` for each chain in `[start_chain, stop_chain)`.

    Writes the chain's rows of the (chain, node) `result` and the (chain, segment) `log_proposal`.
    """
    for chain in range(start_chain, stop_chain):
        reference_times = select_row(reference, chain)
        copy_mask(initial_mask, workspace.mask)
        _apply_fixed_imports(data, reference_times.infection, fixed_imports[chain], workspace.mask)
        sample_history(
            data,
            tables,
            workspace,
            keys[chain],
            reference_times,
            follow_reference,
            compute_log_prob,
            decisions,
            log_proposal[chain],
        )
        copy_history(workspace.mask.bounds.latest, select_row(result, chain))
