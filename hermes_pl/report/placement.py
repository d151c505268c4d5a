"""Positions for a graph of a thousand or so nodes, with distances on the page close to those along edges."""

import numpy as np

PIVOTS, SMALL, WORK = 40, 5, 12_000_000


def positions(nodes: int, pairs: np.ndarray) -> np.ndarray:
    """(node, 2), in units of about one edge. Components lie in rows, the largest first."""
    hops = _hops(nodes, pairs)
    component = ((hops > 0) | np.eye(nodes, dtype=bool)).argmax(axis=1)
    order = np.argsort(component, kind="stable")
    groups = sorted(np.split(order, np.flatnonzero(np.diff(component[order])) + 1), key=len, reverse=True)
    rounds = int(np.clip(WORK // nodes**2, 10, 80))
    shapes = [_ring(len(group)) if len(group) < SMALL else _relaxed(hops[group][:, group], rounds) for group in groups]
    result = np.empty((nodes, 2))
    result[np.concatenate(groups)] = np.concatenate(_packed(shapes))
    return result


def _hops(nodes: int, pairs: np.ndarray) -> np.ndarray:
    """All path lengths, 0 where there is no path. The searches from all nodes run at once, a bit for each.

    At these sizes that is 6 to 29 times as fast as `scipy.sparse.csgraph`, which would double the time of a report.
    """
    here, there = np.concatenate([pairs, pairs[::-1], np.tile(np.arange(nodes), (2, 1))], axis=1)
    order = np.argsort(here)
    there, firsts = there[order], np.searchsorted(here[order], np.arange(nodes))
    reached = np.packbits(np.eye(nodes, -(-nodes // 64) * 64, dtype=bool), axis=1).view(np.uint64)
    digits = np.zeros((nodes.bit_length(), *reached.shape), np.uint64)  # of the lengths in binary, unpacked only once
    length = 0
    while (new := np.bitwise_or.reduceat(reached[there], firsts) & ~reached).any():
        reached, length = reached | new, length + 1
        digits[[place for place in range(len(digits)) if length >> place & 1]] |= new
    hops = np.zeros((nodes, nodes), np.uint16)
    for place in range(length.bit_length()):
        hops += np.unpackbits(digits[place].view(np.uint8), axis=1, count=nodes) * np.uint16(1 << place)
    return hops


def _ring(nodes: int) -> np.ndarray:
    angles = 2 * np.pi * np.arange(nodes) / nodes
    return np.stack([np.cos(angles), np.sin(angles)], axis=1) * 0.25


def _relaxed(hops: np.ndarray, rounds: int) -> np.ndarray:
    """Stress majorisation (Gansner, Koren and North), from the start that pivot MDS (Brandes and Pich) gives."""
    points = _scaled(hops).astype(np.float32)
    inverse = 1 / hops.clip(1).astype(np.float32)
    np.fill_diagonal(inverse, 0)
    weights, push, other = inverse**2, np.empty_like(inverse), np.empty_like(inverse)
    total = weights.sum(axis=1, keepdims=True)
    for _ in range(rounds):
        for coordinate, square in zip(points.T.copy(), (push, other), strict=True):
            np.square(np.subtract.outer(coordinate, coordinate, out=square), out=square)
        push += other
        push += 1e-6
        np.divide(inverse, np.sqrt(push, out=push), out=push)
        points = (weights @ points - push @ points + push.sum(axis=1, keepdims=True) * points) / total
    return _upright(points)


def _upright(points: np.ndarray) -> np.ndarray:
    """Turned to fit the smallest box that is wider than high, which also squares a lattice with the page."""
    turned = (points @ [1, 1j]) * np.exp(1j * np.linspace(0, np.pi, 90, endpoint=False))[:, None]
    across, down = np.ptp(turned.real, axis=1), np.ptp(turned.imag, axis=1)
    best = turned[np.where(across >= down, across * down, np.inf).argmin()]
    return np.stack([best.real, best.imag], axis=1)


def _scaled(hops: np.ndarray) -> np.ndarray:
    pivots, nearest = [0], hops[0]
    while len(pivots) < min(PIVOTS, len(hops)):
        pivots.append(int(nearest.argmax()))
        nearest = np.minimum(nearest, hops[pivots[-1]])
    squares = hops[pivots].T.astype(float) ** 2
    squares -= squares.mean(axis=0) + squares.mean(axis=1, keepdims=True) - squares.mean()
    points = squares @ np.linalg.eigh(squares.T @ squares)[1][:, :-3:-1]
    points *= hops[pivots].mean() / np.linalg.norm(points[pivots, None] - points, axis=2).mean()
    return points + np.random.default_rng(0).normal(0, 0.1, points.shape)  # twins would never part


def _packed(shapes: list[np.ndarray]) -> list[np.ndarray]:
    shapes = [shape - shape.min(axis=0) for shape in shapes]
    sizes = np.array([shape.max(axis=0) for shape in shapes]) + 0.55
    width, placed = max(sizes[:, 0].max(), 1.1 * np.sqrt(sizes.prod(axis=1).sum())), []
    left = top = height = 0.0
    for shape, (across, down) in zip(shapes, sizes.tolist(), strict=True):
        if left + across > width:
            left, top, height = 0.0, top + height, 0.0
        placed.append((shape + np.array([left, top])) * [1, -1])
        left, height = left + across, max(height, down)
    return placed
