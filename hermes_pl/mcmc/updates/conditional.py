"""The full conditional of one node's event times, and drawing from it.

For an infection at `a` and a recovery at `b`, with a geometric infectious period, it is proportional to

    P(infection at a) * exp(log_ratio[a] + ... + log_ratio[b - 1]) * P(recovery at b)

where `log_ratio[t]` is the change in the log-posterior if the node is infectious in step `t`.

One backward pass sums over `b` for every `a`, so the cost is linear in the range. The sums are scaled by their largest
term, as they would underflow for a node with many neighbors. `semi_markov` has the case of other durations.
"""

from hermes_pl.backends.compiler.jit import device_function
from hermes_pl.backends.compiler.lanes import (
    LOG_ZERO,
    Lanes,
    exp,
    gather,
    hazard_to_probability,
    load,
    log,
    maximum,
    minimum,
    store,
    where,
)
from hermes_pl.backends.compiler.rng import uniform
from hermes_pl.backends.workspace import Scratch
from hermes_pl.data.model_data import ModelData
from hermes_pl.mcmc.updates.neighbors import RequiredSteps
from hermes_pl.mcmc.updates.semi_markov import compute_semi_markov_conditional, sample_semi_markov_times
from hermes_pl.mcmc.updates.time_range import TimeRange, reflect_quantile
from hermes_pl.model.density import Model
from hermes_pl.model.observation import get_log_time_weight, has_time_weights
from hermes_pl.model.progression import INFECTION, RECOVERY
from hermes_pl.model.sources import get_source_log_odds
from hermes_pl.model.state import State, build_times, set_event_times
from hermes_pl.model.transmission import compute_total_hazard


@device_function
def compute_full_conditional(
    node: int,
    data: ModelData,
    state: State,
    model: Model,
    time_range: TimeRange,
    required: RequiredSteps,
    scratch: Scratch,
) -> Lanes:
    """Compute the probabilities of the node's event times, for `sample_event_times`.

    Reads `scratch.log_ratio` and `scratch.pressure`, and writes `scratch.infection`, `recovery` and `infectious`. The
    node must be infectious in the steps `required`, where it is a neighbor's only possible infector.

    Returns log(Z / S). Z is the normalizer, and S the probability of escaping infection throughout `data.bounds`.
    """
    if len(state.durations):  # The table is empty for the paper's model, with its geometric infectious period.
        start, stop = required
        return compute_semi_markov_conditional(node, data, state, model, time_range, start, stop, scratch)
    return _compute_geometric_conditional(node, data, model, time_range, required, scratch)


@device_function
def sample_event_times(
    node: int, data: ModelData, state: State, time_range: TimeRange, key: Lanes, is_overrelaxed: bool, scratch: Scratch
) -> None:
    """Sample and store the node's times and its own pressure, and leave their marginal probabilities in `scratch`."""
    if len(state.durations):
        times = sample_semi_markov_times(node, data, state, time_range, key, is_overrelaxed, scratch)
        pressure = gather(scratch.pressure, times.infection)
    else:
        quantile = uniform(key, 2 * node)
        if is_overrelaxed:
            current = load(state.times.infection, node)
            quantile = reflect_quantile(scratch.infection, time_range.low, time_range.last_infection, current, quantile)
        infection, recovery, pressure = _invert_geometric_cdfs(
            time_range, quantile, uniform(key, 2 * node + 1), scratch
        )
        infection = minimum(infection, data.bounds.latest.infection[node])  # Undo the clipping of an observed event.
        times = build_times(state.times, infection, maximum(recovery, data.bounds.earliest.recovery[node]), infection)
    set_event_times(node, state, times)
    if time_range.low < time_range.last_infection:
        store(state.pressure, node, pressure)


@device_function
def _compute_geometric_conditional(
    node: int, data: ModelData, model: Model, time_range: TimeRange, required: RequiredSteps, scratch: Scratch
) -> Lanes:
    """Store the probability of each infection time, and that of recovery at each time given none before."""
    low, last_infection, first_recovery, high = time_range
    required_start, required_stop = required
    is_weighted = has_time_weights(data)
    zero = required_start * 0.0
    suffix_log_ratio = zero  # The sum of log_ratio[t:high].
    suffix_hazard = zero  # The sum of the hazards of infection at t or later, which the node does not have to escape.
    max_log_weight = zero + LOG_ZERO
    # The sum over the recovery times from t on, divided by exp(suffix_log_ratio), is scaled_sum * exp(log_scale).
    log_scale = model.recovery.log_recover * (first_recovery < high <= data.end)
    scaled_sum = zero + 1.0
    if is_weighted and first_recovery < high:
        log_scale += get_log_time_weight(data, RECOVERY, node, high)
    store(scratch.recovery, high, 1.0)
    for t in range(high, low - 1, -1):
        if t < high:
            suffix_log_ratio += load(scratch.log_ratio, t)
            recovery_probability = zero
            if t >= first_recovery:
                log_term = model.recovery.log_recover - suffix_log_ratio
                if is_weighted:
                    log_term += get_log_time_weight(data, RECOVERY, node, t)
                log_term = where(required_stop <= t, log_term, LOG_ZERO)
                ratio = exp(minimum(log_term - log_scale, log_scale - log_term))
                scaled_term = where(log_term > log_scale, 1.0, ratio)
                scaled_sum = scaled_sum * where(log_term > log_scale, ratio, 1.0) + scaled_term
                log_scale = maximum(log_scale, log_term)
                recovery_probability = scaled_term / scaled_sum
            store(scratch.recovery, t, recovery_probability)
        if t <= last_infection:  # The weight of infection at t is factor * exp(log_weight).
            log_weight = suffix_log_ratio + log_scale
            factor = scaled_sum
            if is_weighted and low < last_infection:
                log_weight += get_log_time_weight(data, INFECTION, node, t)
            if t == 0:
                log_weight += get_source_log_odds(model.sources)
            elif t <= data.end and low < last_infection:
                hazard = compute_total_hazard(model.rates, load(scratch.pressure, t))
                suffix_hazard += hazard
                factor = scaled_sum * hazard_to_probability(hazard)
            log_weight = where((required_start >= t) & (factor > 0), log_weight + suffix_hazard, LOG_ZERO)
            max_log_weight = maximum(max_log_weight, log_weight)
            store(scratch.log_weight, t, log_weight)
            store(scratch.infection, t, factor)
    total = zero
    for t in range(low, last_infection + 1):
        weight = load(scratch.infection, t) * exp(load(scratch.log_weight, t) - max_log_weight)
        store(scratch.infection, t, weight)
        total += weight
    inverse_total = 1.0 / total
    for t in range(low, last_infection + 1):
        store(scratch.infection, t, load(scratch.infection, t) * inverse_total)
    return max_log_weight + log(total)


@device_function
def _invert_geometric_cdfs(
    time_range: TimeRange, infection_quantile: Lanes, recovery_quantile: Lanes, scratch: Scratch
) -> tuple[Lanes, Lanes, Lanes]:
    """Return the infection time, the recovery time and the pressure at these quantiles, never at a probability of 0.

    `scratch.recovery` becomes the marginal probabilities, and its conditional ones move to `scratch.log_weight`.
    """
    low, last_infection, first_recovery, high = time_range
    zero = infection_quantile * 0.0
    infection = zero
    pressure = zero
    cumulative = zero
    infectious_probability = zero
    for t in range(low, high + 1):
        if t <= last_infection:
            probability = load(scratch.infection, t)
            is_selected = (cumulative < infection_quantile) & (probability > 0)
            infection = where(is_selected, t, infection)
            pressure = where(is_selected, load(scratch.pressure, t), pressure)
            cumulative += probability
            infectious_probability += probability
        if t >= first_recovery:
            recovery_probability = load(scratch.recovery, t)
            store(scratch.recovery, t, infectious_probability * recovery_probability)
            infectious_probability -= infectious_probability * recovery_probability
            store(scratch.log_weight, t, recovery_probability)
    recovery = zero + high
    survival = zero + 1.0
    for t in range(first_recovery, high):
        next_survival = survival * where(infection <= t, 1.0 - load(scratch.log_weight, t), 1.0)
        recovery = where((survival >= recovery_quantile) & (next_survival < recovery_quantile), t, recovery)
        survival = next_survival
    return infection, recovery, pressure
