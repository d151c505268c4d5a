"""Running sums of each node's marginal distributions. Most results need only these, and not the draws."""

import math
from typing import NamedTuple

import numpy as np

from hermes_pl.backends.compiler.jit import device_function
from hermes_pl.backends.compiler.lanes import (
    MIN_DENOMINATOR,
    SIMD_WIDTH,
    Lanes,
    add_probability,
    allocate_lanes,
    load,
    maximum,
    where,
)
from hermes_pl.backends.phases import Context
from hermes_pl.data import EventTimeBounds, History
from hermes_pl.data.time_weights import count_event_times, get_event_time_offsets
from hermes_pl.model.pressure import compute_infection_hazard
from hermes_pl.model.transmission import get_background_hazard


class MarginalOffsets(NamedTuple):
    """The layout of the sums in one flat array.

    The sum for an event of a node at time `t` is at `times[event][node] + t`, for the times within its bounds. The
    probability that the background infected it is at `background + node`. The sink is never infected, so its entry
    there, which is the last of all, counts the histories.
    """

    times: History
    background: int
    size: int

    @classmethod
    def from_bounds(cls, bounds: EventTimeBounds) -> MarginalOffsets:
        offsets = get_event_time_offsets(bounds)
        time_count = count_event_times(bounds, offsets)
        return cls(offsets, time_count, time_count + len(bounds.earliest.infection))

    def split(self, sums: np.ndarray, bounds: EventTimeBounds) -> list[np.ndarray]:
        """Return the sums of each event, and then those of the background."""
        return np.split(
            sums, [offsets[-1] + latest[-1] + 1 for offsets, latest in zip(self.times, bounds.latest, strict=True)]
        )


class MarginalSums(NamedTuple):
    """The sums in fixed point, so that the order of the additions cannot change them."""

    offsets: MarginalOffsets
    lane_mask: np.ndarray  # (batch, 1, lane)
    sums: np.ndarray  # (worker, entry)

    @classmethod
    def allocate(cls, bounds: EventTimeBounds, chain_count: int, worker_count: int) -> MarginalSums:
        offsets = MarginalOffsets.from_bounds(bounds)
        lane_mask = build_lane_mask(chain_count).reshape(-1, 1, SIMD_WIDTH)
        return cls(offsets, lane_mask, np.zeros((worker_count, offsets.size), np.int64))


def build_lane_mask(chain_count: int) -> np.ndarray:
    """Return a (batch, lane) array of 1, with 0 for the lanes that only pad the last batch."""
    mask = allocate_lanes((math.ceil(chain_count / SIMD_WIDTH),), np.float32)
    mask.reshape(-1)[:chain_count] = 1
    return mask


@device_function
def get_lane_weight(context: Context, marginals: MarginalSums) -> Lanes:
    return load(marginals.lane_mask[context.chains], 0)


@device_function
def add_time_marginals(
    context: Context, node: int, event: int, last_time: int, probabilities: np.ndarray, marginals: MarginalSums
) -> None:
    """Add the conditional `probabilities` of a censored event's times, up to `last_time` (Rao-Blackwellization)."""
    earliest = context.data.bounds.earliest[event][node]
    latest = context.data.bounds.latest[event][node]
    if earliest < latest:
        sums = marginals.sums[context.worker]
        weight = get_lane_weight(context, marginals)
        for t in range(earliest, min(latest, last_time) + 1):
            add_probability(sums, marginals.offsets.times[event][node] + t, load(probabilities, t) * weight)


@device_function
def add_background_marginal(context: Context, node: int, weight: Lanes, marginals: MarginalSums) -> None:
    """Add `weight` times the probability that the background infected the node. For the sink, add `weight` itself."""
    data = context.data
    rates = context.model.rates
    infection = load(context.state.times.infection, node)
    hazard = compute_infection_hazard(data, node, context.state, rates)
    probability = get_background_hazard(rates) / maximum(hazard, MIN_DENOMINATOR)
    probability = where((infection > 0) & (infection <= data.end), probability, 1.0 * (node == data.sink))
    add_probability(marginals.sums[context.worker], marginals.offsets.background + node, probability * weight)


@device_function
def add_current_times(context: Context, node: int, weight: Lanes, marginals: MarginalSums) -> None:
    """Add `weight` at each of the node's current event times, and apply `add_background_marginal`."""
    bounds = context.data.bounds
    sums = marginals.sums[context.worker]
    add_background_marginal(context, node, weight, marginals)
    for event in range(len(marginals.offsets.times)):
        time = load(context.state.times[event], node)
        for t in range(bounds.earliest[event][node], bounds.latest[event][node] + 1):
            add_probability(sums, marginals.offsets.times[event][node] + t, where(time == t, weight, 0.0))
