"""Uniform sampling within the event time bounds: a much cheaper equivalent of an untrained, unmasked `Proposal`."""

import numpy as np

from hermes_pl.backends.compiler.jit import kernel
from hermes_pl.backends.compiler.rng import uniform
from hermes_pl.backends.compiler.threads import run_in_parallel
from hermes_pl.data import EventTimeBounds, History
from hermes_pl.data.model_data import ModelData


def sample_uniform_histories(data: ModelData, keys: np.ndarray) -> History:
    """Return (chain, node) histories, one per random key, that satisfy `data.bounds` but ignore the contacts."""
    result = History(*np.empty((2, len(keys), data.size), np.int16))

    def sample_chains(thread_index: int, start_chain: int, stop_chain: int) -> None:
        _sample_event_times(start_chain, stop_chain, data.bounds.ends, keys, result)

    run_in_parallel(sample_chains, len(keys), data.size)
    return result


@kernel
def _sample_event_times(
    start_chain: int, stop_chain: int, bounds: EventTimeBounds, keys: np.ndarray, result: History
) -> None:
    """Fill the rows `[start_chain, stop_chain)` of `result`.

    Each recovery time is uniform within its bounds. The infection time is then uniform within its bounds, truncated at
    the recovery time.
    """
    earliest, latest = bounds
    for chain in range(start_chain, stop_chain):
        key = keys[chain]
        infection = result.infection[chain]
        recovery = result.recovery[chain]
        for node in range(len(infection)):
            min_time = earliest.recovery[node]
            max_time = latest.recovery[node]
            recovery[node] = min_time + int(uniform(key, 2 * node) * (max_time + 1 - min_time))
            min_time = earliest.infection[node]
            max_time = min(latest.infection[node], recovery[node])
            infection[node] = min_time + int(uniform(key, 2 * node + 1) * (max_time + 1 - min_time))
