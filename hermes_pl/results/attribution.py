"""Attribution of the infections in posterior draws to the contacts that may have caused them.

The sampler marginalizes infectors. Given a history, an infection is the first event of competing Poisson processes, so
each infectious contact, and the background, is its cause with a probability proportional to its hazard.
"""

from functools import reduce
from operator import iadd
from typing import NamedTuple

import numpy as np
import scipy.sparse as sp

from hermes_pl.backends.compiler.jit import device_function, kernel
from hermes_pl.backends.compiler.lanes import (
    FIXED_POINT_SCALE,
    MIN_DENOMINATOR,
    Lanes,
    add,
    add_probability,
    allocate_lanes,
    load,
    maximum,
    to_chains,
    where,
)
from hermes_pl.backends.compiler.simd import SIMD_WIDTH
from hermes_pl.backends.compiler.threads import run_in_parallel
from hermes_pl.data.model_data import CsrAdjacency, ModelData
from hermes_pl.mcmc.chains.marginals import build_lane_mask
from hermes_pl.mcmc.posterior import Draws
from hermes_pl.model.augmentation import reset_infectious_totals
from hermes_pl.model.density import build_state
from hermes_pl.model.groups import get_group_row, get_infectious_weight, get_memberships
from hermes_pl.model.pressure import compute_infection_hazard
from hermes_pl.model.progression import get_infectious_range, is_infectious
from hermes_pl.model.state import (
    INFECTION_COUNT,
    State,
    get_event_times,
    get_infection_step,
    is_heterogeneous,
    select_chains,
)
from hermes_pl.model.transmission import (
    Rates,
    apply_target_factor,
    compute_contact_hazard,
    get_active_pressure,
    get_group_layer,
    get_group_pressure,
    get_rates,
    get_target_factor_at_infection,
    get_weighted_infectivity,
    scale_pressure,
)

CHUNK_NODE_DRAWS = 1 << 20  # (draw, node) pairs whose state is built at once, which bounds a thread's memory.

MIN_CANDIDATE_PROBABILITY = 0.002
"""A pair in a large group gets an edge if its transmission probability, assuming independent times, reaches this."""

CANDIDATE_DRAW_COUNT = 64  # Evenly spaced draws from which that probability is estimated.


class Attribution(NamedTuple):
    """Expected numbers of infections by cause, either averaged over the draws or for each draw."""

    by_edge: np.ndarray  # (edge,): mean number of transmissions along each candidate edge
    by_layer: np.ndarray  # (node, layer): mean probability of infection in that layer, including all large groups
    offspring_counts: np.ndarray  # (draw, node): expected number of nodes that it infected
    contact_probability: np.ndarray  # (draw, node): probability that a contact, and not the background, infected it


def add_group_edges(data: ModelData, draws: Draws, required_pairs: np.ndarray) -> CsrAdjacency:
    """Return `data.incoming` with an additional edge for each probable or required pair within a large group.

    The added edges are active in every step. Edges are sorted by infectee, then infector, then layer.

    Args:
        data: The model data, with heterogeneous transmission.
        draws: The posterior draws that decide which pairs are probable.
        required_pairs: A (3, pair) array whose rows are the infector's membership, the infector and the infectee.
    """
    edges = data.incoming
    memberships = data.transmission.memberships
    if not len(memberships.group):  # Groups may exist without any member that can be infected.
        return edges
    member_nodes = np.repeat(np.arange(data.size), np.diff(memberships.offsets))
    membership_count = len(member_nodes)
    infectee_probabilities = _estimate_step_probabilities(data, draws, member_nodes, as_infector=False)
    infector_probabilities = _estimate_step_probabilities(data, draws, member_nodes, as_infector=True)
    pair_probabilities = (infectee_probabilities @ infector_probabilities.T).tocoo()

    # A key encodes a pair as infectee * membership_count + the infector's membership.
    keys = member_nodes[pair_probabilities.row] * membership_count + pair_probabilities.col
    required_keys = required_pairs[2] * membership_count + required_pairs[0]
    keys = np.union1d(keys[pair_probabilities.data >= MIN_CANDIDATE_PROBABILITY], required_keys)
    infectee, membership = np.divmod(keys, membership_count)
    added_columns = (  # The fields of `CsrAdjacency` after `offsets`.
        member_nodes[membership],
        memberships.weight[membership],
        np.zeros(len(keys)),
        np.full(len(keys), data.end),
        memberships.layer[memberships.group[membership]],
    )
    infectee = np.append(np.repeat(np.arange(data.size), np.diff(edges.offsets)), infectee)
    columns = [
        np.append(column, added.astype(column.dtype)) for column, added in zip(edges[1:], added_columns, strict=True)
    ]
    order = np.lexsort((columns[-1], columns[0], infectee))
    offsets = np.searchsorted(infectee[order], np.arange(data.size + 1)).astype(edges.offsets.dtype)
    return CsrAdjacency(offsets, *(column[order] for column in columns))


def _estimate_step_probabilities(
    data: ModelData, draws: Draws, member_nodes: np.ndarray, as_infector: bool
) -> sp.csr_array:
    """Return a (membership, group * end + step) matrix of each member's probability of being infected in that step.

    Entries below `MIN_CANDIDATE_PROBABILITY` are omitted.

    Args:
        data: The model data.
        draws: The posterior draws, of which at most `CANDIDATE_DRAW_COUNT` are averaged.
        member_nodes: The node of each membership.
        as_infector: Whether to return instead the member's mean fraction of its group's infectious weight in the step.
    """
    memberships = data.transmission.memberships
    steps = np.arange(data.end)
    subset = draws.take(np.unique(np.linspace(0, len(draws.parameters) - 1, CANDIDATE_DRAW_COUNT).astype(int)))
    draw_count = len(subset.parameters)
    sums = np.zeros((len(member_nodes), data.end), np.float32)
    identity = sp.eye_array(len(memberships.layer), format="csr")
    incidence = identity[memberships.group].T.astype(np.float32)  # (group, membership)
    for draw, infection in enumerate(subset.history.infection[:, member_nodes]):
        if as_infector:
            infectious_start = subset.history.infectious_from[draw, member_nodes, None]
            recovery = subset.history.recovery[draw, member_nodes, None]
            infectivity = subset.infectivity[draw, member_nodes] if subset.infectivity.size else 1
            weighted_infectivity = compute_contact_hazard(1, infectivity, memberships.weight, 1)
            infectious_weight = ((infectious_start <= steps) & (steps < recovery)) * weighted_infectivity[:, None]
            sums += infectious_weight / (incidence @ infectious_weight).clip(MIN_DENOMINATOR)[memberships.group]
        else:
            sums += infection[:, None] == steps + 1
    membership, step = np.nonzero(sums >= MIN_CANDIDATE_PROBABILITY * draw_count)
    column = memberships.group[membership].astype(np.int64) * data.end + step
    shape = (len(member_nodes), memberships.known_susceptible_counts.size)
    return sp.csr_array((sums[membership, step] / draw_count, (membership, column)), shape)


def compute_attribution(data: ModelData, draws: Draws, edges: CsrAdjacency) -> Attribution:
    """Attribute the infections of `draws` to their causes.

    The candidate `edges`, which index the result's `by_edge`, are `data.incoming` or the result of `add_group_edges`.
    """
    layer_count = len(data.transmission.rate_rows) if is_heterogeneous(data) else 1
    draw_count = len(draws.parameters)
    chunk_size = SIMD_WIDTH * max(CHUNK_NODE_DRAWS // (SIMD_WIDTH * (data.size + data.end)), 1)
    chunks = [slice(start, start + chunk_size) for start in range(0, draw_count, chunk_size)]
    offspring_counts, contact_probability = np.empty((2, draw_count, data.size), np.float32)

    def attribute_chunks(thread_index: int, start: int, stop: int) -> tuple[np.ndarray, np.ndarray]:
        """Fill the rows of `offspring_counts` and `contact_probability` that belong to `chunks[start:stop]`.

        Returns their sums by candidate edge and by (node, layer). Those are in fixed point, so that the totals do not
        depend on the number of threads.
        """
        by_incoming_edge = np.zeros(len(data.incoming.neighbor), np.int64)
        by_layer = np.zeros(data.size * layer_count, np.int64)
        by_edge = by_incoming_edge if edges is data.incoming else np.zeros(len(edges.neighbor), np.int64)
        for rows in chunks[start:stop]:
            state = build_state(data, *draws.take(rows))
            row_count = len(offspring_counts[rows])
            node_sums = allocate_lanes((2, len(state.parameters), data.size), np.float32)
            lane_mask = build_lane_mask(row_count)
            _accumulate_attribution(data, state, lane_mask, by_incoming_edge, by_layer, *node_sums, is_edges_only=False)
            offspring_counts[rows], contact_probability[rows] = (to_chains(sums, row_count) for sums in node_sums)
            if edges is not data.incoming:
                # `edges` also has pairs within large groups. The first pass has counted those groups as a whole.
                candidate_data = data._replace(incoming=edges)
                _accumulate_attribution(
                    candidate_data, state, lane_mask, by_edge, by_layer, *node_sums, is_edges_only=True
                )
        return by_edge, by_layer

    thread_results = run_in_parallel(attribute_chunks, len(chunks), data.size)
    by_edge, by_layer = (reduce(iadd, partial_sums) for partial_sums in zip(*thread_results, strict=True))
    return Attribution(
        by_edge / (FIXED_POINT_SCALE * draw_count),
        by_layer.reshape(-1, layer_count) / (FIXED_POINT_SCALE * draw_count),
        offspring_counts,
        contact_probability,
    )


@kernel
def _accumulate_attribution(
    data: ModelData,
    states: State,
    lane_mask: np.ndarray,
    by_edge: np.ndarray,
    by_layer: np.ndarray,
    offspring_counts: np.ndarray,
    contact_probability: np.ndarray,
    is_edges_only: bool,
) -> None:
    """Attribute each infection to its causes in proportion to their hazards, and add the fractions to the sums.

    Args:
        data: The model data.
        states: The draws, one in each lane of each batch.
        lane_mask: (batch, lane) values that are 1 for a draw and 0 for padding.
        by_edge: Fixed-point sums over the draws, for each edge of `data.incoming`.
        by_layer: Fixed-point sums over the draws, at `node * layer_count + layer`. Edges add to them only if there is
            more than one layer.
        offspring_counts: (batch, node, lane) sums by infector.
        contact_probability: (batch, node, lane) sums by infectee.
        is_edges_only: Whether to change only `by_edge`.
    """
    layer_count = len(by_layer) // (data.sink + 1)
    for batch in range(len(lane_mask)):
        state = select_chains(states, batch)
        batch_mask = load(lane_mask, batch)
        rates = get_rates(data, state.parameters)
        for node in range(data.sink):
            fraction_per_pressure = _compute_fraction_per_pressure(data, node, state, rates) * batch_mask
            step = load(state.times.infection, node) - 1.0
            for edge in range(data.incoming.offsets[node], data.incoming.offsets[node + 1]):
                fraction = get_active_pressure(data, state, edge, step) * fraction_per_pressure
                add_probability(by_edge, edge, fraction)
                if not is_edges_only:
                    add(offspring_counts[batch], data.incoming.neighbor[edge], fraction)
                    add(contact_probability[batch], node, fraction)
                if not is_edges_only and layer_count > 1:
                    add_probability(by_layer, node * layer_count + data.incoming.layer[edge], fraction)
        if not is_edges_only:
            _add_group_attribution(
                data, state, rates, batch_mask, by_layer, offspring_counts[batch], contact_probability[batch]
            )


@device_function
def _compute_fraction_per_pressure(data: ModelData, node: int, state: State, rates: Rates) -> Lanes:
    """Return the probability that a contact of unit pressure caused the node's infection.

    It is 0 for a source, and for a node that is never infected.
    """
    infection = load(state.times.infection, node)
    unit_hazard = scale_pressure(rates, apply_target_factor(1.0, get_target_factor_at_infection(data, state, node)))
    fraction = unit_hazard / maximum(compute_infection_hazard(data, node, state, rates), MIN_DENOMINATOR)
    return where((infection > 0) & (infection <= data.end), fraction, 0.0)


@device_function
def _add_group_attribution(
    data: ModelData,
    state: State,
    rates: Rates,
    batch_mask: Lanes,
    by_layer: np.ndarray,
    offspring_counts: np.ndarray,
    contact_probability: np.ndarray,
) -> None:
    """Add the fractions of the large groups to the sums of `_accumulate_attribution`, for one batch.

    This overwrites each group's `INFECTION_COUNT` with its expected infections per unit of infectious weight.
    """
    if not is_heterogeneous(data):
        return
    reset_infectious_totals(data, state)
    for node in range(data.sink):
        step = get_infection_step(node, state)
        fraction_per_pressure = _compute_fraction_per_pressure(data, node, state, rates) * batch_mask
        start_step = max(data.bounds.earliest.infection[node] - 1, 0)
        stop_step = min(data.bounds.latest.infection[node], data.end)
        for membership in get_memberships(node, data):
            fraction_per_weight = fraction_per_pressure * get_group_pressure(membership, 1.0, data, state)
            fraction = fraction_per_pressure * 0.0
            for t in range(start_step, stop_step):
                row = get_group_row(membership, t, INFECTION_COUNT, data)
                add(state.transmission.by_group, row, where(step == t, fraction_per_weight, 0.0))
                infectious_weight = get_infectious_weight(membership, t, data, state)
                fraction += where(step == t, fraction_per_weight * infectious_weight, 0.0)
            add(contact_probability, node, fraction)
            layer_row = node * len(data.transmission.rate_rows) + get_group_layer(membership, data)
            add_probability(by_layer, layer_row, fraction)
    distribute_group_attribution(data, state, offspring_counts)


@device_function
def distribute_group_attribution(data: ModelData, state: State, offspring_counts: np.ndarray) -> None:
    """Add to each node's row of `offspring_counts` the infections that it is expected to cause through its groups.

    Each group's `INFECTION_COUNT` must hold its expected infections per unit of infectious weight.
    """
    for node in range(data.sink):
        times = get_event_times(node, state)
        for membership in get_memberships(node, data):
            for t in get_infectious_range(times, 0, data.end):
                row = get_group_row(membership, t, INFECTION_COUNT, data)
                infections_per_weight = load(state.transmission.by_group, row)
                infections = infections_per_weight * get_weighted_infectivity(node, membership, data, state)
                add(offspring_counts, node, where(is_infectious(times, t), infections, 0.0))
