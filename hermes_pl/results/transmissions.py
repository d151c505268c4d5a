"""The table of who infected whom: each infection's probable causes, and its sampled cause in the typical history."""

from typing import NamedTuple

import numpy as np

from hermes_pl.data.model_data import CsrAdjacency, ModelData
from hermes_pl.mcmc.posterior import Draws
from hermes_pl.model.parameters import BACKGROUND_RATE
from hermes_pl.model.state import is_heterogeneous
from hermes_pl.model.transmission import (
    apply_target_factor,
    compute_contact_hazard,
    compute_target_factors,
    get_rate_rows,
)
from hermes_pl.results.attribution import Attribution
from hermes_pl.results.estimates import Estimates

CAUSE_LABELS = ("contact", "background", "source", "other contacts")

# The codes that replace the infector's index if the cause is not one contact. Their labels are `CAUSE_LABELS[-code]`.
BACKGROUND_CAUSE = -1
SOURCE_CAUSE = -2
OTHER_CONTACTS = -3

NO_LAYER = -1

MIN_LISTED_PROBABILITY = 0.01
"""An infection's causes below this probability are summed into one row, except its cause in the typical history."""

NEGLIGIBLE_PROBABILITY = 5e-7  # Rounds to 0 in the saved table.


class Transmissions(NamedTuple):
    """A table with one row per cause of an infection. Nodes are indices into `ModelData`."""

    infector: np.ndarray  # A node, or a negative cause code.
    infectee: np.ndarray
    probability: np.ndarray
    in_history: np.ndarray  # Whether this is the infection's cause in the typical history.
    layer: np.ndarray  # `NO_LAYER` unless the infector is a node.
    onward: np.ndarray  # Not a column: for each node, the expected number of nodes that it infected.


class Causes(NamedTuple):
    """The cause of each node's infection in one draw."""

    infector: np.ndarray  # A node, or a negative cause code.
    layer: np.ndarray
    membership: np.ndarray  # The infector's membership if the transmission was in a large group, and otherwise -1.

    @property
    def group_pairs(self) -> np.ndarray:
        """The transmissions in large groups, in the format of `required_pairs` in `add_group_edges`."""
        infectees = np.flatnonzero(self.membership >= 0)
        return np.stack([self.membership[infectees], self.infector[infectees], infectees])


def build_transmissions(
    data: ModelData,
    edges: CsrAdjacency,
    attribution: Attribution,
    estimates: Estimates,
    causes: Causes,
    is_infected: np.ndarray,
) -> Transmissions:
    """Return the table, sorted by infectee and then by decreasing probability, with `OTHER_CONTACTS` last.

    Args:
        data: The model data.
        edges: The candidate edges, for which `attribution` was computed.
        attribution: The attribution of the posterior draws.
        estimates: The per-node marginal estimates.
        causes: The causes in the typical history.
        is_infected: Mask of the nodes that are infected in the typical history.
    """
    nodes = np.arange(data.size, dtype=np.int32)
    infector = edges.neighbor.astype(np.int32)
    infectee = np.repeat(nodes, np.diff(edges.offsets))
    layer = edges.layer.astype(np.int8)
    by_edge = attribution.by_edge

    # A pair with timed contacts has an edge for each of its steps. Those of one layer are consecutive, and are merged.
    is_repeat = (infector[1:] == infector[:-1]) & (infectee[1:] == infectee[:-1]) & (layer[1:] == layer[:-1])
    if is_repeat.any():
        run_starts = np.flatnonzero(np.append(True, ~is_repeat))
        infector = infector[run_starts]
        infectee = infectee[run_starts]
        layer = layer[run_starts]
        by_edge = np.add.reduceat(by_edge, run_starts)

    # The draws give the proportions among a node's contacts, but the marginals estimate their total more precisely.
    by_contact = (estimates.infected - estimates.source - estimates.background).clip(0)
    by_contact_in_draws = attribution.contact_probability.mean(axis=0, dtype=float)
    scale = np.divide(by_contact, by_contact_in_draws, out=np.zeros(data.size), where=by_contact_in_draws > 0)
    probability = np.minimum(by_edge * scale[infectee], by_contact[infectee])
    total = np.bincount(infectee, probability, data.size)  # Rounding can put it above `by_contact`.
    probability *= np.divide(by_contact, total, out=np.ones(data.size), where=total > by_contact)[infectee]
    onward = np.bincount(infector, probability, data.size).astype(float)  # Without edges, `bincount` returns integers.
    if edges is not data.incoming:
        # Add the transmissions in large groups that have no candidate edge, scaled toward the total of `by_contact`.
        onward_in_draws = attribution.offspring_counts.mean(axis=0, dtype=float)
        without_edge = (onward_in_draws - np.bincount(edges.neighbor, attribution.by_edge, data.size)).clip(0)
        group_scale = (by_contact.sum() - onward.sum()) / max(without_edge.sum(), NEGLIGIBLE_PROBABILITY)
        onward += without_edge * group_scale.clip(0, 2)

    in_history = (infector == causes.infector[infectee]) & (layer == causes.layer[infectee])
    listed_edges = np.flatnonzero((probability >= MIN_LISTED_PROBABILITY) | in_history)
    infectee = infectee[listed_edges]
    probability = probability[listed_edges]
    sections = [(infector[listed_edges], infectee, probability, in_history[listed_edges])]
    remainder = by_contact - np.bincount(infectee, probability, data.size)
    has_other_contacts = remainder > NEGLIGIBLE_PROBABILITY
    for code, cause_probability in ((BACKGROUND_CAUSE, estimates.background), (SOURCE_CAUSE, estimates.source)):
        is_history_cause = is_infected & (causes.infector == code)
        # A node without an `OTHER_CONTACTS` row has nothing into which to sum an improbable cause.
        needs_separate_row = ~has_other_contacts & (cause_probability > NEGLIGIBLE_PROBABILITY)
        is_listed = (cause_probability >= MIN_LISTED_PROBABILITY) | is_history_cause | needs_separate_row
        codes = np.full(is_listed.sum(), code, np.int32)
        sections.append((codes, nodes[is_listed], cause_probability[is_listed], is_history_cause[is_listed]))
        remainder += cause_probability * ~is_listed
    remainder_nodes = nodes[has_other_contacts]
    codes = np.full_like(remainder_nodes, OTHER_CONTACTS)
    sections.append((codes, remainder_nodes, remainder[remainder_nodes], np.zeros(len(remainder_nodes), bool)))

    infector, infectee, probability, in_history = map(np.concatenate, zip(*sections, strict=True))
    layer = np.append(layer[listed_edges], np.full(len(infector) - len(listed_edges), NO_LAYER, np.int8))
    # Half a probability is below 1, so it only orders the rows of the same infectee.
    order = np.argsort(infectee - (infector != OTHER_CONTACTS) * probability / 2, kind="stable")
    return Transmissions(infector[order], infectee[order], probability[order], in_history[order], layer[order], onward)


def sample_causes(data: ModelData, draw: Draws, rng: np.random.Generator) -> Causes:
    """Sample the cause of each infection in a single `draw`, with probabilities proportional to the hazards.

    Each competing cause gets an exponential waiting time with its hazard as the rate, and the shortest is selected.
    A node that is never infected has the infector `BACKGROUND_CAUSE`.
    """
    edges = data.incoming
    history = draw.history
    rates = draw.parameters[get_rate_rows(data)]
    infectivity = draw.infectivity if draw.infectivity.size else np.ones(data.size)
    infectee = np.repeat(np.arange(data.size), np.diff(edges.offsets))
    infection_step = history.infection - 1

    # Find the edges that are active, and have an infectious source, in the step of their target's infection.
    step = infection_step[infectee]
    active = np.flatnonzero(
        (edges.start_step <= step) & (step < edges.stop_step) & (history.infectious_from[edges.neighbor] <= step)
    )
    active = active[step[active] < history.recovery[edges.neighbor[active]]]
    infector = edges.neighbor[active]
    layer = edges.layer[active]
    hazard = compute_contact_hazard(rates[layer], infectivity[infector], edges.weight[active], 1.0)
    # Each item holds the arrays hazard and infectee, followed by the fields of `Causes`.
    candidates: list[tuple[np.ndarray, ...]] = [(hazard, infectee[active], infector, layer, np.full(len(active), -1))]
    if is_heterogeneous(data) and len(data.transmission.memberships.group):
        candidates += _sample_group_candidates(data, draw, rates, infectivity, rng)
    hazard, infectee, *cause_columns = map(np.concatenate, zip(*candidates, strict=True))

    target_factors = compute_target_factors(data, draw.parameters, infectee, infection_step[infectee])
    hazard = apply_target_factor(hazard, target_factors)
    inverse_time = hazard / rng.exponential(size=len(hazard))
    max_inverse_time = draw.parameters[BACKGROUND_RATE] / rng.exponential(size=data.size)
    np.maximum.at(max_inverse_time, infectee, inverse_time)
    selected = np.flatnonzero(inverse_time == max_inverse_time[infectee])
    causes = Causes(np.where(history.infection == 0, SOURCE_CAUSE, BACKGROUND_CAUSE), *np.full((2, data.size), -1))
    for column, values in zip(causes, cause_columns, strict=True):
        column[infectee[selected]] = values[selected]
    return causes


def _sample_group_candidates(
    data: ModelData, draw: Draws, rates: np.ndarray, infectivity: np.ndarray, rng: np.random.Generator
) -> list[tuple[np.ndarray, ...]]:
    """Return one competing cause for each infectee and each of its large groups that has an infectious member.

    The cause has the hazard of the whole group, and its infector is a member sampled in proportion to its weighted
    infectivity. Each item covers one step, and holds the arrays hazard, infectee, infector, layer and membership.

    Args:
        data: The model data.
        draw: A single draw.
        rates: The rate of each layer.
        infectivity: The infectivity of each node.
        rng: The random number generator.
    """
    memberships = data.transmission.memberships
    history = draw.history
    candidates: list[tuple[np.ndarray, ...]] = []
    order = np.argsort(memberships.group, kind="stable")
    # These two are the node and the group of each membership, sorted by group.
    node = np.repeat(np.arange(data.size), np.diff(memberships.offsets))[order]
    group = memberships.group[order]
    for step in np.unique(history.infection[(history.infection > 0) & (history.infection <= data.end)]) - 1:
        infectious = np.flatnonzero((history.infectious_from[node] <= step) & (step < history.recovery[node]))
        weighted_infectivity = compute_contact_hazard(
            1.0, infectivity[node[infectious]], memberships.weight[order[infectious]].astype(float), 1.0
        )
        cumulative_weight = np.cumsum(weighted_infectivity)
        group_totals = np.bincount(group[infectious], weighted_infectivity, len(memberships.layer))
        infectees = np.flatnonzero((history.infection[node] == step + 1) & (group_totals[group] > 0))
        infectee_groups = group[infectees]

        # Invert the CDF within the group's range of `cumulative_weight`. The clip guards against rounding.
        first = np.searchsorted(group[infectious], infectee_groups)
        last = np.searchsorted(group[infectious], infectee_groups, "right") - 1
        threshold = cumulative_weight[last] - rng.random(len(infectees)) * group_totals[infectee_groups]
        infectors = infectious[np.searchsorted(cumulative_weight, threshold).clip(first, last)]
        layer = memberships.layer[infectee_groups]
        hazard = compute_contact_hazard(rates[layer], 1.0, group_totals[infectee_groups], 1.0)
        candidates.append((hazard, node[infectees], node[infectors], layer, order[infectors]))
    return candidates
