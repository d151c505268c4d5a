"""Sampling the cause of each hub's infection, which makes its in-neighbors conditionally independent."""

from hermes_pl.backends.compiler.jit import device_function
from hermes_pl.backends.compiler.lanes import hazard_to_probability, load
from hermes_pl.backends.compiler.rng import uniform
from hermes_pl.backends.compiler.structures import Absent
from hermes_pl.backends.phases import Context
from hermes_pl.backends.workspace import NodeWorkspace, get_edge_range, is_leader, scan_over_group
from hermes_pl.model.pressure import sum_incoming_pressure
from hermes_pl.model.transmission import (
    compute_total_hazard,
    get_active_pressure,
    get_background_hazard,
    sample_within_step_time,
    scale_pressure,
)


@device_function
def sample_hub_infector(context: Context, hub: int, workspace: NodeWorkspace, arguments: Absent) -> None:
    """Recompute the hub's pressure, and sample its infector and the time of its infection within the step.

    Each cause has a probability proportional to its hazard. All threads of the group draw the same point in the
    cumulative pressure, and the one whose edges contain it stores the infector.
    """
    data = context.data
    state = context.state
    rates = context.model.rates
    infectors = workspace.hub_infectors
    hub_index = infectors.hub_index[hub]
    edges = get_edge_range(data.incoming, hub, workspace.group)
    partial_pressure, _ = sum_incoming_pressure(data, state, hub, edges)
    cumulative_pressure, pressure = scan_over_group(workspace.group, partial_pressure)
    hazard = compute_total_hazard(rates, pressure)
    point = (uniform(context.key, 2 * hub) * hazard - get_background_hazard(rates)) / scale_pressure(rates, 1.0)
    if is_leader(workspace.group):
        state.pressure[hub] = pressure
        quantile = uniform(context.key, 2 * hub + 1)
        infectors.within_step_time[hub_index] = sample_within_step_time(hazard, hazard_to_probability(hazard), quantile)
        if point <= 0:
            infectors.infector[hub_index] = -1
    if cumulative_pressure < point <= cumulative_pressure + partial_pressure:
        for edge in edges:
            if cumulative_pressure < point:
                infectors.infector[hub_index] = data.incoming.neighbor[edge]
            cumulative_pressure += get_active_pressure(data, state, edge, load(state.times.infection, hub) - 1.0)
