"""The traces from which convergence is judged."""

import math
from typing import NamedTuple

import numpy as np

from hermes_pl.backends.compiler.jit import device_function
from hermes_pl.backends.compiler.lanes import SIMD_WIDTH, load, store
from hermes_pl.backends.phases import Context
from hermes_pl.backends.protocol import Backend
from hermes_pl.model.parameters import SOURCE_FRACTION
from hermes_pl.model.statistics import EVENT_COUNTS, FIRST_TRACED_ROW, TRACED_STATISTICS

_STATISTIC_COUNT = len(TRACED_STATISTICS)


class Trace(NamedTuple):
    """The arguments of `record_trace`.

    A record's rows are the parameters, `TRACED_STATISTICS`, and the infection times of the monitored nodes. The source
    fraction is replaced by the number of sources.
    """

    values: np.ndarray  # (batch, record * row, lane), for the leading batches.
    monitored_nodes: np.ndarray
    first_iteration: int
    interval: int
    row_count: int


class TraceBuffer:
    """Device memory for a record of the first `chain_count` chains after each of `iterations`."""

    def __init__(
        self, backend: Backend, chain_count: int, parameter_count: int, monitored_nodes: np.ndarray, iterations: range
    ) -> None:
        self.iterations = iterations
        self._backend = backend
        self._chain_count = chain_count
        row_count = parameter_count + _STATISTIC_COUNT + len(monitored_nodes)
        self._shape = math.ceil(chain_count / SIMD_WIDTH), len(iterations), row_count, SIMD_WIDTH
        values = np.zeros((self._shape[0], len(iterations) * row_count, SIMD_WIDTH), np.float32)
        self.trace = backend.to_device(Trace(values, monitored_nodes, iterations.start, iterations.step, row_count))

    def read_records(self, stop_iteration: int) -> tuple[np.ndarray, np.ndarray]:
        """Return the recorded iterations before `stop_iteration`, and the (chain, record, row) values."""
        iterations = np.arange(self.iterations.start, min(stop_iteration, self.iterations.stop), self.iterations.step)
        values = (
            self._backend.to_host(self.trace.values).reshape(self._shape)[:, : len(iterations)].transpose(0, 3, 1, 2)
        )
        return iterations, values.reshape(len(values) * SIMD_WIDTH, *values.shape[2:])[: self._chain_count]


@device_function
def record_trace(context: Context, statistics: np.ndarray, trace: Trace) -> None:
    """Store a record, if these chains and this iteration are traced."""
    elapsed = context.iteration - trace.first_iteration
    row = elapsed // trace.interval * trace.row_count
    if elapsed % trace.interval or context.batch >= len(trace.values) or not 0 <= row < trace.values.shape[1]:
        return
    values = trace.values[context.chains]
    parameters = context.state.parameters
    for index in range(len(parameters)):
        store(values, row + index, load(parameters, index))
    store(values, row + SOURCE_FRACTION, load(statistics, EVENT_COUNTS + SOURCE_FRACTION))
    row += len(parameters)
    for index in range(_STATISTIC_COUNT):
        store(values, row + index, load(statistics, FIRST_TRACED_ROW + index))
    row += _STATISTIC_COUNT
    for index in range(len(trace.monitored_nodes)):
        store(values, row + index, load(context.state.times.infection, trace.monitored_nodes[index]))
