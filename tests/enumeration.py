"""Exact posteriors of tiny outbreaks under homogeneous transmission, and helpers that test updates against them.

The probabilities are computed step by step from the model's definition, and share no arithmetic with the package.
"""

from dataclasses import dataclass, replace

import numpy as np

from hermes_pl.backends.compiler.lanes import to_batches
from hermes_pl.backends.compiler.rng import generate_keys
from hermes_pl.data import ALWAYS, Contacts, EventTimeBounds, Evidence, History, Problem
from hermes_pl.data import Tests as Results
from hermes_pl.data.model_data import ModelData
from hermes_pl.data.time_weights import EventTimeIndex, TimeWeights
from hermes_pl.mcmc.chains.target import Target
from hermes_pl.mcmc.initialization import initialize_chains
from hermes_pl.mcmc.updates.collapsed_period import CollapsedPeriodUpdate
from hermes_pl.mcmc.updates.contract import Composite
from hermes_pl.mcmc.updates.hub_shift import HubSchedule, HubShift
from hermes_pl.mcmc.updates.infectivity import InfectivityUpdate
from hermes_pl.mcmc.updates.offspring import OffspringUpdate
from hermes_pl.mcmc.updates.parameters import ParameterUpdate
from hermes_pl.mcmc.updates.schedule import Schedule
from hermes_pl.mcmc.updates.source_swap import SourceSwap
from hermes_pl.mcmc.updates.statistics import ComputeStatistics, RecordTrace, ResampleCauses
from hermes_pl.mcmc.updates.sweep import Sweep

PARAMETER_NAMES = ("infection_rate", "recovery_rate", "background_rate", "sources")


def enumerate_combinations(candidates_by_node):
    """Return every history that takes one tuple of event times per node, in the order of `itertools.product`."""
    indices = np.indices([len(candidates) for candidates in candidates_by_node]).reshape(len(candidates_by_node), -1)
    times_by_node = [
        np.array(candidates, np.int16).T[:, rows] for candidates, rows in zip(candidates_by_node, indices, strict=True)
    ]
    return History.of(*np.stack(times_by_node, axis=2).copy())


def enumerate_histories(bounds):
    """Return every history within `bounds` in which no node recovers before its infection."""
    candidates_by_node = [
        [
            (infection, recovery)
            for infection in range(infection_min, infection_max + 1)
            for recovery in range(max(infection, recovery_min), recovery_max + 1)
        ]
        for infection_min, infection_max, recovery_min, recovery_max in zip(*bounds.flatten(), strict=True)
    ]
    return enumerate_combinations(candidates_by_node)


def build_weights_by_step(contacts, end):
    """Return the contact weights as a dense (step, source, target) array."""
    weights = np.zeros((end, contacts.nodes, contacts.nodes))
    for source, target, weight, step in zip(
        contacts.source, contacts.target, contacts.weight, contacts.step, strict=True
    ):
        weights[slice(None) if step == ALWAYS else step, source, target] += weight
    return weights


def compute_probability(problem, histories, **overrides):
    """Return P(history) times the tests' likelihood ratios. `overrides` replace values of `problem.given`."""
    infection_rate, recovery_rate, background_rate, sources = (
        (problem.given | overrides)[name] for name in PARAMETER_NAMES
    )
    states = histories.states(problem.end)
    source_probability = sources / problem.contacts.nodes
    probability = np.where(states[..., 0] == 1, source_probability, 1 - source_probability).prod(axis=1)
    for step, weights in enumerate(build_weights_by_step(problem.contacts, problem.end)):
        before = states[..., step]
        after = states[..., step + 1]
        escape_probability = (1 - background_rate) * (1 - infection_rate) ** ((before == 1) @ weights)
        infection_factors = np.where(before > 0, 1, np.where(after == 0, escape_probability, 1 - escape_probability))
        probability = probability * infection_factors.prod(axis=1)
        recovery_factors = np.where(
            (before == 2) | (after == 0), 1, np.where(after == 2, recovery_rate, 1 - recovery_rate)
        )
        probability = probability * recovery_factors.prod(axis=1)
    for node, step, log_ratio in zip(*problem.evidence.tests, strict=True):
        probability = probability * np.where(states[:, node, step] == 1, np.exp(log_ratio), 1)
    return probability


@dataclass
class ExactPosterior:
    """All histories of a problem, with their normalized posterior probabilities."""

    histories: History
    weights: np.ndarray

    @classmethod
    def from_problem(cls, problem, compute_factor=lambda histories: 1):
        """Enumerate the posterior, with each history's probability multiplied by `compute_factor(histories)`."""
        histories = enumerate_histories(problem.evidence.bounds)
        weights = compute_probability(problem, histories) * compute_factor(histories)
        return cls(histories, weights / weights.sum())

    def states(self, end):
        """Return the marginal probabilities, of shape (node, time, state)."""
        return np.tensordot(self.weights, self.histories.states(end)[..., None] == np.arange(3), 1)


def build_tiny_problem(seed, is_irregular=False, background=0.0, nodes=4, end=3):
    """Return a random problem whose observations are of an outbreak with at least three cases.

    Args:
        seed: The seed of the graph, the parameters and the observations.
        is_irregular: Whether to use directed, weighted and timed contacts, partial snapshots, and diagnostic tests.
        background: The background rate.
        nodes: The number of nodes.
        end: The last time.
    """
    rng = np.random.default_rng(seed)
    recovery_rate = rng.uniform(0.15, 0.5) * (rng.random() < 0.75)
    given = dict(
        zip(PARAMETER_NAMES, (rng.uniform(0.25, 0.6), recovery_rate, background, rng.uniform(0.5, 1.5)), strict=True)
    )
    pairs = np.array([(u, v) for u in range(nodes) for v in range(u) if u == v + 1 or rng.random() < 0.4])
    if is_irregular:
        rows = np.array(
            [(*pair, step) for pair in [*pairs, *pairs[:, ::-1]] for step in range(-1, end) if rng.random() < 0.4]
        )
        weight = rng.choice([0.4, 1, 2.5], len(rows))
        # If a pair has a timed row, its permanent row is expanded to one row per step.
        timed_pairs = {(u, v) for u, v, row_step in rows if row_step != ALWAYS}
        expanded_rows = [
            (u, v, step, row_weight)
            for (u, v, row_step), row_weight in zip(rows, weight, strict=True)
            for step in (range(end) if row_step == ALWAYS and (u, v) in timed_pairs else [row_step])
        ]
        source, target, step, weight = np.array(expanded_rows).T
        contacts = Contacts.build(nodes, source, target, weight, step, directed=True)
    else:
        contacts = Contacts.build(nodes, *pairs.T)
    bounds = EventTimeBounds.unconstrained(nodes, end).tighten(end, recovery_rate > 0)
    immune = np.zeros(nodes, bool)
    prior = ExactPosterior.from_problem(
        Problem(contacts, Evidence(bounds, Results.none(), immune), end, given),
        lambda histories: (histories.infection <= end).sum(axis=1) >= 3,
    )
    states = prior.histories.states(end)[rng.choice(len(prior.weights), p=prior.weights)]
    is_observed = rng.random(states.shape) < 0.25 * is_irregular
    snapshot_times = [end] * (rng.random() < 1 - 0.6 * is_irregular) + [int(rng.integers(end))] * (rng.random() < 0.4)
    is_observed[:, snapshot_times] = True
    bounds.observe(*np.nonzero(is_observed), states[is_observed])
    test_indices = np.nonzero(rng.random(states.shape) < 0.2 * is_irregular)
    tests = Results.from_results(*test_indices, rng.random(len(test_indices[0])) < 0.5, 0.8, 0.9)
    return Problem(contacts, Evidence(bounds.tighten(end, recovery_rate > 0), tests, immune), end, given)


def relax_source_bounds(problem):
    """Return `problem` with infection bounds under which each known case may or may not be a source."""
    bounds = problem.evidence.bounds
    is_known_case = bounds.latest.infection <= problem.end
    earliest = bounds.earliest.infection * ~is_known_case
    latest = bounds.latest.infection.clip(1)
    bounds = bounds._make([bounds.earliest._replace(infection=earliest), bounds.latest._replace(infection=latest)])
    return replace(problem, evidence=replace(problem.evidence, bounds=bounds))


def drop_given(problem, *names):
    """Return `problem` with the parameters `names` unknown."""
    return replace(problem, given={name: value for name, value in problem.given.items() if name not in names})


def build_schedule(chains, updates):
    """Return a schedule of `updates`, with the bookkeeping and the conjugate updates that they depend on."""

    def select_updates(update_class):
        return [update for update in updates if isinstance(update, update_class)]

    unfused_updates = [update for update in updates if not isinstance(update, Sweep | ParameterUpdate | SourceSwap)]
    parameter_updates = select_updates(ParameterUpdate)
    if parameter_updates:
        collapsed_updates = [CollapsedPeriodUpdate()] if select_updates(Sweep) else []  # It resamples recovery times.
        parameter_updates += [OffspringUpdate(), *collapsed_updates, InfectivityUpdate()]
    fused_updates = [
        ResampleCauses(),
        *select_updates(Sweep),
        ComputeStatistics(),
        *parameter_updates,
        RecordTrace(),
        *select_updates(SourceSwap),
    ]
    return Schedule(chains, [*unfused_updates, *fused_updates])


def apply_repeatedly(update, chains, count):
    """Apply `update` alone `count` times, and return the diagnostics of each."""
    if isinstance(update, SourceSwap | ParameterUpdate):
        update = Composite([ResampleCauses(), ComputeStatistics(), update])
    elif type(update) is Sweep:
        update = Composite([ResampleCauses(), update])
    random = chains.random("test")
    update.init(chains)
    return [update.step(chains, random) for _ in range(count)]


def set_interval(interval, update):
    """Make `update` run every `interval` iterations, never deferred, and return it."""
    update.get_interval = lambda chains: interval
    update.is_deferrable = False
    return update


def initialize_schedule(problem, updates, chain_count, method="default", device="cpu"):
    """Return a schedule of chains that start from masked draws, which every update can work on."""
    target = Target.from_problem(problem, method)
    chains = initialize_chains(target, None, generate_keys(chain_count, 0), device, has_sweeps=False)
    return build_schedule(chains, updates)


def sample_log_weights(problem, seed):
    """Return a random (event, node, time) table of log-weights."""
    return np.random.default_rng(seed).normal(0, 1, (2, problem.contacts.nodes, problem.end + 2))


def compute_history_weights(histories, log_weights):
    """Return each history's weight under an (event, node, time) table of log-weights."""
    nodes = np.arange(log_weights.shape[1])
    return np.exp(sum(table[nodes, times].sum(axis=1) for table, times in zip(log_weights, histories, strict=True)))


def initialize_from_posterior(problem, updates, chain_count, device="cpu", table=None, use_weights=True):
    """Return the exact posterior, a schedule whose chains start at draws from it, and those initial histories.

    An update that is not ergodic alone can then be tested alone, since it must preserve the posterior.

    Args:
        problem: A problem that is small enough to enumerate.
        updates: The updates to schedule.
        chain_count: The number of chains.
        device: The device of the chains.
        table: Optional (event, node, time) log-weights, which reweight the exact posterior.
        use_weights: Whether the chains' target includes `table` too.
    """
    exact = ExactPosterior.from_problem(
        problem, lambda histories: 1 if table is None else compute_history_weights(histories, table)
    )
    target = Target.from_problem(problem)
    if table is not None and use_weights:
        index = EventTimeIndex.from_bounds(target.data.bounds)
        weights = TimeWeights.uniform(target.data.bounds)
        weights.log_values[:] = table[index.event, np.append(target.data.node_indices, 0)[index.node], index.time]
        target = replace(target, data=target.data.with_time_weights(weights))
    chains = initialize_chains(target, None, generate_keys(chain_count, 0), device, has_sweeps=False)
    schedule = build_schedule(chains, updates)
    rows = np.random.default_rng(0).choice(len(exact.weights), chain_count, p=exact.weights)
    initial_history = restrict_histories(schedule.chains.data, exact.histories.take(rows))
    schedule.chains.history = initial_history
    return exact, schedule, initial_history


def build_all_node_hub_shift(data, fix_neighbors=False, keeps_period=False):
    """Return a hub shift that treats every node as a hub. If `fix_neighbors`, even nodes are fixed neighbors."""
    nodes = np.arange(data.size)
    is_fixed = (data.bounds.widths().infection == 0) | (fix_neighbors & (nodes % 2 == 0))
    return HubShift(HubSchedule(nodes[:-1], [nodes[:0]], is_fixed), keeps_period=keeps_period)


class OverrelaxedSweep(Sweep):
    """A sweep whose every `step` is overrelaxed."""

    def step(self, chains, random):
        phases = Composite([ResampleCauses(), Sweep(1)]).build_phases(chains)
        chains.backend.run([(chains.backend.bind(phases), 1)], range(1, 2), to_batches(random.keys()[:, None]))
        return {}


def hazards_to_probabilities(parameters, typical_weight):
    return -np.expm1(-parameters / [typical_weight, 1, 1, 1])


def build_data(problem):
    return ModelData.from_contacts(problem.contacts, problem.evidence, problem.end)


def restrict_histories(data, histories):
    """Convert histories of all nodes to the layout of `data`: its nodes, followed by the sink."""
    sink = np.full((len(histories.infection), 1), data.end + 1, np.int16)
    return History(*(np.ascontiguousarray(np.hstack([times[:, data.node_indices], sink])) for times in histories))


def compute_max_state_z_score(exact, data, draws):
    """Return the largest error of the state probabilities of `draws`, in standard errors of independent draws."""
    expected = exact.states(data.end)[data.node_indices].clip(0, 1)
    actual = (draws.states(data.end)[:, :-1, :, None] == np.arange(3)).mean(axis=0)
    draw_count = len(draws.infection)
    return (np.abs(actual - expected) / np.sqrt((expected * (1 - expected) + 1 / draw_count) / draw_count)).max()
