"""The hub shift's schedule: which hubs get proposals, and how many. `hub_kernel` has the update itself."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from hermes_pl.backends.compiler.lanes import to_batches, to_chains
from hermes_pl.backends.compiler.rng import Random
from hermes_pl.data.model_data import ModelData
from hermes_pl.mcmc.chains.chains import Chains
from hermes_pl.mcmc.chains.target import Target
from hermes_pl.mcmc.config import SamplerConfig
from hermes_pl.mcmc.updates.contract import Adaptation, Diagnostics, Host, Phase, Update
from hermes_pl.mcmc.updates.hub_kernel import shift_hubs
from hermes_pl.mcmc.updates.sweep import Sweep
from hermes_pl.model.parameters import INFECTION_RATE_BLOCK
from hermes_pl.model.statistics import HUB_DEGREE
from hermes_pl.model.transmission import compute_contact_hazard, get_rate_rows

_EDGES_PER_NODE_VISIT = 8  # The cost of resampling a node, beside that of its edges.
_MAX_RECORDED_CALLS = 8  # From which a hub's autocorrelation time is estimated.


class HubSchedule(NamedTuple):
    every_call: np.ndarray  # The largest hubs.
    in_turn: list[np.ndarray]  # Sets of further hubs, of which each call takes the next.
    is_fixed: np.ndarray  # By node, whether it keeps its times as a neighbor.
    candidates: np.ndarray = np.zeros(0, np.int64)  # All hubs with a censored time.
    costs: np.ndarray = np.zeros(0)  # Of a proposal for each of those, in sweeps.

    @classmethod
    def from_data(cls, data: ModelData, layer_rates: np.ndarray, config: SamplerConfig) -> HubSchedule:
        """Schedule the hubs that sweeps move slowly under `layer_rates`, by decreasing degree."""
        edges = data.outgoing
        degrees = np.diff(edges.offsets).astype(np.int64)
        is_hub = degrees >= max(HUB_DEGREE, config.hub_degree_ratio * degrees.mean())
        is_fixed = (is_hub & (degrees >= config.fixed_neighbor_degree)) | (data.bounds.widths().infection == 0)
        is_candidate = is_hub & data.bounds.are_censored()
        if not len(hubs := np.flatnonzero(is_candidate)):
            return cls(hubs, [hubs], is_fixed)
        hub_edges = np.flatnonzero(np.repeat(is_candidate, degrees))
        hub_offsets = np.cumsum(degrees[hubs]) - degrees[hubs]
        neighbors = edges.neighbor[hub_edges]
        active_fraction = (
            (neighbors < data.sink) * (edges.stop_step[hub_edges] - edges.start_step[hub_edges]) / np.float32(data.end)
        )
        hazards = compute_contact_hazard(
            layer_rates[edges.layer[hub_edges]], 1.0, active_fraction * edges.weight[hub_edges], 1.0
        )
        visit_costs = np.where(is_fixed, 1, degrees + _EDGES_PER_NODE_VISIT)[neighbors]
        order = np.argsort(-degrees[hubs], kind="stable")
        is_slow = np.add.reduceat(hazards, hub_offsets)[order] >= config.min_hub_hazard
        costs = np.add.reduceat(visit_costs, hub_offsets)[order] / (degrees.sum() + _EDGES_PER_NODE_VISIT * data.size)
        turn = (np.cumsum(costs[is_slow]) - costs[is_slow]) // config.hub_shift_budget
        every_call, *in_turn = np.split(hubs[order][is_slow], np.flatnonzero(np.diff(turn)) + 1)
        return cls(every_call, in_turn or [hubs[:0]], is_fixed, hubs[order], costs)


class HubShift(Update):
    """One proposal for each hub that is due. It visits nodes serially, so it is a host phase on every back end.

    Args:
        schedule: Fixed hubs. By default they follow from the rates, and the slowest get extra proposals.
        is_deferrable: See `Update`. Deferring leaves some of the largest hubs at wrong times.
        keeps_period: Whether each proposal shifts the infection and the recovery together.
    """

    needs = Sweep.needs

    def __init__(
        self, schedule: HubSchedule | None = None, is_deferrable: bool = False, keeps_period: bool = False
    ) -> None:
        self.is_deferrable = is_deferrable
        self.keeps_period = keeps_period
        self._schedule = schedule
        self._is_adaptive = schedule is None
        self._call_count = 0
        self._extra_hubs = np.zeros(0, np.int64)  # An entry for each extra proposal.
        self._recent_times: list[np.ndarray] = []  # (chain, candidate) summaries after the stage's last calls.

    def get_schedule(self, target: Target, config: SamplerConfig) -> HubSchedule:
        """Until the first adaptation, an unknown rate is taken to have its initial value."""
        if self._schedule is None:
            rates = np.nan_to_num(target.parameters[get_rate_rows(target.data)], nan=INFECTION_RATE_BLOCK.initial_value)
            self._schedule = HubSchedule.from_data(target.data, rates, config)
        return self._schedule

    def get_interval(self, chains: Chains) -> int:
        return (
            chains.config.hub_shift_interval if len(self.get_schedule(chains.target, chains.config).every_call) else 0
        )

    def build_phases(self, chains: Chains) -> list[Phase]:
        return [Host(HubShift._shift_hubs)]

    def adapt(self, chains: Chains, adaptation: Adaptation) -> None:
        if len(self._recent_times) > 1:
            self._extra_hubs = self._select_extra_hubs(chains, np.array(self._recent_times), adaptation)
        self._recent_times = []
        rate_rows = get_rate_rows(chains.data)
        if self._is_adaptive and np.isnan(chains.target.parameters[rate_rows]).any():
            rates = adaptation.compute_mean(chains.parameters[:, rate_rows])
            self._schedule = HubSchedule.from_data(chains.data, rates, chains.config)
        super().adapt(chains, adaptation)

    def list_early_updates(self, target: Target, config: SamplerConfig) -> Sequence[Update]:
        schedule = self.get_schedule(target, config)
        hubs = schedule.every_call
        degrees = np.diff(target.data.outgoing.offsets).astype(np.int64)
        early_hubs = np.repeat(
            hubs, (degrees[hubs] // config.early_hub_degree).clip(max=config.max_early_proposals_per_hub)
        )
        edge_budget = max(config.early_edge_budget, config.early_edge_fraction * target.data.size)
        early_hubs = early_hubs[np.cumsum(degrees[early_hubs]) - degrees[early_hubs] <= edge_budget]
        large_hubs = np.repeat(hubs[degrees[hubs] >= config.large_hub_degree], config.large_hub_proposals)
        return [
            HubShift(HubSchedule(nodes, [nodes[:0]], schedule.is_fixed), keeps_period=keeps_period)
            for nodes, keeps_period in ((large_hubs, True), (early_hubs, False))
            if len(nodes)
        ]

    def _select_extra_hubs(self, chains: Chains, recent_times: np.ndarray, adaptation: Adaptation) -> np.ndarray:
        """Return extra proposals for the hubs with the longest autocorrelation times, within the budget.

        That time, in calls, is twice the variance between the chains over the mean squared change per call.
        """
        config = chains.config
        schedule = self.get_schedule(chains.target, config)
        variance = adaptation.compute_mean(np.square(recent_times[-1] - adaptation.compute_mean(recent_times[-1])))
        mean_squared_change = adaptation.compute_mean(np.square(np.diff(recent_times, axis=0)).mean(axis=0))
        autocorrelation_time = 2 * variance / (mean_squared_change + 1e-3)
        # Proposals per call. Sweeps move the hubs that are not in every call about as well as their turns do.
        base_counts = np.where(
            np.isin(schedule.candidates, schedule.every_call), 1, min(1 / len(schedule.in_turn), 0.5)
        )
        counts = base_counts + np.bincount(self._extra_hubs, minlength=chains.data.size)[schedule.candidates]
        extra_counts = counts * autocorrelation_time / config.target_hub_autocorrelation_time - base_counts
        extra_counts = extra_counts.clip(0, config.max_extra_proposals_per_hub).round().astype(int)
        order = np.argsort(-autocorrelation_time * counts, kind="stable")
        selected = np.repeat(order, extra_counts[order])
        return np.sort(
            schedule.candidates[selected[np.cumsum(schedule.costs[selected]) <= config.extra_proposal_budget]]
        )

    def _shift_hubs(self, chains: Chains, random: Random) -> Diagnostics:
        schedule = self.get_schedule(chains.target, chains.config)
        turn = schedule.in_turn[self._call_count % len(schedule.in_turn)]
        hubs = np.concatenate([schedule.every_call, turn, self._extra_hubs])
        self._call_count += 1
        state = chains.state
        old_times = [times[:, hubs] for times in state.times]
        shift_hubs(chains.data, state, hubs, schedule.is_fixed, self.keeps_period, to_batches(random.keys()[:, None]))
        chains.state = state
        if self._is_adaptive:
            times = state.times.map(lambda event_times: event_times[:, schedule.candidates])
            summary = to_chains(times.infection + times.recovery / 2, chains.count)
            self._recent_times = [*self._recent_times[-_MAX_RECORDED_CALLS:], summary]
        has_moved = np.any([times[:, hubs] != old for times, old in zip(state.times, old_times, strict=True)], axis=0)
        return {"acceptance": to_chains(has_moved.mean(axis=1, keepdims=True), chains.count)[:, 0]}
