"""The translation of phases into kernel launches."""

from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import Any

import numpy as np

from hermes_pl.backends.compiler.cuda.arrays import allocate_device_array, copy_to_device
from hermes_pl.backends.compiler.cuda.graphs import Launch
from hermes_pl.backends.compiler.lanes import SIMD_WIDTH
from hermes_pl.backends.compiler.rng import get_stream_id
from hermes_pl.backends.compiler.structures import ABSENT
from hermes_pl.backends.cuda import executors, sizes
from hermes_pl.backends.cuda.coloring import FIRST_RANK, Coloring
from hermes_pl.backends.cuda.executors import NodeBuffers, Resident, WorkItems
from hermes_pl.backends.cuda.geometry import Geometry, build_flat_launch
from hermes_pl.backends.cuda.hubs import sample_hub_infector
from hermes_pl.backends.phases import (
    DevicePhase,
    FunctionPhase,
    Guard,
    PerChain,
    PerColor,
    PerNode,
    Reduction,
    ReversibleScan,
)
from hermes_pl.backends.workspace import HubInfectors, Scratch
from hermes_pl.data.model_data import ModelData
from hermes_pl.model.state import is_heterogeneous
from hermes_pl.model.statistics import count_statistics_rows


class LaunchBuilder:
    """Owns the device arrays that launches share. They never move, so captured graphs stay valid.

    Args:
        data: The problem, in host memory.
        resident: The problem and the chains, in device memory.
        hubs: The nodes that get thread groups.
    """

    def __init__(self, data: ModelData, resident: Resident, hubs: np.ndarray) -> None:
        batch_count = len(resident.counters)
        self._data = data
        self._resident = resident
        self._hubs = hubs
        self._geometry = Geometry(batch_count, sizes.count_thread_rows(data, batch_count))
        statistics_shape = count_statistics_rows(data), SIMD_WIDTH
        self.statistics = allocate_device_array((batch_count, *statistics_shape), np.float64)
        self._partial_sums = allocate_device_array((*self._geometry, *statistics_shape), np.float64)

    def build_update(self, phases: Sequence[DevicePhase]) -> list[Launch]:
        launches = [launch for phase in phases for launch in self._build_launches(phase)]
        if any(isinstance(phase, Guard) for phase in phases):
            launches.append(self.build_counter_update(0))
        return launches

    def build_counter_update(self, iteration_count: int) -> Launch:
        arguments = self._resident.counters, iteration_count
        return build_flat_launch(executors.advance_counters, self._chain_count, sizes.BLOCK_WIDTH, *arguments)

    @cached_property
    def coloring(self) -> Coloring:
        return Coloring.from_data(self._data, self._hubs)

    @cached_property
    def hub_infectors(self) -> Any:
        if is_heterogeneous(self._data):
            return ABSENT
        hub_index = np.full(self._data.size, -1, np.int32)
        hub_index[self._hubs] = np.arange(len(self._hubs))
        shape = self._geometry.batch_count, len(self._hubs), SIMD_WIDTH
        return copy_to_device(HubInfectors(hub_index, np.zeros(shape, np.int32), np.zeros(shape, np.float32)))

    @property
    def _chain_count(self) -> int:
        return self._geometry.batch_count * SIMD_WIDTH

    @cached_property
    def _scratch(self) -> Any:
        return allocate_device_array(
            (*self._geometry, len(Scratch._fields), self._data.end + 2, SIMD_WIDTH), np.float32
        )

    @cached_property
    def _all_nodes(self) -> Any:
        return copy_to_device(np.arange(self._data.size, dtype=np.int32))

    @cached_property
    def _non_hubs(self) -> Any:
        return copy_to_device(np.delete(np.arange(self._data.size, dtype=np.int32), self._hubs))

    @cached_property
    def _hub_groups(self) -> Any:
        return copy_to_device(sizes.build_thread_groups(self._data, self._hubs))

    @cached_property
    def _hub_colors(self) -> list[tuple[Any, Any]]:
        """The hubs of each color, and their thread groups."""
        return [
            (copy_to_device(hubs), copy_to_device(sizes.build_thread_groups(self._data, hubs)))
            for hubs in self.coloring.hub_colors
        ]

    @cached_property
    def _other_colors(self) -> list[Any]:
        return [copy_to_device(nodes) for nodes in self.coloring.other_colors]

    def _build_launches(self, phase: DevicePhase) -> Iterator[Launch]:
        """Yield the launches that execute `phase`, in order. `backends.phases` defines each type of phase."""
        match phase:
            case Reduction():
                yield from self._build_reduction(phase)
            case PerNode():
                buffers = NodeBuffers(scratch=ABSENT, partial_sums=self._partial_sums)
                yield from self._build_node_launches(
                    phase, buffers, self._non_hubs if phase.is_cooperative else self._all_nodes
                )
                if phase.is_cooperative and len(self._hubs):  # Several threads of a block share each hub's edges.
                    yield from self._build_group_launches(
                        phase, buffers._replace(scratch=self._scratch), self._hub_groups
                    )
            case PerColor():
                yield from self._build_color_phase(phase)
            case ReversibleScan():
                yield from self._build_scan(phase)
            case PerChain():
                block_size = sizes.get_divergent_block_size(self._chain_count) if phase.is_divergent else SIMD_WIDTH
                yield self._build_flat_launch(executors.build_chain_kernel, phase, self._chain_count, block_size)
            case Guard():
                yield self._build_flat_launch(
                    executors.build_guard_kernel, phase, self._geometry.batch_count, block_size=1
                )
            case _:
                raise TypeError(f"The CUDA back end has no executor for a {type(phase).__name__}.")

    def _build_reduction(self, reduction: Reduction) -> Iterator[Launch]:
        geometry = self._geometry
        yield geometry.map_rows(executors.clear_partial_sums, geometry.max_row_count, self._partial_sums)
        for phase in reduction.phases:
            yield from self._build_launches(phase)
        block_height = sizes.GROUP_BLOCK_HEIGHT
        arguments = self._partial_sums, self.statistics, self._resident.counters, block_height
        yield geometry.map_groups(executors.reduce_partial_sums, self.statistics.shape[1] * block_height, *arguments)

    def _build_color_phase(self, phase: PerColor) -> Iterator[Launch]:
        """The hubs come first. Their neighbors leave their pressure stale, so it is recomputed at the end."""
        buffers = NodeBuffers(self._scratch, self._partial_sums, self.hub_infectors)
        yield from self._sample_hub_infectors(f"before {phase.stream_name}", self._hub_groups)
        for hubs, groups in self._hub_colors:
            if phase.is_cooperative:
                yield from self._build_group_launches(phase, buffers, groups)
            else:
                yield from self._build_node_launches(phase, buffers, hubs)
            yield from self._sample_hub_infectors(f"within {phase.stream_name}", groups)
        for nodes in self._other_colors:
            yield from self._build_node_launches(phase, buffers, nodes)
        yield from self._sample_hub_infectors(f"after {phase.stream_name}", self._hub_groups)

    def _build_scan(self, phase: ReversibleScan) -> Iterator[Launch]:
        """The order is: the hubs and the nodes with a known infection time, all at once, and then each color."""
        ranks = self.coloring.compute_ranks(self._data)
        buffers = NodeBuffers(
            self._scratch, self._partial_sums, self.hub_infectors, phase.is_reversed, copy_to_device(ranks)
        )
        colors = [copy_to_device(nodes[ranks[nodes] != FIRST_RANK]) for nodes in self.coloring.other_colors]
        fixed_nodes = copy_to_device(np.flatnonzero(ranks == FIRST_RANK).astype(np.int32))
        no_nodes = allocate_device_array((0,), np.int32)
        yield from self._build_node_launches(phase, buffers, fixed_nodes, no_nodes)
        yield from self._sample_hub_infectors(f"before {phase.stream_name}", self._hub_groups)
        for forward_nodes, reverse_nodes in zip(colors, reversed(colors), strict=True):
            yield from self._build_node_launches(phase, buffers, forward_nodes, reverse_nodes)
        yield from self._sample_hub_infectors(f"after {phase.stream_name}", self._hub_groups)
        yield from self._build_node_launches(phase, buffers, no_nodes, fixed_nodes)

    def _sample_hub_infectors(self, stream: str, groups: Any) -> Iterator[Launch]:
        buffers = NodeBuffers(self._scratch, self._partial_sums, self.hub_infectors)
        return self._build_group_launches(PerNode(sample_hub_infector, stream=stream), buffers, groups)

    def _build_node_launches(
        self, phase: FunctionPhase, buffers: NodeBuffers, forward: Any, reverse: Any = ABSENT
    ) -> Iterator[Launch]:
        if row_count := max(len(forward), len(reverse)):
            arguments = self._resident, buffers, WorkItems(forward, reverse), *_get_arguments(phase)
            yield self._geometry.map_rows(executors.build_node_kernel(phase.function), row_count, *arguments)

    def _build_group_launches(self, phase: FunctionPhase, buffers: NodeBuffers, groups: Any) -> Iterator[Launch]:
        if row_count := len(groups):
            arguments = self._resident, buffers, groups, *_get_arguments(phase)
            yield self._geometry.map_groups(executors.build_group_kernel(phase.function), row_count, *arguments)

    def _build_flat_launch(self, build_kernel: Any, phase: FunctionPhase, thread_count: int, block_size: int) -> Launch:
        arguments = self._resident, self.statistics, *_get_arguments(phase)
        return build_flat_launch(build_kernel(phase.function), thread_count, block_size, *arguments)


def _get_arguments(phase: FunctionPhase) -> tuple[int, Any]:
    return get_stream_id(phase.stream_name), phase.arguments
