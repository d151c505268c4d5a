"""Sampling the parameters given the sufficient statistics of a history."""

from typing import NamedTuple

import numpy as np

from hermes_pl.backends.compiler.jit import device_function
from hermes_pl.backends.phases import Context, PerChain
from hermes_pl.mcmc.chains.chains import Chains
from hermes_pl.mcmc.updates.contract import Phase, Update
from hermes_pl.mcmc.updates.layer_rates import sample_layer_rates_and_trend
from hermes_pl.mcmc.updates.period import sample_period_parameters
from hermes_pl.model.assumptions import Assumption
from hermes_pl.model.density import fill_parameter_tables
from hermes_pl.model.parameters import BACKGROUND_RATE, BASE_PARAMETER_COUNT, INFECTION_RATE, RECOVERY_RATE
from hermes_pl.model.priors import Priors, sample_component, sample_hazard
from hermes_pl.model.state import is_heterogeneous
from hermes_pl.model.statistics import EVENT_COUNTS, EXPOSURES


class ParameterArguments(NamedTuple):
    priors: Priors
    is_unknown: np.ndarray  # By row of the parameter vector.

    @classmethod
    def from_chains(cls, chains: Chains) -> ParameterArguments:
        return chains.backend.to_device(cls(chains.target.priors, np.isnan(chains.target.parameters)))


class ParameterUpdate(Update):
    """Samples the rates, the trend and the infectious period. It must follow `ComputeStatistics`."""

    needs = (Assumption.INDEPENDENT_SOURCES,)

    def get_interval(self, chains: Chains) -> int:
        return int(np.isnan(chains.target.parameters).any())

    def build_phases(self, chains: Chains) -> list[Phase]:
        arguments = ParameterArguments.from_chains(chains)
        return [
            PerChain(_sample_rates, arguments, stream="rates", is_scalar=True),
            PerChain(_sample_period, arguments, stream="period"),
        ]


@device_function
def _sample_rates(context: Context, statistics: np.ndarray, arguments: ParameterArguments) -> None:
    """Sample each unknown base parameter that has a conjugate conditional, and then the layers' rates and the trend."""
    data = context.data
    parameters = context.state.parameters
    priors, is_unknown = arguments
    is_geometric = data.period_shape_row < 0 or parameters[data.period_shape_row] == 1
    for row in range(BASE_PARAMETER_COUNT):
        if is_heterogeneous(context.data):  # noqa: SIM102 (A static flag must be the whole condition.)
            if row == INFECTION_RATE:
                continue
        if is_unknown[row] and (is_geometric or row != RECOVERY_RATE):
            event_count = statistics[EVENT_COUNTS + row]
            exposure = statistics[EXPOSURES + row]
            if row == BACKGROUND_RATE:
                event_count = max(event_count - priors.conditioned_imports, 0.0)
            component = sample_component(row, event_count, exposure, priors, context.key)
            parameters[row] = sample_hazard(row, event_count, exposure, priors, component, context.key)
    if is_heterogeneous(context.data):
        sample_layer_rates_and_trend(data, statistics, is_unknown, priors, context.key, parameters)


@device_function
def _sample_period(context: Context, statistics: np.ndarray, arguments: ParameterArguments) -> None:
    """Sample the infectious period if its shape is unknown, and recompute the tables from all the new parameters."""
    data = context.data
    if data.period_shape_row >= 0 and arguments.is_unknown[data.period_shape_row]:
        sample_period_parameters(data, statistics, arguments.priors, context.key, context.state.parameters)
    fill_parameter_tables(data, context.state)
