"""The updates that recompute or record functions of the chains' state."""

from typing import Any, NamedTuple

import numpy as np

from hermes_pl.backends.compiler.jit import device_function
from hermes_pl.backends.compiler.lanes import load, prefetch, store, where
from hermes_pl.backends.compiler.specialization import is_present
from hermes_pl.backends.compiler.structures import Absent
from hermes_pl.backends.phases import Context, DevicePhase, PerChain, PerNode, Reduction
from hermes_pl.backends.workspace import NodeWorkspace, get_edge_range, is_leader, scan_over_group
from hermes_pl.data.model_data import ModelData
from hermes_pl.mcmc.chains.chains import Chains
from hermes_pl.mcmc.chains.marginals import MarginalSums, add_background_marginal, add_current_times, get_lane_weight
from hermes_pl.mcmc.chains.trace import record_trace
from hermes_pl.mcmc.updates.contract import Phase, Update
from hermes_pl.model.augmentation import reset_infectious_totals, sample_cause
from hermes_pl.model.density import BEFORE_START, add_node_statistics
from hermes_pl.model.groups import add_susceptible_member
from hermes_pl.model.parameters import SOURCE_FRACTION
from hermes_pl.model.pressure import sum_incoming_pressure
from hermes_pl.model.state import has_groups, is_heterogeneous
from hermes_pl.model.statistics import EVENT_COUNTS
from hermes_pl.model.transmission_statistics import add_escape_statistics

_MAX_CACHED_NODES = 20_000  # A larger batch does not fit a CPU core's cache.
_PREFETCH_DISTANCE = 4  # In nodes.


class StatisticsArguments(NamedTuple):
    after: int
    until: int
    accumulates: bool  # Whether to add the background's marginal probabilities.
    marginals: Any


class _HistoryFilter(NamedTuple):
    min_sources: int
    max_sources: int
    statistics: np.ndarray
    marginals: MarginalSums


class ResampleCauses(Update):
    """Rebuilds the augmented state of heterogeneous transmission, which goes stale when the parameters change."""

    def get_interval(self, chains: Chains) -> int:
        return int(is_heterogeneous(chains.data))

    def build_phases(self, chains: Chains) -> list[Phase]:
        return [*build_refresh_phases(chains.data)]


class ComputeStatistics(Update):
    """Sums the sufficient statistics and log P of the times up to `until`, by default all, for the updates after it.

    Without `until`, it also adds the marginals that a sweep does not.
    """

    depends_on_recording = True

    def __init__(self, until: int | None = None) -> None:
        self.until = until

    def build_phases(self, chains: Chains) -> list[Phase]:
        accumulates = chains.recording.accumulates and self.until is None
        source_bounds = chains.recording.source_bounds
        until = chains.data.end if self.until is None else self.until
        arguments = StatisticsArguments(BEFORE_START, until, accumulates and not source_bounds, chains.marginals)
        phases: list[Phase] = [build_statistics_reduction(arguments)]
        if accumulates and source_bounds:
            history_filter = _HistoryFilter(*source_bounds, chains.backend.statistics, chains.marginals)
            phases.append(PerNode(_count_filtered_history, history_filter))
        return phases


class RecordTrace(Update):
    """Records the parameters and the last statistics."""

    depends_on_recording = True

    def build_phases(self, chains: Chains) -> list[Phase]:
        trace_buffer = chains.recording.trace
        return [PerChain(record_trace, trace_buffer.trace)] if trace_buffer else []


def build_refresh_phases(data: ModelData) -> list[DevicePhase]:
    """Return the phases that recompute the pressures, and under heterogeneous transmission resample the causes."""
    group_phases = [PerChain(_reset_groups)] if has_groups(data) else []
    return [*group_phases, PerNode(_refresh_node, stream="causes", is_cooperative=True)]


def build_statistics_reduction(arguments: StatisticsArguments) -> Reduction:
    return Reduction([PerNode(_add_statistics, arguments, stream="tally", is_cooperative=True)])


@device_function
def _reset_groups(context: Context, statistics: np.ndarray, arguments: Absent) -> None:
    reset_infectious_totals(context.data, context.state)


@device_function
def _refresh_node(context: Context, node: int, workspace: NodeWorkspace, arguments: Absent) -> None:
    data = context.data
    state = context.state
    if is_heterogeneous(context.data):
        sample_cause(data, node, state, context.model.rates, context.key)
        add_susceptible_member(node, 1.0, data, state)
    else:
        partial_pressure, _ = sum_incoming_pressure(
            data, state, node, get_edge_range(data.incoming, node, workspace.group)
        )
        _, pressure = scan_over_group(workspace.group, partial_pressure)
        if is_leader(workspace.group):
            store(state.pressure, node, pressure)


@device_function
def _add_statistics(context: Context, node: int, workspace: NodeWorkspace, arguments: StatisticsArguments) -> None:
    """Add the node's terms. In a hub's thread group, non-leader threads add only their edges' escapes."""
    data = context.data
    state = context.state
    after, until, accumulates, marginals = arguments
    sums = workspace.partial_sums
    edges = get_edge_range(data.outgoing, node, workspace.group)
    if is_present(workspace.group):  # noqa: SIM102 (A static flag must be the whole condition.)
        if not is_leader(workspace.group):
            add_escape_statistics(data, node, edges, state, context.model.rates, max(after, 0), until, sums)
            return
    if data.sink > _MAX_CACHED_NODES:
        later_node = min(node + _PREFETCH_DISTANCE, data.sink)
        for edge in range(data.outgoing.offsets[later_node], data.outgoing.offsets[later_node + 1]):
            prefetch(state.times.infection, data.outgoing.neighbor[edge])
    add_node_statistics(node, edges, data, state, context.model, after, until, context.key, sums)
    if is_present(arguments.marginals):  # noqa: SIM102
        if accumulates:
            add_background_marginal(context, node, get_lane_weight(context, marginals), marginals)


@device_function
def _count_filtered_history(context: Context, node: int, workspace: NodeWorkspace, arguments: _HistoryFilter) -> None:
    """Add the node's current times to the marginal sums, in the chains whose number of sources is within the bounds."""
    source_count = load(arguments.statistics[context.chains], EVENT_COUNTS + SOURCE_FRACTION)
    is_counted = (source_count >= arguments.min_sources) & (source_count <= arguments.max_sources)
    weight = where(is_counted, get_lane_weight(context, arguments.marginals), 0.0)
    add_current_times(context, node, weight, arguments.marginals)
