"""Parameter traces and summary entries, converted from the sampler's units to the user's."""

import math
from typing import Any

import numpy as np

from hermes_pl.data import ALWAYS, Problem
from hermes_pl.data.model_data import ModelData
from hermes_pl.io import Clock, Reading
from hermes_pl.io.times.durations import get_step_length
from hermes_pl.mcmc.posterior import Posterior
from hermes_pl.model.parameters import (
    BACKGROUND_RATE,
    BASE_PARAMETERS,
    DISPERSION_BLOCK,
    PERIOD_SHAPE_BLOCK,
    Parameter,
    Transform,
    decode_parameter,
    list_parameters,
)
from hermes_pl.model.priors import ZERO_BACKGROUND_THRESHOLD
from hermes_pl.model.trend import CHANGE_STD, format_change_name
from hermes_pl.results.attribution import Attribution
from hermes_pl.results.estimates import TAIL_PROBABILITY, Estimates
from hermes_pl.results.open_population import compute_offspring_per_case
from hermes_pl.results.periods import compute_period_moments, compute_serial_intervals


def summarize_draws(values: np.ndarray) -> dict[str, Any]:
    """Return the "mean" of all `values`, and the "low" and "high" ends of their 90% interval as order statistics."""
    sorted_values = np.sort(values, axis=None)
    low, high = (
        float(sorted_values[math.ceil(quantile * len(sorted_values)) - 1])
        for quantile in (TAIL_PROBABILITY, 1 - TAIL_PROBABILITY)
    )
    # Rounding can put the mean of equal values outside their range.
    mean = float(min(max(values.mean(), sorted_values[0]), sorted_values[-1]))
    return {"mean": mean, "low": low, "high": high}


def build_parameter_traces(problem: Problem, posterior: Posterior, substeps: int) -> dict[str, np.ndarray]:
    """Return the (chain, record) traces of the parameters and of "log_probability", by name.

    Rates are per step of the user, which is `substeps` steps of the sampler. The coefficients of a smooth trend are
    omitted, because they have no meaning individually; the curves show the trend.
    """
    recorded = posterior.traces.quantities
    traces = {}
    change_names = set(map(format_change_name, range(len(problem.disease.changes))))
    for row, parameter in enumerate(list_parameters(problem)):
        values = recorded[parameter.name].astype(float)
        if parameter.transform is not Transform.NODE_FRACTION and not np.isnan(posterior.fixed[row]):
            values = np.full_like(values, posterior.fixed[row])
        elif row == BACKGROUND_RATE:
            values = np.where(values < ZERO_BACKGROUND_THRESHOLD, 0, values)
        if substeps > 1 and _is_per_step(parameter, problem):
            values = values * substeps
        if parameter.name in change_names:
            traces[parameter.name] = np.exp(CHANGE_STD * values)
        elif parameter.transform is Transform.CONTACT_HAZARD and problem.disease.is_open:
            if parameter.name in problem.rate_names:
                traces[parameter.name] = values
        elif parameter.transform is Transform.NODE_FRACTION:
            traces[parameter.name] = values
        elif parameter.transform is not Transform.IDENTITY or parameter.block in (PERIOD_SHAPE_BLOCK, DISPERSION_BLOCK):
            traces[parameter.name] = decode_parameter(values, parameter, problem.weight_unit)
    return traces | {"log_probability": recorded["log_probability"].astype(float)}


def _is_per_step(parameter: Parameter, problem: Problem) -> bool:
    """Return whether `parameter` is a hazard that is proportional to the length of a step.

    In a closed population, the rate of a layer with timed contacts is not: it is per unit of weight only.
    """
    if parameter.transform is not Transform.CONTACT_HAZARD or problem.disease.is_open:
        return parameter.transform in (Transform.HAZARD, Transform.CONTACT_HAZARD)
    contacts = problem.contacts
    in_layer = contacts.edge_layers == parameter.index
    return not (contacts.step[in_layer] != ALWAYS).any()


def summarize_parameters(
    reading: Reading,
    data: ModelData,
    posterior: Posterior,
    traces: dict[str, np.ndarray],
    estimates: Estimates,
    attribution: Attribution,
) -> dict[str, Any]:
    """Return the summary's entries for the parameters and for the quantities that are derived from them.

    An entry that does not apply to the model is None. Durations are in the unit of numeric times, or in days for dates.

    Args:
        reading: The parsed input.
        data: The model data.
        posterior: The sampler's output.
        traces: The result of `build_parameter_traces`.
        estimates: The per-node marginal estimates.
        attribution: The attribution of the posterior draws.
    """
    problem = reading.problem
    clock = reading.clock
    draws = posterior.draws
    disease = problem.disease
    step_duration = get_step_length(clock.step)

    def summarize_parameter(name: str) -> dict[str, Any] | None:
        if name not in traces:
            return None
        is_fixed = name in problem.given and name != "sources"  # A given number of sources is only the prior mean.
        return summarize_draws(np.array([problem.given[name]], float) if is_fixed else traces[name])

    summary: dict[str, Any] = {parameter.name: summarize_parameter(parameter.name) for parameter in BASE_PARAMETERS}

    # Each node's probability of infection by a contact is split among the layers as in the draws.
    by_contact = estimates.infected - estimates.source - estimates.background
    non_source_probability = estimates.infected - estimates.source
    by_layer = attribution.by_layer
    node_fractions = by_layer / by_layer.sum(axis=1, keepdims=True).clip(1e-300) if len(problem.rate_names) > 1 else 1
    layer_infections = (by_contact.clip(0)[:, None] * node_fractions).sum(axis=0)
    layer_fractions = layer_infections / max(non_source_probability.sum(), 1e-300)
    summary["layers"] = {}
    # In an open population, a layer reports its offspring per case instead of its rate.
    offspring = compute_offspring_per_case(problem, data, draws) if disease.is_open else None
    for layer_index, (layer, name) in enumerate(zip(problem.contacts.layers, problem.rate_names, strict=True)):
        entry = summarize_parameter(name) if offspring is None else summarize_draws(offspring[:, layer_index])
        summary["layers"][layer] = (entry or {}) | {"share": float(layer_fractions[layer_index])}

    if disease.is_open:
        summary["infection_rate"] = None
    if disease.period:
        summary["recovery_rate"] = None
    summary["infectious_period"] = None
    if problem.recovers:
        period_mean, period_std = compute_period_moments(problem, data, draws.parameters)
        summary["infectious_period"] = summarize_draws(period_mean * step_duration) | {
            "deviation": float(period_std.mean() * step_duration),
            "shape": summarize_parameter(PERIOD_SHAPE_BLOCK.name),
        }
    serial_intervals = compute_serial_intervals(problem, data, draws, attribution)
    summary["serial_interval"] = summarize_draws(serial_intervals * step_duration) if len(serial_intervals) else None
    summary["dispersion"] = summarize_parameter(DISPERSION_BLOCK.name)
    summary["began"] = _summarize_first_infection(reading, draws.history.infection.min(axis=1))
    summary["changes"] = {
        str(_get_time(clock, step)): summarize_parameter(format_change_name(index))
        for index, step in enumerate(disease.changes)
    }
    return summary


def _summarize_first_infection(reading: Reading, first_times: np.ndarray) -> dict[str, Any] | None:
    """Return the summary of the draws' first infection times in the user's units, or None if no draw has one."""
    first_times = first_times[first_times <= reading.clock.end]
    if not len(first_times):
        return None
    steps = {key: reading.clock.to_output_steps(np.rint(step)) for key, step in summarize_draws(first_times).items()}
    return {key: _get_time(reading.clock.output_clock, int(step)) for key, step in steps.items()}


def _get_time(clock: Clock, step: int) -> Any:
    """Return the time of `step` as a JSON-compatible value."""
    return clock.label(step) if clock.dated else np.array(clock.times(np.array([step]))[0]).item()
