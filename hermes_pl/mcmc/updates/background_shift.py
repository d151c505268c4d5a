"""A Metropolis-Hastings update of the background rate jointly with every node's times.

Given a history, its imports determine the rate closely, and given the rate, their number, so alternating draws mix
slowly. Here the proposed rate is applied to one node after another, and each is at once resampled from its full
conditional. The likelihood ratio is then the product over the nodes of Z(new rate) / Z(old rate), where Z normalizes
that conditional. The reverse move visits the nodes in reverse, so the direction of the scan is random.
"""

from typing import NamedTuple

import numpy as np
from scipy.special import gammaincinv

from hermes_pl.backends.compiler.jit import device_function
from hermes_pl.backends.compiler.lanes import SIMD_WIDTH, Index, add, load, store, to_batches, to_chains, where
from hermes_pl.backends.compiler.rng import Random
from hermes_pl.backends.phases import Context, Guard, PerChain, PerNode, Reduction, ReversibleScan
from hermes_pl.backends.workspace import NodeWorkspace, is_hub
from hermes_pl.data import History
from hermes_pl.data.model_data import ModelData
from hermes_pl.mcmc.chains.chains import Chains
from hermes_pl.mcmc.updates.conditional import compute_full_conditional, sample_event_times
from hermes_pl.mcmc.updates.contract import Adaptation, Composite, Diagnostics, Host, Phase, Update
from hermes_pl.mcmc.updates.neighbors import (
    add_node_contribution,
    clear_cause,
    compute_pressure_by_time,
    remove_node_contribution,
    resample_cause,
)
from hermes_pl.mcmc.updates.statistics import ResampleCauses
from hermes_pl.mcmc.updates.sweep import Sweep
from hermes_pl.mcmc.updates.time_range import get_truncated_range
from hermes_pl.model.density import Model
from hermes_pl.model.parameters import BACKGROUND_RATE, BASE_PARAMETERS, MAX_HAZARD, MIN_HAZARD
from hermes_pl.model.pressure import compute_infection_log_prob
from hermes_pl.model.state import get_event_times, get_infection_step, is_open_population
from hermes_pl.model.statistics import LOG_PROBABILITY
from hermes_pl.model.transmission import SplitRates, get_background_hazard, get_rank, replace_background

_NOT_ATTEMPTED = 1e20  # As a threshold.

_OLD_RATE, _NEW_RATE, _THRESHOLD = range(3)
"""The rows of a proposal: two background hazards, and the log-likelihood ratio above which it is accepted."""


class _SavedState(NamedTuple):
    """The arguments of the phases around the scan."""

    times: History  # Workspaces.
    pressure: np.ndarray
    is_accepted: np.ndarray  # (batch, 1, lane)


class _Decision(NamedTuple):
    proposal: np.ndarray  # (batch, row, lane)
    is_accepted: np.ndarray


class _ScanStart(NamedTuple):
    proposal: np.ndarray
    is_reversed: np.ndarray


class BackgroundShift(Update):
    """Proposes a random-walk step in the rate's square root, or an independent draw from its prior.

    The walk is non-reversible: a chain keeps its direction until a step is rejected.
    """

    needs = Sweep.needs

    def init(self, chains: Chains) -> None:
        super().init(chains)
        config = chains.config
        self._time_at_risk = _sum_constant_time_at_risk(chains.data) if self.interval else 0.0
        self._step_size = config.background_step_size
        initial_scale = max(np.sqrt(self._time_at_risk / config.background_reference_time_at_risk), 1)
        self._step_scale = np.full(chains.count, initial_scale)  # Each rejection halves it, down to 1.
        self._direction = np.zeros(0)
        self._stage_acceptances: list[np.ndarray] = []

    def get_interval(self, chains: Chains) -> int:
        is_large = chains.data.size >= chains.config.min_background_shift_nodes
        return (
            chains.config.background_interval if is_large and np.isnan(chains.target.parameters[BACKGROUND_RATE]) else 0
        )

    def adapt(self, chains: Chains, adaptation: Adaptation) -> None:
        super().adapt(chains, adaptation)
        if not self.interval:
            return
        config = chains.config
        acceptances = self._stage_acceptances
        self._stage_acceptances = []
        if (
            adaptation.compute_mean(_compute_random_walk_odds(chains.parameters[:, BACKGROUND_RATE], chains.data) > 1)
            < 0.5
        ):
            self.interval = max(self.interval, chains.iteration // config.background_draws_per_stage)
        elif acceptances:
            acceptance = adaptation.compute_mean(np.mean(acceptances, axis=0))
            self._step_size *= max(acceptance / config.background_target_acceptance, 0.5)

    def build_phases(self, chains: Chains) -> list[Phase]:
        backend = chains.backend
        data = chains.data
        batch_count = len(backend.device_state.parameters)
        self._is_reversed = backend.allocate((batch_count,), np.bool_)
        proposal = backend.allocate((batch_count, _THRESHOLD + 1, SIMD_WIDTH), np.float64)
        self._decision = _Decision(proposal, backend.allocate((batch_count, 1, SIMD_WIDTH), np.float32))
        saved_times = data.bounds.earliest.map(lambda _: backend.allocate_workspace(data.size, np.int16))
        saved = _SavedState(saved_times, backend.allocate_workspace(data.size, np.float32), self._decision.is_accepted)
        return [
            Host(BackgroundShift._propose),
            Guard(_begin_shift, self._decision),
            *Composite([ResampleCauses()]).build_phases(chains),
            PerNode(_save_node, saved),
            PerChain(_set_first_rate, _ScanStart(proposal, self._is_reversed), is_scalar=True),
            Reduction([ReversibleScan(_shift_node, proposal, is_reversed=self._is_reversed)]),
            PerChain(_decide_shift, self._decision, is_scalar=True),
            PerNode(_restore_node, saved),
            Host(BackgroundShift._record_decisions),
        ]

    def _propose(self, chains: Chains, random: Random) -> None:
        """Sample each chain's new rate, its acceptance threshold and its batch's direction of scan."""
        if not len(self._direction):
            self._direction = np.where((random.uniform() < 0.5) | (self._step_scale > 1), -1, 1)
        old = chains.parameters[:, BACKGROUND_RATE]
        new, log_ratio = self._sample_rates(chains, old, random)
        log_ratio -= (new - old) * self._time_at_risk
        threshold = (np.log(random.uniform()) - log_ratio).clip(-_NOT_ATTEMPTED, _NOT_ATTEMPTED)
        chains.backend.overwrite(self._decision.proposal, to_batches(np.column_stack([old, new, threshold])))
        chains.backend.overwrite(self._is_reversed, random.uniform()[::SIMD_WIDTH] < 0.5)

    def _sample_rates(self, chains: Chains, old: np.ndarray, random: Random) -> tuple[np.ndarray, np.ndarray]:
        """Return the proposed hazards, and their log acceptance ratios apart from the likelihood."""
        data = chains.data
        priors = chains.target.priors
        prior = priors.get_mixture(BACKGROUND_RATE)
        parameter = BASE_PARAMETERS[BACKGROUND_RATE]

        def get_attempt_probability(hazard: np.ndarray) -> np.ndarray:
            has_many_imports = hazard * self._time_at_risk > chains.config.many_imports
            return np.where(has_many_imports, 1, chains.config.background_attempt_probability)

        weights = prior.probability * get_attempt_probability(prior.event_count / prior.exposure)
        independence_proposal = prior._replace(probability=weights / weights.sum())
        component = np.searchsorted(np.cumsum(independence_proposal.probability)[:-1], random.uniform())
        independent = (gammaincinv(prior.event_count[component], random.uniform()) / prior.exposure[component]).clip(
            MIN_HAZARD
        )
        step_size = self._step_size * self._step_scale
        root = np.sqrt(old) + self._direction * (0.5 + random.uniform()) * step_size / (
            2 * np.sqrt(self._time_at_risk + 1)
        )

        # The chains of a batch share this draw, so that a whole batch can often be skipped.
        is_attempted = random.uniform()[np.arange(chains.count) // SIMD_WIDTH * SIMD_WIDTH] < get_attempt_probability(
            old
        )
        is_walk = is_attempted & (random.uniform() * (1 + _compute_random_walk_odds(old, data)) > 1)
        new = np.where(is_walk, root**2, independent)
        is_valid = is_attempted & ((root > 0) | ~is_walk) & (new >= MIN_HAZARD) & (new <= MAX_HAZARD)
        new = np.where(is_valid, new, old)
        self._is_walk = is_walk

        def compute_log_weight(hazard: np.ndarray) -> np.ndarray:
            """Return the log prior of log(`hazard`), plus its terms of the log-density of moving away from it."""
            odds = _compute_random_walk_odds(hazard, data)
            walk_term = np.log(odds) - np.log(hazard) / 2
            independence_term = -independence_proposal.compute_log_density(parameter, hazard)
            log_reverse = np.where(is_walk, walk_term, independence_term) + np.log(
                get_attempt_probability(hazard) / (1 + odds)
            )
            return (
                log_reverse + prior.compute_log_density(parameter, hazard) - priors.conditioned_imports * np.log(hazard)
            )

        return new, np.where(is_valid, compute_log_weight(new) - compute_log_weight(old), -np.inf)

    def _record_decisions(self, chains: Chains, random: Random) -> Diagnostics:
        is_accepted = to_chains(chains.backend.to_host(self._decision.is_accepted), chains.count)[:, 0] > 0
        is_rejected_walk = self._is_walk & ~is_accepted
        self._direction = np.where(is_rejected_walk & (self._step_scale == 1), -self._direction, self._direction)
        self._step_scale = np.where(is_rejected_walk, np.maximum(self._step_scale / 2, 1), self._step_scale)
        self._stage_acceptances.append(is_accepted)
        return {"acceptance": is_accepted}


def _compute_random_walk_odds(background_hazard: np.ndarray, data: ModelData) -> np.ndarray:
    """Return the odds of a random-walk proposal against an independence proposal, which suits a rate near 0."""
    return np.asarray(background_hazard**2 * (data.sink + data.known_susceptible_count) * data.end)


def _sum_constant_time_at_risk(data: ModelData) -> float:
    """Return the node-steps of exposure to the background that the scan leaves out, as no history changes them."""
    if is_open_population(data):
        return float(data.transmission.reporting_probability.sum(dtype=float)) * data.sink
    return float(
        _get_constant_time_at_risk(data, slice(-1)).sum(dtype=np.int64) + data.known_susceptible_count * data.end
    )


@device_function
def _get_constant_time_at_risk(data: ModelData, node: Index) -> Index:
    """Return the steps of escape by which the node's normalizer is divided. In Python, `node` may be a slice."""
    earliest = data.bounds.earliest.infection[node]
    latest = data.bounds.latest.infection[node]
    return (latest - ((earliest == latest) | (latest > data.end))) * (latest > 0)


@device_function
def _begin_shift(context: Context, statistics: np.ndarray, decision: _Decision) -> bool:
    decision.is_accepted[context.chains][0] = 0
    return decision.proposal[context.chains][_THRESHOLD] < _NOT_ATTEMPTED / 2


@device_function
def _save_node(context: Context, node: int, workspace: NodeWorkspace, saved: _SavedState) -> None:
    for event in range(len(saved.times)):
        store(saved.times[event][context.workspace], node, load(context.state.times[event], node))
    store(saved.pressure[context.workspace], node, load(context.state.pressure, node))


@device_function
def _set_first_rate(context: Context, statistics: np.ndarray, start: _ScanStart) -> None:
    """Store the rate that acts on the hubs during the scan, which a GPU samples their infectors under."""
    row = _OLD_RATE if start.is_reversed[context.batch] else _NEW_RATE
    context.state.parameters[BACKGROUND_RATE] = start.proposal[context.chains][row]


@device_function
def _shift_node(context: Context, node: int, workspace: NodeWorkspace, proposal: np.ndarray) -> None:
    """Apply the new rate to one node, resample it unless it is fixed, and add its term of the log-likelihood ratio."""
    data = context.data
    state = context.state
    sources, rates, recovery = context.model
    old = replace_background(data, rates, load(proposal[context.chains], _OLD_RATE))
    new = replace_background(data, rates, load(proposal[context.chains], _NEW_RATE))
    is_known = data.bounds.earliest.infection[node] == data.bounds.latest.infection[node]
    if is_known or is_hub(workspace.hub_infectors, node):
        clear_cause(data, node, state)
        resample_cause(data, node, state, new, context.key)
        log_ratio = compute_infection_log_prob(data, node, state, new) - compute_infection_log_prob(
            data, node, state, old
        )
        overcounted_steps = _get_constant_time_at_risk(data, node) - get_infection_step(node, state)
        log_ratio += overcounted_steps * (get_background_hazard(new) - get_background_hazard(old))
    else:
        is_reversed, ranks = workspace.order
        scan_rates = SplitRates(old if is_reversed else new, new if is_reversed else old, get_rank(ranks, node), ranks)
        time_range = get_truncated_range(node, data, state)
        old_times = get_event_times(node, state)
        scratch = workspace.scratch
        required = remove_node_contribution(
            data, node, state, Model(sources, scan_rates, recovery), time_range, workspace
        )
        compute_pressure_by_time(data, node, state, time_range, workspace.group, scratch.pressure)
        log_ratio = get_background_hazard(new) * 0.0
        for sign in (-1.0, 1.0):  # A loop inlines the conditional once. It leaves the new one in `scratch`.
            model = Model(sources, old if sign < 0 else new, recovery)
            log_ratio += sign * compute_full_conditional(node, data, state, model, time_range, required, scratch)
        sample_event_times(node, data, state, time_range, context.key, False, scratch)
        resample_cause(data, node, state, new, context.key)
        add_node_contribution(data, node, state, time_range, old_times, workspace)
    add(workspace.partial_sums, LOG_PROBABILITY, log_ratio)


@device_function
def _decide_shift(context: Context, statistics: np.ndarray, decision: _Decision) -> None:
    proposal = decision.proposal[context.chains]
    is_accepted = statistics[LOG_PROBABILITY] > proposal[_THRESHOLD]
    decision.is_accepted[context.chains][0] = is_accepted
    context.state.parameters[BACKGROUND_RATE] = proposal[_NEW_RATE if is_accepted else _OLD_RATE]


@device_function
def _restore_node(context: Context, node: int, workspace: NodeWorkspace, saved: _SavedState) -> None:
    """Restore the node in the chains that rejected. The causes are resampled before they are next read."""
    state = context.state
    is_accepted = load(saved.is_accepted[context.chains], 0) > 0
    for event in range(len(saved.times)):
        times = state.times[event]
        store(times, node, where(is_accepted, load(times, node), load(saved.times[event][context.workspace], node)))
    store(
        state.pressure,
        node,
        where(is_accepted, load(state.pressure, node), load(saved.pressure[context.workspace], node)),
    )
