"""Selection of the model variant that a problem needs, and construction of its `ModelData`.

Homogeneous transmission, which is the paper's, has a fast path. Layers, large groups, given durations, a time-varying
rate, superspreading or an open population require heterogeneous transmission, whose kernels are compiled separately.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from hermes_pl.backends.compiler.lanes import LOG_ZERO
from hermes_pl.data import ALWAYS, Contacts, EventTimeBounds, Evidence, Problem, Tests
from hermes_pl.data.disease import Duration
from hermes_pl.data.model_data import ModelData
from hermes_pl.model.parameters import (
    DISPERSION_BLOCK,
    INFECTION_RATE_BLOCK,
    LAYER_RATES_BLOCK,
    PERIOD_SHAPE_BLOCK,
    TREND_BLOCK,
    build_layout,
)
from hermes_pl.model.trend import build_trend_basis

_MIN_LAYER_WEIGHT = 1e-300  # Added to each layer's weight, so that the fractions are defined without any contacts.


class Memberships(NamedTuple):
    """Group memberships in CSR form: node `u` of a `ModelData` is in the groups `group[offsets[u]:offsets[u + 1]]`."""

    offsets: np.ndarray
    group: np.ndarray
    weight: np.ndarray  # By membership: the weight of the member's contact with each other member.
    first_censored_step: np.ndarray  # By membership: the first step in which `known_susceptible_counts` omits it.
    layer: np.ndarray  # By group.
    known_susceptible_counts: np.ndarray  # (group, step): the members that are known to stay susceptible in the step.


class TransmissionSpec(NamedTuple):
    """The constants of heterogeneous transmission. Rows and offsets are indices into the parameter vector."""

    rate_rows: np.ndarray  # By layer: the row of its infection rate.
    layer_fractions: np.ndarray  # By layer: its fraction of the total contact weight.
    dispersion_row: int  # -1 without superspreading.
    trend_offset: int  # The row of the first trend coefficient, or -1.
    basis: np.ndarray  # (coefficient, step), from `build_trend_basis`.
    period: np.ndarray  # From `build_log_duration_table`. Empty unless the infectious period is given.
    latent: np.ndarray  # The same for the latent period.
    max_latent_period: int  # In steps.
    is_open: bool  # Whether the population is open, meaning that only cases are listed.
    reporting_probability: np.ndarray  # By step: the probability that an infection in it is reported.
    memberships: Memberships


def list_heterogeneous_features(problem: Problem) -> list[str]:
    """Return the user-facing names of the problem's features that require heterogeneous transmission."""
    disease = problem.disease
    contacts = problem.contacts
    features = {
        "`incubation`": disease.latent,
        "`infectious_period`": disease.period,
        "layers": len(contacts.layers) > 1,
        "large `groups`": len(contacts.groups.layer),
        "`trend`": disease.trend,
        "`changes`": disease.changes,
        "`superspreading`": disease.superspreading,
        "an open `population`": disease.is_open,
    }
    return [name for name, is_used in features.items() if is_used]


def build_model_data(
    problem: Problem,
    evidence: Evidence | None = None,
    exact_sums: bool = True,
    heterogeneous: bool = False,
    with_incoming: bool = True,
) -> ModelData:
    """Return the problem's `ModelData`, with a `TransmissionSpec` if it needs one.

    Args:
        problem: The problem.
        evidence: If given, it replaces `problem.evidence`.
        exact_sums: See `ModelData.from_contacts`. Heterogeneous transmission ignores it, and never rounds weights.
        heterogeneous: Whether to use heterogeneous transmission even if no feature requires it.
        with_incoming: See `ModelData.from_contacts`. Heterogeneous transmission always has incoming edges.
    """
    layout = build_layout(problem)
    disease = problem.disease
    end = problem.end
    evidence = evidence or problem.evidence
    period_shape_row = layout.get_offset(PERIOD_SHAPE_BLOCK)
    if not (heterogeneous or list_heterogeneous_features(problem)):
        infection_rate = problem.given.get("infection_rate")
        data = ModelData.from_contacts(
            problem.contacts, evidence, end, infection_rate, exact_sums, with_incoming=with_incoming
        )
        return data._replace(period_shape_row=period_shape_row)
    evidence = replace(evidence, bounds=disease.restrict_bounds(evidence.bounds, end))
    build_population = _build_open_population if disease.is_open else _build_closed_population
    data, membership_weights = build_population(problem, evidence)
    layer_count = len(problem.contacts.layers)
    basis = build_trend_basis(problem)
    layer_weights = np.ones(layer_count) if disease.is_open else problem.contacts.layer_weights + _MIN_LAYER_WEIGHT
    return data._replace(
        period_shape_row=period_shape_row,
        min_period=disease.min_period,
        transmission=TransmissionSpec(
            rate_rows=layout.get_rows(LAYER_RATES_BLOCK if layer_count > 1 else INFECTION_RATE_BLOCK),
            layer_fractions=layer_weights / layer_weights.sum(),
            dispersion_row=layout.get_offset(DISPERSION_BLOCK),
            trend_offset=layout.get_offset(TREND_BLOCK),
            basis=basis,
            period=build_log_duration_table(disease.period, end),
            latent=build_log_duration_table(disease.latent, end),
            max_latent_period=max(len(disease.latent) - 1, 0),
            is_open=disease.is_open,
            reporting_probability=_compute_reporting_probability(problem),
            memberships=_build_memberships(problem, evidence, data, membership_weights),
        ),
    )


def build_simulation_data(problem: Problem, heterogeneous: bool = False, with_incoming: bool = True) -> ModelData:
    """Return the `ModelData` of the problem without any evidence but immunity, for simulating complete outbreaks."""
    immune = problem.evidence.immune
    end = problem.end
    bounds = EventTimeBounds.unconstrained(problem.contacts.nodes, end, bool(problem.disease.latent))
    bounds.earliest.infection[immune] = end + 1
    evidence = Evidence(bounds.tighten(end, True), Tests.none(), immune)
    return build_model_data(
        problem, evidence, exact_sums=False, heterogeneous=heterogeneous, with_incoming=with_incoming
    )


def build_log_duration_table(duration: Duration, end: int) -> np.ndarray:
    """Return log P(D = d) for d in 0..end + 1, followed by log P(D >= d), or an empty table if `duration` is empty."""
    pmf = np.pad(duration, (0, end + 2))
    survival = np.cumsum(pmf[::-1])[::-1]
    probabilities = np.concatenate([pmf[: end + 2], survival[: end + 2]])
    table = np.log(probabilities, out=np.full(len(probabilities), LOG_ZERO), where=probabilities > 0).astype(np.float32)
    return table if duration else table[:0]


def _compute_reporting_probability(problem: Problem) -> np.ndarray:
    """Return, by step, the probability that an infection in that step is in the data.

    It is 1 in a closed population. An open one lists only cases, so it lacks those whose onset is yet to be recorded.
    """
    disease = problem.disease
    steps = np.arange(problem.end)
    if not disease.is_open:
        return np.ones(problem.end, np.float32)
    if disease.onsets_until is None:
        return (steps < problem.last_observation_time).astype(np.float32)
    max_reported_latency = disease.onsets_until - disease.presymptomatic - steps - 1
    latency_cdf = np.append(0, np.cumsum(disease.latent))  # Index d has P(latent period < d).
    return latency_cdf[(max_reported_latency + 1).clip(0, len(disease.latent))].astype(np.float32)


def _build_closed_population(problem: Problem, evidence: Evidence) -> tuple[ModelData, np.ndarray]:
    """Return the data of a closed population, and the weight of each membership in `problem.contacts.groups`."""
    membership_weights = np.full(len(problem.contacts.groups.node), 1 / problem.weight_unit)
    return ModelData.from_contacts(problem.contacts, evidence, problem.end, exact_sums=False), membership_weights


def _build_open_population(problem: Problem, evidence: Evidence) -> tuple[ModelData, np.ndarray]:
    """Return the data of an open population, and the weight of each membership in `problem.contacts.groups`.

    The weights of a case's contacts with other cases are normalized to a sum of 1 in each layer. In each layer it also
    gets an edge of weight 1 to the sink, which represents a susceptible population that is never depleted.
    """
    contacts = problem.contacts
    groups = contacts.groups
    end = problem.end
    layer_count = len(contacts.layers)
    is_case = problem.evidence.bounds.earliest.infection <= end
    is_between_cases = is_case[contacts.source] & is_case[contacts.target]
    source = contacts.source[is_between_cases]
    target = contacts.target[is_between_cases]
    weight = contacts.weight[is_between_cases]
    step = contacts.step[is_between_cases]
    layer = contacts.edge_layers[is_between_cases]

    # Sum the weights by (node, layer, step). A membership counts as a permanent edge to each other case in its group.
    group_contact_counts = np.bincount(groups.group, is_case[groups.node])[groups.group] - 1
    edge_keys = (source.astype(np.int64) * layer_count + layer) * (end + 1) + step - ALWAYS
    membership_keys = (groups.node.astype(np.int64) * layer_count + groups.layer[groups.group]) * (end + 1)
    key_indices = np.unique(np.concatenate([edge_keys, membership_keys]), return_inverse=True)[1]
    totals = np.bincount(key_indices, np.append(weight, group_contact_counts.clip(0)))[key_indices]
    edge_totals = totals[: len(source)]
    membership_totals = totals[len(source) :]

    # One more node is never infected, so `ModelData` merges it into the sink.
    external_node = contacts.nodes
    node_count = contacts.nodes + 1
    cases = np.flatnonzero(is_case)
    case_contacts = Contacts(node_count, source, target, weight / edge_totals, step, contacts.directed)
    external_contacts = Contacts.build(node_count, cases, np.full(len(cases), external_node), directed=True)
    merged_contacts = Contacts.merge_layers(
        [(case_contacts, layer), *((external_contacts, index) for index in range(layer_count))], contacts.layers
    )
    bounds = evidence.bounds.map(lambda bound: np.append(bound, end + 1))
    extended_evidence = replace(evidence, bounds=bounds, immune=np.append(evidence.immune, False))
    data = ModelData.from_contacts(merged_contacts, extended_evidence, end, exact_sums=False, weight_unit=1)
    return data._replace(known_susceptible_count=0), is_case[groups.node] / membership_totals.clip(1)


def _build_memberships(
    problem: Problem, evidence: Evidence, data: ModelData, membership_weights: np.ndarray
) -> Memberships:
    """Return the memberships of the nodes in `data`. Any other member is only in `known_susceptible_counts`."""
    groups = problem.contacts.groups
    end = problem.end
    infection_min = evidence.bounds.earliest.infection[groups.node]
    is_at_risk = ~evidence.immune[groups.node] & (not problem.disease.is_open)
    group_time_keys = groups.group.astype(np.int64) * (end + 2) + infection_min
    counts_by_time = np.bincount(group_time_keys, is_at_risk, len(groups.layer) * (end + 2)).reshape(-1, end + 2)
    # An infection in step t has the time t + 1, so a member is known to escape it if `infection_min >= t + 2`.
    known_susceptible_counts = np.cumsum(counts_by_time[:, ::-1], axis=1)[:, ::-1][:, 2:]

    indices = np.flatnonzero(infection_min <= end)
    indices = indices[np.argsort(groups.node[indices], kind="stable")]
    return Memberships(
        # The two appended entries give the sink an empty range.
        offsets=np.searchsorted(groups.node[indices], np.append(data.node_indices, [problem.contacts.nodes] * 2)),
        group=groups.group[indices],
        weight=membership_weights[indices].astype(np.float32),
        first_censored_step=(infection_min[indices] - 1).clip(0),
        layer=groups.layer,
        known_susceptible_counts=np.ascontiguousarray(known_susceptible_counts, np.float32),
    )
