"""The state of one process's Markov chains, and the interface through which updates read and write it."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from typing import Any

import numpy as np

from hermes_pl.backends.compiler.lanes import LOG_ZERO, to_chains
from hermes_pl.backends.compiler.rng import Random, get_stream_id
from hermes_pl.backends.factory import create_backend
from hermes_pl.backends.protocol import Backend
from hermes_pl.data import History
from hermes_pl.errors import InputError
from hermes_pl.mcmc.chains.marginals import MarginalSums
from hermes_pl.mcmc.chains.target import Target
from hermes_pl.mcmc.chains.trace import TraceBuffer
from hermes_pl.mcmc.config import DEFAULT_CONFIG, SamplerConfig
from hermes_pl.mcmc.posterior import Draws
from hermes_pl.model.density import BEFORE_START, build_state, compute_statistics
from hermes_pl.model.parameters import SOURCE_FRACTION
from hermes_pl.model.sources import compute_source_count_log_density
from hermes_pl.model.state import INFECTIVITY, NODE_FIELD_COUNT, State, has_superspreading
from hermes_pl.model.statistics import EVENT_COUNTS, LOG_PROBABILITY


@dataclass(frozen=True)
class Recording:
    """What the current iterations record."""

    trace: TraceBuffer | None = None
    accumulates: bool = False  # Whether they add to the marginal sums.
    source_bounds: tuple[int, int] | None = None  # If set, only histories with this many sources count there.


class Chains:
    """One chain for each of `keys`, on `device`. Histories are (chain, node) times over the nodes of `data`."""

    def __init__(
        self,
        target: Target,
        history: History,
        parameters: np.ndarray,
        keys: np.ndarray,
        device: str = "cpu",
        config: SamplerConfig = DEFAULT_CONFIG,
    ) -> None:
        self.target = target
        self.data = target.data
        self.config = config
        self.count = len(keys)
        self.iteration = 0
        self.recording = Recording()
        self.backend = create_backend(device, self.data, build_state(self.data, history, parameters))
        self._keys = keys

    @cached_property
    def labels(self) -> list[Any]:
        """The nodes' labels, without the sink."""
        return [self.target.labels[node] for node in self.data.node_indices]

    @cached_property
    def arcs(self) -> np.ndarray:
        """The (2, edge) sources and targets of the directed edges between those nodes."""
        incoming = self.data.incoming
        return np.stack([incoming.neighbor, np.repeat(np.arange(self.data.size), np.diff(incoming.offsets))])

    @property
    def state(self) -> State:
        """The state in host memory. A host phase that changes it must keep its pressures valid, and set it again."""
        return self.backend.to_host(self.backend.device_state)

    @state.setter
    def state(self, state: State) -> None:
        self.backend.set_state(state)

    @property
    def history(self) -> History:
        """A copy of the event times. Setting it replaces them."""
        return self.backend.to_host(self.backend.device_state.times).map(lambda times: to_chains(times, self.count))

    @history.setter
    def history(self, history: History) -> None:
        if not self._is_within_bounds(history).all():
            raise InputError("A move set a `history` that contradicts the observations. Reject such proposals.")
        self.state = self._build_state(history.map(lambda times: times.astype(np.int16)))

    @property
    def parameters(self) -> np.ndarray:
        """A (chain, parameter) copy. Setting it also recomputes what is cached from it."""
        return to_chains(self.backend.to_host(self.backend.device_state.parameters), self.count)

    @parameters.setter
    def parameters(self, parameters: np.ndarray) -> None:
        self.state = build_state(self.data, self.history, parameters, self._get_infectivity())

    @property
    def draws(self) -> Draws:
        """A copy of every sampled variable."""
        return Draws(self.history, self.parameters, self._get_infectivity())

    def take_snapshot(self) -> Callable[[], Draws]:
        """Return a function that gives the current `draws`. They stay on the device until it is first called."""
        state = self.backend.device_state
        return _Snapshot(self.backend, self.backend.copy(state.times), self.parameters, self._get_infectivity())

    @cached_property
    def marginals(self) -> MarginalSums:
        """The running sums, on the device."""
        return self.backend.to_device(MarginalSums.allocate(self.data.bounds, self.count, self.backend.worker_count))

    def take_marginal_sums(self) -> np.ndarray:
        """Return the sums since the last call, as laid out by `MarginalOffsets`."""
        sums_by_worker = self.backend.to_host(self.marginals.sums)
        total = sums_by_worker.sum(axis=0)
        sums_by_worker[:] = 0
        self.backend.overwrite(self.marginals.sums, sums_by_worker)
        return total

    def log_probability(self, history: History) -> np.ndarray:
        """Return log P of each history and the observations under its chain's parameters, or -inf if impossible."""
        is_within_bounds = self._is_within_bounds(history)
        events = zip(history, *self.data.bounds, strict=True)
        clipped = History.of(*(times.clip(earliest, latest).astype(np.int16) for times, earliest, latest in events))
        log_prob = self.compute_segment_log_probs(clipped, [BEFORE_START, self.data.end])[:, 0]
        return np.where(is_within_bounds & (log_prob > LOG_ZERO / 2), log_prob, -np.inf)

    def compute_segment_log_probs(self, history: History, boundaries: list[int]) -> np.ndarray:
        """Return the (chain, segment) terms of `log_probability`, for histories that respect `data.bounds`.

        Segment `k` holds the times `boundaries[k] < t <= boundaries[k + 1]`. Segment 0 also has the prior of the number
        of sources, which are the nodes infected at time 0.
        """
        state = self._build_state(history)
        statistics = [  # A (chain, statistic) array for each segment.
            to_chains(compute_statistics(self.data, state, start, stop), self.count)
            for start, stop in pairwise(boundaries)
        ]
        log_probs = np.stack([segment[:, LOG_PROBABILITY] for segment in statistics], axis=1)
        if self.target.source_prior:
            source_count_index = EVENT_COUNTS + SOURCE_FRACTION  # The section's offset plus the parameter's row.
            source_counts = statistics[0][:, source_count_index]
            log_probs[:, 0] += compute_source_count_log_density(self.target.source_prior, source_counts)
        return log_probs

    def random(self, stream: str, iteration: int | None = None) -> Random:
        """Return the random numbers named `stream` for `iteration`, by default the current one."""
        return Random(self._keys, get_stream_id(stream), self.iteration if iteration is None else iteration)

    def _get_infectivity(self) -> np.ndarray:
        if has_superspreading(self.data):
            return to_chains(self.state.transmission.by_node[:, INFECTIVITY::NODE_FIELD_COUNT], self.count)
        return np.zeros((self.count, 0), np.float32)

    def _build_state(self, history: History) -> State:
        return build_state(self.data, history, self.parameters, self._get_infectivity())

    def _is_within_bounds(self, history: History) -> np.ndarray:
        shape = self.count, self.data.size
        template = self.data.bounds.earliest
        if type(history) is not type(template) or any(
            times.shape != shape or times.dtype.kind != "i" for times in history
        ):
            raise InputError(f"A move must give a History of {len(template)} integer arrays of shape {shape}.")
        return np.asarray(self.data.bounds.contains(history).all(axis=1))


class _Snapshot:
    """Draws whose (batch, node, lane) `times` are transferred on the first call."""

    def __init__(self, backend: Backend, times: History, parameters: np.ndarray, infectivity: np.ndarray) -> None:
        self._backend: Backend | None = backend
        self._draws = Draws(times, parameters, infectivity)

    def __call__(self) -> Draws:
        if self._backend is not None:
            chain_count = len(self._draws.parameters)
            history = self._backend.to_host(self._draws.history).map(lambda times: to_chains(times, chain_count))
            self._draws = self._draws._replace(history=history)
            self._backend = None
        return self._draws
