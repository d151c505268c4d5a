"""Exact posteriors of tiny outbreaks under heterogeneous transmission.

The probabilities are computed step by step from the model's definition, and share no arithmetic with the package.
"""

import itertools
from dataclasses import replace

import numpy as np
from enumeration import enumerate_combinations

from hermes_pl.backends.compiler.rng import generate_keys
from hermes_pl.data import ALWAYS, Contacts, Disease, EventTimeBounds, Evidence, Groups, History, Problem
from hermes_pl.data import Tests as Results
from hermes_pl.mcmc.chains.target import Target
from hermes_pl.mcmc.initialization import build_chains

NODE_COUNT = 4
END = 3


def enumerate_histories(bounds):
    """Return every history within `bounds` in which each node's events are in order."""
    candidates_by_node = []
    for node in range(NODE_COUNT):
        ranges = (range(low[node], high[node] + 1) for low, high in zip(*bounds, strict=True))
        candidates = (History.of(*times) for times in itertools.product(*ranges))
        candidates_by_node.append(
            [times for times in candidates if times.infection <= times.infectious_from <= times.recovery]
        )
    return enumerate_combinations(candidates_by_node)


def compute_layer_hazards(problem):
    """Return the (layer, step, source, target) hazards, and by step a case's total hazard in an open population."""
    contacts = problem.contacts
    groups = problem.contacts.groups
    weights = np.zeros((len(contacts.layers), END, NODE_COUNT, NODE_COUNT))
    for source, target, weight, step, layer in zip(
        contacts.source, contacts.target, contacts.weight, contacts.step, contacts.edge_layers, strict=True
    ):
        weights[layer, slice(None) if step == ALWAYS else step, source, target] += weight
    for group, layer in enumerate(groups.layer):
        for source, target in itertools.permutations(groups.node[groups.group == group], 2):
            weights[layer, :, source, target] += 1
    if problem.disease.is_open:
        weights /= weights.sum(axis=3, keepdims=True).clip(1e-300)
    trend = np.ones(END)
    for index, step in enumerate(problem.disease.changes):
        trend[step:] *= np.exp(problem.given[f"change {index + 1}"])
    rates = -np.log1p(-np.array([problem.given[name] for name in problem.rate_names]))
    return weights * (rates[:, None] * trend)[..., None, None], rates.sum() * trend


def compute_duration_probability(durations, has_ended, pmf):
    """Return P(duration) where `has_ended`, and P(at least that duration) where it is right-censored."""
    pmf = np.pad(pmf, (0, END + 3))
    return np.where(has_ended, pmf[durations], pmf[::-1].cumsum()[::-1][durations])


def compute_probability(problem, histories):
    """Return P(history) times the tests' likelihood ratios."""
    given = problem.given
    disease = problem.disease
    infection = histories.infection
    infectious_start = histories.infectious_from
    recovery = histories.recovery

    survival = (1 - given["recovery_rate"]) ** np.arange(END + 3)
    if "period_shape" in given:
        survival = np.exp(-((-np.log1p(-given["recovery_rate"]) * np.arange(END + 3)) ** given["period_shape"]))
    period_pmf = np.array(disease.period) if disease.period else -np.diff(survival, append=0)
    period_factors = compute_duration_probability(recovery - infectious_start, recovery <= END, period_pmf)
    source_probability = given["sources"] / NODE_COUNT
    non_source_factors = (1 - source_probability) * compute_duration_probability(
        infectious_start - infection, infectious_start <= END, disease.latent or [1]
    )
    source_factors = source_probability * (infectious_start == 0) * (recovery > 0) / (1 - period_pmf[0])
    probability = (period_factors * np.where(infection == 0, source_factors, non_source_factors)).prod(axis=1)

    layer_hazards, hazard_per_case = compute_layer_hazards(problem)
    background_hazard = -np.log1p(-given["background_rate"])
    for step in range(END):
        is_infectious = (infectious_start <= step) & (step < recovery)
        hazard = background_hazard + is_infectious @ layer_hazards[:, step].sum(axis=0)
        if disease.is_open:
            reporting_probability = sum((disease.latent or [1])[: END - step])
            probability *= np.where(infection == step + 1, hazard, 1).prod(axis=1)
            total_hazard = NODE_COUNT * background_hazard + hazard_per_case[step] * is_infectious.sum(axis=1)
            probability *= np.exp(-reporting_probability * total_hazard)
        else:
            factors = np.where(infection > step + 1, np.exp(-hazard), np.where(infection > step, -np.expm1(-hazard), 1))
            probability *= factors.prod(axis=1)

    for node, step, log_ratio in zip(*problem.evidence.tests, strict=True):
        probability *= np.where((infectious_start[:, node] <= step) & (step < recovery[:, node]), np.exp(log_ratio), 1)
    return probability


def enumerate_posterior(problem):
    """Return the histories of positive probability, and their normalized probabilities."""
    histories = enumerate_histories(problem.evidence.bounds)
    weights = compute_probability(problem, histories)
    return histories.take(weights > 0), weights[weights > 0] / weights.sum()


def compute_exact_states(problem):
    """Return the marginal probabilities, of shape (node, time, state)."""
    histories, weights = enumerate_posterior(problem)
    return np.tensordot(weights, histories.states(END)[..., None] == np.arange(len(histories) + 1), 1)


def compute_exact_causes(problem):
    """Return the transmission probabilities, of shape (layer, infector, infectee)."""
    histories, weights = enumerate_posterior(problem)
    layer_hazards = compute_layer_hazards(problem)[0]
    probabilities = np.zeros((len(layer_hazards), NODE_COUNT, NODE_COUNT))
    for step in range(END):
        is_infectious = (histories.infectious_from <= step) & (step < histories.recovery)
        hazards = is_infectious[:, None, :, None] * layer_hazards[:, step]
        total_hazard = hazards.sum(axis=(1, 2)) - np.log1p(-problem.given["background_rate"])
        probabilities += np.einsum(
            "h,hluv,hv->luv", weights, hazards, (histories.infection == step + 1) / total_hazard.clip(1e-300)
        )
    return probabilities


def build_tiny_disease_problem(
    seed, latent=False, is_open=False, geometric=False, background=0.05, has_exact_onset=False
):
    """Return a random problem with two layers and one change of the transmission rate.

    The layer "home" has weighted edges, of which one is timed in a closed population. The layer "ward" is a group that
    shares a pair of nodes with them.

    Args:
        seed: The seed of the weights and the parameters. An odd seed adds observations of node 2.
        latent: Whether the disease has a latent period.
        is_open: Whether the population is open.
        geometric: Whether the infectious period is geometric, or else from a random table.
        background: The background rate.
        has_exact_onset: Whether node 1 is known to become infectious at `END - 1`.
    """
    rng = np.random.default_rng(seed)
    steps = [ALWAYS, ALWAYS, ALWAYS if is_open else 1]
    home = Contacts.build(NODE_COUNT, [0, 2, 0], [1, 3, 3], rng.choice([0.5, 1, 2], 3), np.array(steps))
    ward = Groups(np.zeros(3, np.int32), np.arange(3, dtype=np.int32), np.ones(1, np.uint8))
    contacts = replace(Contacts.merge_layers([(home, 0)], ["home", "ward"]), groups=ward)
    disease = Disease(
        latent=tuple(rng.dirichlet([2, 3, 1])) if latent else (),
        period=() if geometric else tuple(rng.dirichlet([1, 3, 3])),
        changes=(1,),
        is_open=is_open,
        onsets_until=END if latent and is_open else None,
    )
    given = {"infection_rate in home": rng.uniform(0.3, 0.6), "infection_rate in ward": rng.uniform(0.2, 0.5)}
    given |= {"recovery_rate": 0.35, "background_rate": background, "sources": 1, "change 1": rng.normal(0, 0.7)}
    bounds = EventTimeBounds.unconstrained(NODE_COUNT, END, latent)
    recovered_state = 2 + latent
    # At `END`, node 0 has recovered, node 1 is infectious, and node 2 is a case. So is node 3 in an open population.
    bounds.observe(np.array([0, 1]), END, np.array([recovered_state, recovered_state - 1]))
    bounds.latest[-1 if latent else 0][2 : 3 + is_open] = END
    if has_exact_onset:  # Node 1's infection time stays censored.
        bounds.earliest.infectious_from[1] = bounds.latest.infectious_from[1] = END - 1
    if not is_open and seed % 2:
        bounds.observe(np.array([2]), 0, np.array([0]))
    tests = (
        Results.from_results(np.array([2]), np.array([2]), np.array([True]), 0.8, 0.7) if seed % 2 else Results.none()
    )
    return Problem(
        contacts, Evidence(bounds.tighten(END, True), tests, np.zeros(NODE_COUNT, bool)), END, given, disease
    )


def initialize_from_posterior(problem, chain_count, device="cpu"):
    """Return chains that start at draws from the exact posterior."""
    histories, weights = enumerate_posterior(problem)
    draws = histories.take(np.random.default_rng(0).choice(len(weights), chain_count, p=weights))
    draws = draws.map(lambda times: np.pad(times, ((0, 0), (0, 1)), constant_values=END + 1))  # Append the sink.
    return build_chains(Target.from_problem(problem), draws, generate_keys(chain_count, 0), device)


def compute_max_state_z_score(problem, draws):
    """Return the largest error of the state probabilities of `draws`, in standard errors of independent draws."""
    expected = compute_exact_states(problem).clip(0, 1)
    draw_count = len(draws.infection)
    actual = (draws.states(END)[:, :NODE_COUNT, :, None] == np.arange(len(draws) + 1)).mean(axis=0)
    return (np.abs(actual - expected) / np.sqrt((expected * (1 - expected) + 1 / draw_count) / draw_count)).max()
