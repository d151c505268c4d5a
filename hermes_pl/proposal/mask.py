"""The exact feasibility mask, maintained by incremental constraint propagation.

A node's *label* is its earliest feasible infection time. Without background infection, the event time bounds are
feasible if and only if no label exceeds its node's latest infection time. Between two snapshots of all nodes, this is
Lemma 4.1 of HERMES (Zuo et al., 2026). Tightening a bound can only raise labels, so a feasibility test updates just the
labels that depend on the changed node, and is rolled back from an undo log.

An *import* is an infection that needs no infector. Its label is the lower bound of its infection time.
"""

from typing import NamedTuple

import numpy as np

from hermes_pl.backends.compiler.jit import device_function, kernel
from hermes_pl.backends.compiler.lanes import Index
from hermes_pl.data import EventTimeBounds
from hermes_pl.data.model_data import ModelData
from hermes_pl.model.progression import BASE_EVENT_COUNT

_NODE, _LABEL, _PARENT_EDGE, _PARENT = range(4)  # The columns of `Mask.undo_log`.


class Mask(NamedTuple):
    """Mutable event time bounds, their labels, and the buffers for one feasibility test.

    Attributes:
        bounds: The current bounds on the infection and recovery times.
        is_import: Whether each node is an import.
        label: Each node's earliest feasible infection time.
        parent_edge: The incoming edge that determines each node's label. The next scan of the node's edges resumes
            there; otherwise the cost of a hub would be quadratic in its degree.
        parent: The source node of that edge, or -1.
        child_count: The number of nodes whose `parent` is this node.
        queue: A ring buffer of the nodes whose labels must be recomputed.
        is_queued: Whether each node is in `queue`.
        undo_log: Each row holds a node, and its `label`, `parent_edge` and `parent` before the test.
        is_logged: Whether each node is in `undo_log`.
    """

    bounds: EventTimeBounds
    is_import: np.ndarray
    label: np.ndarray
    parent_edge: np.ndarray
    parent: np.ndarray
    child_count: np.ndarray
    queue: np.ndarray
    is_queued: np.ndarray
    undo_log: np.ndarray
    is_logged: np.ndarray

    @classmethod
    def from_data(cls, data: ModelData) -> Mask:
        """Return a mask in which every node is an import, which is always feasible."""
        bounds = data.bounds.ends.map(np.copy)
        size = data.size
        return cls(
            bounds=bounds,
            is_import=np.ones(size, bool),
            label=bounds.earliest.infection.copy(),
            parent_edge=data.incoming.offsets[:size].copy(),
            parent=np.full(size, -1, np.int32),
            child_count=np.zeros(size, np.int32),
            queue=np.zeros(size + 1, np.int32),
            is_queued=np.zeros(size, bool),
            undo_log=np.zeros((size, 4), np.int32),
            is_logged=np.zeros(size, bool),
        )

    @classmethod
    def with_minimal_imports(cls, data: ModelData) -> Mask:
        """Return a mask with a minimal set of imports: removing any one of them makes the bounds infeasible.

        The greedy search prefers to keep early cases with many contacts as imports.
        """
        mask = cls.from_data(data)
        removal_order = np.lexsort((np.diff(data.outgoing.offsets), -mask.bounds.latest.infection))
        _remove_redundant_imports(data.proposal_view, mask, removal_order.astype(np.int32))
        return mask

    def copy(self) -> Mask:
        """Return a deep copy."""
        return Mask(self.bounds.map(np.copy), *(array.copy() for array in self[1:]))


@device_function
def copy_mask(source: Mask, destination: Mask) -> None:
    """Copy all fields except the queue and undo log buffers."""
    for node in range(len(destination.label)):
        for event in range(BASE_EVENT_COUNT):
            destination.bounds.earliest[event][node] = source.bounds.earliest[event][node]
            destination.bounds.latest[event][node] = source.bounds.latest[event][node]
        destination.is_import[node] = source.is_import[node]
        destination.label[node] = source.label[node]
        destination.parent_edge[node] = source.parent_edge[node]
        destination.parent[node] = source.parent[node]
        destination.child_count[node] = source.child_count[node]


@device_function
def _compute_label(node: int, data: ModelData, mask: Mask) -> tuple[Index, Index, Index]:
    """Return the `label`, `parent_edge` and `parent` of `node`, given the labels of its neighbors.

    Scans the incoming edges cyclically from `mask.parent_edge[node]` for the earliest feasible transmission. The
    label is `data.end + 1` (never infected) if there is none.
    """
    infection_min = np.int64(mask.bounds.earliest.infection[node])
    previous_edge = np.int64(mask.parent_edge[node])
    if infection_min == 0 or mask.is_import[node]:
        return infection_min, previous_edge, -1
    incoming = data.incoming
    label_lower_bound = max(infection_min, mask.label[node])  # Labels never decrease.
    start_edge = np.int64(incoming.offsets[node])
    stop_edge = np.int64(incoming.offsets[node + 1])
    label = np.int64(data.end + 1)
    parent_edge = previous_edge
    parent = np.int64(-1)
    edge = previous_edge
    for _ in range(stop_edge - start_edge):
        neighbor = np.int64(incoming.neighbor[edge])
        step = max(mask.label[neighbor], infection_min - 1, incoming.start_step[edge])
        if step + 1 < label and step < min(mask.bounds.latest.recovery[neighbor], incoming.stop_step[edge]):
            label = step + 1
            parent_edge = edge
            parent = neighbor
            if label <= label_lower_bound:
                break
        edge = edge + 1 if edge + 1 < stop_edge else start_edge
    return label, parent_edge, parent


@device_function
def _set_label(node: int, label: int, parent_edge: int, parent: int, mask: Mask) -> None:
    """Store the `label`, `parent_edge` and `parent` of `node`, and update the counts in `mask.child_count`."""
    if mask.parent[node] >= 0:
        mask.child_count[mask.parent[node]] -= 1
    if parent >= 0:
        mask.child_count[parent] += 1
    mask.label[node] = label
    mask.parent_edge[node] = parent_edge
    mask.parent[node] = parent


@device_function
def propagate_constraints(changed_node: int, data: ModelData, mask: Mask, commit: bool) -> bool:
    """Return whether `mask.bounds` is still feasible after a change to the constraints of `changed_node`.

    Recomputes labels breadth-first from `changed_node`, through each updated node's children: the nodes whose earliest
    infection it causes. The new labels are kept if the bounds are feasible and `commit` is true, and else rolled back.
    """
    outgoing = data.outgoing
    queue_capacity = len(mask.queue)
    head = 0
    tail = 0
    log_size = 0
    is_feasible = True
    node = np.int64(changed_node)
    is_first_visit = True  # An earlier recovery of `changed_node` affects its children even if its label stays.
    while True:
        label, parent_edge, parent = _compute_label(node, data, mask)
        if label > mask.bounds.latest.infection[node]:
            is_feasible = False
            break
        if (is_first_visit or label > mask.label[node]) and mask.child_count[node] > 0:
            for edge in range(outgoing.offsets[node], outgoing.offsets[node + 1]):
                neighbor = outgoing.neighbor[edge]
                if mask.parent[neighbor] == node and not mask.is_queued[neighbor]:
                    mask.queue[tail] = neighbor
                    mask.is_queued[neighbor] = True
                    tail = tail + 1 if tail + 1 < queue_capacity else 0
        if not mask.is_logged[node]:
            mask.undo_log[log_size, _NODE] = node
            mask.undo_log[log_size, _LABEL] = mask.label[node]
            mask.undo_log[log_size, _PARENT_EDGE] = mask.parent_edge[node]
            mask.undo_log[log_size, _PARENT] = mask.parent[node]
            mask.is_logged[node] = True
            log_size += 1
        _set_label(node, label, parent_edge, parent, mask)
        if head == tail:
            break
        node = np.int64(mask.queue[head])
        is_first_visit = False
        mask.is_queued[node] = False
        head = head + 1 if head + 1 < queue_capacity else 0
    while head != tail:  # An infeasible label can leave nodes in the queue.
        mask.is_queued[mask.queue[head]] = False
        head = head + 1 if head + 1 < queue_capacity else 0
    for row in range(log_size):
        entry = mask.undo_log[row]
        mask.is_logged[entry[_NODE]] = False
        if not (is_feasible and commit):
            _set_label(entry[_NODE], entry[_LABEL], entry[_PARENT_EDGE], entry[_PARENT], mask)
    return is_feasible


@kernel
def _remove_redundant_imports(data: ModelData, mask: Mask, removal_order: np.ndarray) -> None:
    """Clear `mask.is_import` for each node in `removal_order`, unless that makes the bounds infeasible."""
    for node in removal_order:
        mask.is_import[node] = False
        mask.is_import[node] = not propagate_constraints(node, data, mask, True)
