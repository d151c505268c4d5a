"""Algorithm 1 for a GPU: the proposals of many iterations are drawn and scored at once, by one thread each."""

from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from hermes_pl.backends.compiler.jit import device_function
from hermes_pl.backends.compiler.lanes import SIMD_WIDTH, allocate_lanes, load, store, to_batches, to_chains
from hermes_pl.backends.compiler.rng import Random
from hermes_pl.backends.compiler.structures import ABSENT, map_arrays
from hermes_pl.backends.cuda import sizes
from hermes_pl.backends.factory import create_backend
from hermes_pl.backends.phases import Context, PerChain, PerNode
from hermes_pl.backends.protocol import Backend
from hermes_pl.backends.workspace import NodeWorkspace
from hermes_pl.data import EventTimeBounds, History
from hermes_pl.mcmc.chains.chains import Chains
from hermes_pl.mcmc.updates.acceptance import LOG_PROPOSAL, LOG_TARGET, accept_segments
from hermes_pl.mcmc.updates.contract import Diagnostics, Host, Phase, Update
from hermes_pl.mcmc.updates.statistics import StatisticsArguments, build_refresh_phases, build_statistics_reduction
from hermes_pl.model.parameters import BASE_PARAMETER_COUNT, SOURCE_FRACTION
from hermes_pl.model.sources import SourceCountPrior, compute_source_count_log_density
from hermes_pl.model.state import State, select_row
from hermes_pl.model.statistics import EVENT_COUNTS, LOG_PROBABILITY
from hermes_pl.proposal.autoregressive import Proposal, ProposalTables, ProposalWorkspace, copy_history, sample_history
from hermes_pl.proposal.mask import Mask, copy_mask

_ACCEPT_KEY, _PROPOSAL_BATCH = range(2)


class _ProposalArguments(NamedTuple):
    initial_mask: Mask  # Without the buffers of a trial.
    tables: ProposalTables
    # With a leading axis by chain. Threads diverge and cannot coalesce, so each has contiguous memory for its scans.
    workspaces: ProposalWorkspace
    keys: np.ndarray  # (batch, 1, lane)
    log_densities: np.ndarray  # (batch, lane, segment, 2)
    scored_batch_count: int  # The histories of the leading batches are scored, and the others are sampled.
    computes_log_prob: bool


class _TargetArguments(NamedTuple):
    log_densities: np.ndarray
    source_prior: SourceCountPrior
    segment: int


class _AcceptArguments(NamedTuple):
    inputs: np.ndarray  # (batch, 2, lane): the chain's random key, and the batch that holds its proposal.
    log_densities: np.ndarray
    is_accepted: np.ndarray  # (batch, segment, lane)
    acceptance: np.ndarray  # (batch, 1, lane): the mean acceptance probability.


class _CopyArguments(NamedTuple):
    inputs: np.ndarray
    is_accepted: np.ndarray
    segment_by_time: np.ndarray
    times: History
    pressure: np.ndarray


class PrefetchedWholeHistory(Update):
    """`WholeHistory` as the only update of a run, with the same random numbers.

    The parameters are then fixed and every history is a draw of the proposal. That makes it an independence sampler:
    neither a proposal nor its log P and log Q depend on the state of its chain.

    The proposals are the chains of a second back end. Its leading batches hold a copy of the chains, and each iteration
    has as many batches after those.

    Args:
        coefficients: The network's output, or None for the untrained proposal.
        max_iterations: The most iterations to prefetch. Fewer are if the device's memory requires it.
    """

    name = "whole_history"

    def __init__(self, coefficients: np.ndarray | None, max_iterations: int) -> None:
        self.coefficients = coefficients
        self.max_iterations = max_iterations

    def build_phases(self, chains: Chains) -> list[Phase]:
        backend = chains.backend
        state = backend.device_state
        batch_count = len(state.parameters)
        available_bytes = backend.get_available_bytes()
        self.prefetch_length = sizes.count_prefetched_iterations(
            chains.data, batch_count, self.max_iterations, available_bytes
        )
        self._prefetched_iterations = range(0)
        total_batch_count = batch_count * (self.prefetch_length + 1)
        proposals = map_arrays(
            lambda array: backend.allocate((total_batch_count, *array.shape[1:]), array.dtype), state
        )
        backend.overwrite(
            proposals.parameters, np.tile(backend.to_host(state.parameters), (self.prefetch_length + 1, 1, 1))
        )
        self.proposal_backend = backend.spawn(proposals)

        proposal = Proposal(chains.data, chains.target.mask, self.coefficients)
        self.proposal_arguments = _allocate_proposal_arguments(backend, proposal, total_batch_count, batch_count)
        log_densities = self.proposal_arguments.log_densities
        source_prior = chains.target.source_prior or SourceCountPrior(expected=0.0, confidence=0.0)
        phases = [_build_proposal_phase(self.proposal_arguments), *build_refresh_phases(chains.data)]
        for segment, (after, until) in enumerate(pairwise(proposal.segment_boundaries.tolist())):
            phases.append(build_statistics_reduction(StatisticsArguments(after, until, False, ABSENT)))
            phases.append(
                PerChain(_store_log_target, _TargetArguments(log_densities, source_prior, segment), is_scalar=True)
            )
        self._bound_copy = backend.bind([PerNode(_copy_current_times, proposals.times)])
        self._bound_proposals = self.proposal_backend.bind(phases)

        inputs = backend.allocate((batch_count, 2, SIMD_WIDTH), np.int64)
        is_accepted = backend.allocate((batch_count, len(proposal.segment_boundaries) - 1, SIMD_WIDTH), np.bool_)
        acceptance = backend.allocate((batch_count, 1, SIMD_WIDTH), np.float64)
        self._accept_arguments = _AcceptArguments(inputs, log_densities, is_accepted, acceptance)
        segment_by_time = backend.to_device(proposal.segment)
        copy_arguments = _CopyArguments(inputs, is_accepted, segment_by_time, proposals.times, proposals.pressure)
        return [
            Host(PrefetchedWholeHistory._select_proposals),
            PerChain(_decide_acceptance, self._accept_arguments, is_scalar=True),
            PerNode(_copy_accepted_segments, copy_arguments, is_scalar=True),
            Host(PrefetchedWholeHistory._read_acceptance),
        ]

    def prefetch_proposals(self, chains: Chains) -> None:
        """Sample and score the proposals from the current iteration on, and score the chains' own histories."""
        self._prefetched_iterations = range(chains.iteration, chains.iteration + self.prefetch_length)
        keys = [to_batches(chains.random(self.name, index).keys()[:, None]) for index in self._prefetched_iterations]
        all_keys = np.concatenate([keys[0], *keys])  # Those of the scored batches are not used.
        chains.backend.overwrite(self.proposal_arguments.keys, all_keys)
        chains.backend.run([(self._bound_copy, 1)], range(1), keys[0])
        self.proposal_backend.run([(self._bound_proposals, 1)], range(1), all_keys)

    def _select_proposals(self, chains: Chains, random: Random) -> None:
        if chains.iteration not in self._prefetched_iterations:
            self.prefetch_proposals(chains)
        random.keys()  # Skip the proposal's keys, which the prefetch has used.
        accept_keys = to_batches(random.keys()[:, None])
        batch_count = len(accept_keys)
        inputs = np.empty((batch_count, 2, SIMD_WIDTH), np.int64)
        inputs[:, _ACCEPT_KEY] = accept_keys[:, 0]
        first_batch = (self._prefetched_iterations.index(chains.iteration) + 1) * batch_count
        inputs[:, _PROPOSAL_BATCH] = first_batch + np.arange(batch_count)[:, None]
        chains.backend.overwrite(self._accept_arguments.inputs, inputs)

    def _read_acceptance(self, chains: Chains, random: Random) -> Diagnostics:
        return {"acceptance": to_chains(chains.backend.to_host(self._accept_arguments.acceptance), chains.count)[:, 0]}


def sample_histories_on_device(proposal: Proposal, keys: np.ndarray, device: str) -> History:
    """Return the (chain, node) histories of `proposal.sample_histories(keys)`, sampled on `device`."""
    data = proposal.data
    batched_keys = to_batches(keys[:, None])
    batch_count = len(batched_keys)
    times = data.bounds.earliest.map(lambda _: allocate_lanes((batch_count, data.size), np.int16))
    state = State.allocate(data, times, allocate_lanes((batch_count, BASE_PARAMETER_COUNT), np.float64))
    backend = create_backend(device, data, state)
    arguments = _allocate_proposal_arguments(backend, proposal, batch_count, 0)._replace(computes_log_prob=False)
    backend.overwrite(arguments.keys, batched_keys)
    backend.run([(backend.bind([_build_proposal_phase(arguments)]), 1)], range(1), batched_keys)
    return backend.to_host(backend.device_state.times).map(lambda event_times: to_chains(event_times, len(keys)))


def _allocate_proposal_arguments(
    backend: Backend, proposal: Proposal, batch_count: int, scored_batch_count: int
) -> _ProposalArguments:
    def allocate_by_chain(array: np.ndarray) -> Any:
        return backend.allocate((batch_count * SIMD_WIDTH, *array.shape), array.dtype)

    return _ProposalArguments(
        backend.to_device(proposal.mask._replace(queue=ABSENT, is_queued=ABSENT, undo_log=ABSENT, is_logged=ABSENT)),
        backend.to_device(proposal.tables),
        map_arrays(allocate_by_chain, proposal.allocate_workspace()),
        backend.allocate((batch_count, 1, SIMD_WIDTH), np.uint32),
        backend.allocate((batch_count, SIMD_WIDTH, len(proposal.segment_boundaries) - 1, 2), np.float64),
        scored_batch_count,
        True,
    )


def _build_proposal_phase(arguments: _ProposalArguments) -> PerChain:
    return PerChain(_sample_proposal, arguments, is_scalar=True, is_divergent=True)


@device_function
def _select_workspace(workspaces: ProposalWorkspace, index: int) -> ProposalWorkspace:
    masks = workspaces.mask
    mask = Mask(
        EventTimeBounds(select_row(masks.bounds.earliest, index), select_row(masks.bounds.latest, index)),
        masks.is_import[index],
        masks.label[index],
        masks.parent_edge[index],
        masks.parent[index],
        masks.child_count[index],
        masks.queue[index],
        masks.is_queued[index],
        masks.undo_log[index],
        masks.is_logged[index],
    )
    return ProposalWorkspace(mask, workspaces.remaining_weight[index])


@device_function
def _sample_proposal(context: Context, statistics: np.ndarray, arguments: _ProposalArguments) -> None:
    """Replace the chain's history by a draw of the proposal, or keep it if it is to be scored, and store its log Q."""
    batch, _, lane = context.chains
    workspace = _select_workspace(arguments.workspaces, batch * SIMD_WIDTH + lane)
    mask = workspace.mask
    copy_mask(arguments.initial_mask, mask)
    for node in range(len(mask.is_queued)):
        mask.is_queued[node] = False
        mask.is_logged[node] = False
    times = context.state.times
    key = arguments.keys[batch, 0, lane]
    is_scored = batch < arguments.scored_batch_count
    log_proposal = arguments.log_densities[batch, lane, :, LOG_PROPOSAL]
    sample_history(
        context.data,
        arguments.tables,
        workspace,
        key,
        times,
        is_scored,
        arguments.computes_log_prob,
        None,
        log_proposal,
    )
    copy_history(mask.bounds.latest, times)


@device_function
def _copy_current_times(context: Context, node: int, workspace: NodeWorkspace, destination: History) -> None:
    for event in range(len(destination)):
        store(destination[event][context.chains], node, load(context.state.times[event], node))


@device_function
def _store_log_target(context: Context, statistics: np.ndarray, arguments: _TargetArguments) -> None:
    """Store the log P of one segment. Segment 0 holds the sources, so it includes their prior."""
    batch, _, lane = context.chains
    log_target = statistics[LOG_PROBABILITY]
    if arguments.segment == 0:
        log_target += compute_source_count_log_density(
            arguments.source_prior, statistics[EVENT_COUNTS + SOURCE_FRACTION]
        )
    arguments.log_densities[batch, lane, arguments.segment, LOG_TARGET] = log_target


@device_function
def _decide_acceptance(context: Context, statistics: np.ndarray, arguments: _AcceptArguments) -> None:
    batch, _, lane = context.chains
    inputs = arguments.inputs[context.chains]
    current = arguments.log_densities[batch, lane]
    proposed = arguments.log_densities[inputs[_PROPOSAL_BATCH], lane]
    is_accepted = arguments.is_accepted[context.chains]
    arguments.acceptance[batch, 0, lane] = accept_segments(current, proposed, inputs[_ACCEPT_KEY], is_accepted)


@device_function
def _copy_accepted_segments(context: Context, node: int, workspace: NodeWorkspace, arguments: _CopyArguments) -> None:
    """Copy each of the node's events that lies in an accepted segment. Its pressure goes with its infection."""
    _, _, lane = context.chains
    latest = context.data.bounds.latest
    state = context.state
    is_accepted = arguments.is_accepted[context.chains]
    source_batch = arguments.inputs[context.chains][_PROPOSAL_BATCH]
    if is_accepted[arguments.segment_by_time[latest.infection[node]]]:
        state.times.infection[node] = arguments.times.infection[source_batch, node, lane]
        state.pressure[node] = arguments.pressure[source_batch, node, lane]
    if is_accepted[arguments.segment_by_time[latest.recovery[node]]]:
        state.times.recovery[node] = arguments.times.recovery[source_batch, node, lane]
