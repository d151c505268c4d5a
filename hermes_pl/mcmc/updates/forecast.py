"""Resampling all that follows the last observation, which sweeps would take very long to do."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from hermes_pl.backends.compiler.jit import device_function
from hermes_pl.backends.compiler.structures import Absent
from hermes_pl.backends.phases import Context, PerChain, PerNode, prefix_streams
from hermes_pl.backends.workspace import NodeWorkspace
from hermes_pl.mcmc.chains.chains import Chains
from hermes_pl.mcmc.chains.target import Target
from hermes_pl.mcmc.updates.contract import Composite, Phase, Update
from hermes_pl.mcmc.updates.infectivity import InfectivityUpdate
from hermes_pl.mcmc.updates.offspring import OffspringUpdate
from hermes_pl.mcmc.updates.parameters import ParameterUpdate
from hermes_pl.mcmc.updates.statistics import ComputeStatistics, ResampleCauses, build_refresh_phases
from hermes_pl.model.groups import reset_group_totals
from hermes_pl.model.simulation import reset_future_events, simulate_group_infection, simulate_onward_infections
from hermes_pl.model.state import has_groups


class _ForecastArguments(NamedTuple):
    infection_times: np.ndarray  # A workspace in int32, since CUDA has no atomic minimum of int16.
    now: int  # The last observed time.
    time: int  # The time that this phase simulates.


class Forecast(Update):
    """A blocked Gibbs update: samples the parameters given the observed times alone, and simulates the later ones.

    No time weight may distinguish those later times.
    """

    needs = ParameterUpdate.needs

    def get_interval(self, chains: Chains) -> int:
        return chains.config.forecast_interval if chains.target.last_observation_time < chains.data.end else 0

    def build_phases(self, chains: Chains) -> list[Phase]:
        data = chains.data
        now = chains.target.last_observation_time
        infection_times = chains.backend.allocate_workspace(data.size, np.int32)

        def simulate(function: Callable[..., None], time: int) -> PerNode:
            return PerNode(
                function, _ForecastArguments(infection_times, now, time), stream="simulation", is_scalar=True
            )

        phases = build_observed_parameter_update(chains.target).build_phases(chains)
        if has_groups(data):
            phases.append(PerChain(_reset_groups))
        phases.append(simulate(_reset_future, now))
        for time in range(now, data.end + 1):
            phases.append(simulate(_infect_neighbors, time))
            if has_groups(data) and time < data.end:
                phases.append(simulate(_infect_in_groups, time))
        return [*prefix_streams(phases, "forecast"), *prefix_streams(build_refresh_phases(data), "after forecast")]


def build_observed_parameter_update(target: Target) -> Composite:
    """Return the update of the parameters and the infectivities given the times up to the last observation."""
    until = target.last_observation_time
    return Composite(
        [
            ResampleCauses(),
            ComputeStatistics(until),
            ParameterUpdate(),
            OffspringUpdate(until),
            InfectivityUpdate(until),
        ]
    )


@device_function
def _reset_groups(context: Context, statistics: np.ndarray, arguments: Absent) -> None:
    reset_group_totals(context.data, context.state)


@device_function
def _reset_future(context: Context, node: int, workspace: NodeWorkspace, arguments: _ForecastArguments) -> None:
    if node < context.data.sink:
        reset_future_events(node, arguments.now, context.data, context.state, context.key)
    arguments.infection_times[context.workspace][node] = context.state.times.infection[node]


@device_function
def _infect_neighbors(context: Context, node: int, workspace: NodeWorkspace, arguments: _ForecastArguments) -> None:
    """Simulate the node if it is infected at this time. That is final, as other threads only propose later times."""
    data = context.data
    infection_times = arguments.infection_times[context.workspace]
    if max(infection_times[node], arguments.now) == arguments.time:
        context.state.times.infection[node] = infection_times[node]
        simulate_onward_infections(node, arguments.now, data.end, data, context.state, context.key, infection_times)


@device_function
def _infect_in_groups(context: Context, node: int, workspace: NodeWorkspace, arguments: _ForecastArguments) -> None:
    infection_times = arguments.infection_times[context.workspace]
    simulate_group_infection(node, arguments.time, context.data, context.state, context.key, infection_times)
