"""Sampling each case's infectivity, which is Gamma with mean 1, and that distribution's shape, the dispersion.

Given who infected whom, a case's number of offspring is negative binomial. So the dispersion is updated with every
infectivity marginalized, and those then have conjugate conditionals.
"""

import math

import numpy as np

from hermes_pl.backends.compiler.jit import device_function
from hermes_pl.backends.compiler.lanes import (
    Lanes,
    exp,
    load,
    log,
    log1p,
    maximum,
    reduce_max,
    store,
    where,
)
from hermes_pl.backends.compiler.rng import derive_key, sample_gamma_lanes, uniform
from hermes_pl.backends.compiler.structures import Absent
from hermes_pl.backends.phases import Context, PerChain, PerNode
from hermes_pl.backends.workspace import NodeWorkspace
from hermes_pl.data.model_data import ModelData
from hermes_pl.mcmc.chains.chains import Chains
from hermes_pl.mcmc.updates.contract import Phase, Update
from hermes_pl.model.parameters import DISPERSION_PRIOR
from hermes_pl.model.simulation import MIN_INFECTIVITY
from hermes_pl.model.state import (
    EXPECTED_OFFSPRING,
    INFECTIVITY,
    OFFSPRING_COUNT,
    State,
    get_infectious_bound,
    get_node_field,
    has_superspreading,
    set_node_field,
)
from hermes_pl.model.transmission_statistics import (
    compute_expected_infections,
)

# The widths of the two uniform proposals for log(dispersion). The second is divided by the square root of the total
# number of offspring plus `_OFFSPRING_OFFSET`, as the posterior narrows with that number.
_FIXED_WIDTH = 2.5
_SCALED_WIDTH = 16.0
_OFFSPRING_OFFSET = 16.0

# These bounds contain nearly all of the prior's mass.
_MIN_DISPERSION = 0.005
_MAX_DISPERSION = 500

_LOG_DISPERSION_PRECISION = 1 / DISPERSION_PRIOR.std**2


class InfectivityUpdate(Update):
    """Samples the dispersion and the infectivities, from the times up to `until`, by default all.

    It must follow `OffspringUpdate`.
    """

    def __init__(self, until: int | None = None) -> None:
        self.until = until

    def get_interval(self, chains: Chains) -> int:
        return int(has_superspreading(chains.data))

    def build_phases(self, chains: Chains) -> list[Phase]:
        return [
            PerNode(_store_expected_offspring, chains.data.end if self.until is None else self.until),
            PerChain(_update_dispersion, stream="dispersion"),
            PerNode(_sample_infectivity, stream="infectivity"),
        ]


@device_function
def _store_expected_offspring(context: Context, node: int, workspace: NodeWorkspace, until: int) -> None:
    expected_count = compute_expected_infections(node, context.data, context.state, 0, until, None)
    set_node_field(node, EXPECTED_OFFSPRING, context.state, expected_count)


@device_function
def _sample_infectivity(context: Context, node: int, workspace: NodeWorkspace, arguments: Absent) -> None:
    """Sample from Gamma(k + offspring, k + expected offspring), for the dispersion k."""
    data = context.data
    state = context.state
    if get_infectious_bound(data.bounds.earliest, node) <= data.end:
        dispersion = load(state.parameters, data.transmission.dispersion_row)
        numerator = sample_gamma_lanes(
            dispersion + get_node_field(node, OFFSPRING_COUNT, state), derive_key(context.key, node)
        )
        infectivity = numerator / (dispersion + get_node_field(node, EXPECTED_OFFSPRING, state))
        set_node_field(node, INFECTIVITY, state, maximum(infectivity, MIN_INFECTIVITY))


@device_function
def _update_dispersion(context: Context, statistics: np.ndarray, arguments: Absent) -> None:
    """Take two random-walk Metropolis steps on log(dispersion), one of a fixed width and one scaled to the data."""
    data = context.data
    state = context.state
    key = context.key
    offspring_count = load(state.parameters, 0) * 0.0
    for node in range(data.sink):
        offspring_count += get_node_field(node, OFFSPRING_COUNT, state)
    log_dispersion = log(load(state.parameters, data.transmission.dispersion_row))
    log_density = _compute_dispersion_log_density(log_dispersion, data, state)
    for attempt in range(2):
        if attempt:
            width = _SCALED_WIDTH * exp(-0.5 * log(offspring_count + _OFFSPRING_OFFSET))
        else:
            width = log_dispersion * 0.0 + _FIXED_WIDTH
        proposal = log_dispersion + (uniform(key, 2 * attempt) - 0.5) * width
        proposed_log_density = _compute_dispersion_log_density(proposal, data, state)
        is_in_bounds = (proposal > math.log(_MIN_DISPERSION)) & (proposal < math.log(_MAX_DISPERSION))
        is_accepted = is_in_bounds & (log(uniform(key, 2 * attempt + 1)) < proposed_log_density - log_density)
        log_dispersion = where(is_accepted, proposal, log_dispersion)
        log_density = where(is_accepted, proposed_log_density, log_density)
    store(state.parameters, data.transmission.dispersion_row, exp(log_dispersion))


@device_function
def _compute_dispersion_log_density(log_dispersion: Lanes, data: ModelData, state: State) -> Lanes:
    """Return the unnormalized log-density of log(k), for the dispersion k, with every infectivity marginalized.

    To the normal prior, a case with n offspring, and R expected at an infectivity of 1, adds the negative binomial term

        -k * log(1 + R / k) + sum(log((k + j) / (k + R)) for j in range(n))
    """
    dispersion = exp(log_dispersion)
    log_density = log_dispersion * log_dispersion * (-0.5 * _LOG_DISPERSION_PRECISION)
    for node in range(data.sink):
        if get_infectious_bound(data.bounds.earliest, node) < data.end:
            offspring_count = get_node_field(node, OFFSPRING_COUNT, state)
            expected_count = get_node_field(node, EXPECTED_OFFSPRING, state)
            log_density -= dispersion * log1p(expected_count / dispersion)
            for j in range(reduce_max(offspring_count)):
                log_density += where(offspring_count > j, log((dispersion + j) / (dispersion + expected_count)), 0.0)
    return log_density
