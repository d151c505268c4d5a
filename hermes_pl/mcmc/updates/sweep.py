"""The Gibbs sweep: resamples each node's event times from their full conditional, with its infector marginalized."""

from typing import NamedTuple

from hermes_pl.backends.compiler.jit import device_function
from hermes_pl.backends.phases import Context, PerColor
from hermes_pl.backends.workspace import NodeWorkspace, Scratch, is_leader, merge_group_scratch, synchronize_group
from hermes_pl.mcmc.chains.chains import Chains
from hermes_pl.mcmc.chains.marginals import MarginalSums, add_time_marginals
from hermes_pl.mcmc.updates.conditional import compute_full_conditional, sample_event_times
from hermes_pl.mcmc.updates.contract import Phase, Update
from hermes_pl.mcmc.updates.neighbors import (
    add_node_contribution,
    compute_pressure_by_time,
    remove_node_contribution,
    resample_cause,
)
from hermes_pl.mcmc.updates.time_range import TimeRange, get_last_recovery, get_truncated_range
from hermes_pl.model.assumptions import Assumption
from hermes_pl.model.progression import INFECTION, INFECTIOUS, RECOVERY
from hermes_pl.model.state import get_event_times, has_latent_period


class _SweepArguments(NamedTuple):
    overrelaxed_count: int
    accumulates: bool
    marginals: MarginalSums


class Sweep(Update):
    """Between two Gibbs sweeps, `overrelaxed_count` sweeps reflect each infection time in its conditional instead.

    In an outbreak of many generations, the times and the rate make a slow random walk under Gibbs sweeps. Reflections
    keep them moving in one direction.
    """

    needs = (Assumption.INDEPENDENT_SOURCES,)
    depends_on_recording = True

    def __init__(self, overrelaxed_count: int = 0) -> None:
        self.overrelaxed_count = overrelaxed_count

    def build_phases(self, chains: Chains) -> list[Phase]:
        accumulates = chains.recording.accumulates and not chains.recording.source_bounds
        arguments = _SweepArguments(self.overrelaxed_count, accumulates, chains.marginals)
        return [PerColor(resample_node, arguments, stream="sweep", is_cooperative=True)]


@device_function
def resample_node(context: Context, node: int, workspace: NodeWorkspace, arguments: _SweepArguments) -> None:
    """Resample the node's times. A hub's thread group shares the loops over its edges, and the leader does the rest."""
    data = context.data
    state = context.state
    scratch = workspace.scratch
    group = workspace.group
    time_range = get_truncated_range(node, data, state)
    old_times = get_event_times(node, state)
    required = remove_node_contribution(data, node, state, context.model, time_range, workspace)
    compute_pressure_by_time(data, node, state, time_range, group, scratch.pressure)
    required = merge_group_scratch(group, time_range.low, time_range.high, required)
    if is_leader(group):
        is_overrelaxed = context.iteration % (arguments.overrelaxed_count + 1) > 0
        compute_full_conditional(node, data, state, context.model, time_range, required, scratch)
        sample_event_times(node, data, state, time_range, context.key, is_overrelaxed, scratch)
        resample_cause(data, node, state, context.model.rates, context.key)
        if arguments.accumulates:
            _add_conditional_marginals(context, node, time_range, scratch, arguments.marginals)
    synchronize_group(group)
    add_node_contribution(data, node, state, time_range, old_times, workspace)


@device_function
def _add_conditional_marginals(
    context: Context, node: int, time_range: TimeRange, scratch: Scratch, marginals: MarginalSums
) -> None:
    never = context.data.end + 1
    add_time_marginals(context, node, INFECTION, never, scratch.infection, marginals)
    add_time_marginals(
        context, node, RECOVERY, get_last_recovery(node, context.data, time_range), scratch.recovery, marginals
    )
    if has_latent_period(context.state.times):
        add_time_marginals(context, node, INFECTIOUS, never, scratch.infectious, marginals)
