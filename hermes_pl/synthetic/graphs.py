"""Random graphs of many families, as (edge, 2) arrays of node numbers that may repeat or loop."""

from collections.abc import Callable, Sequence

import numpy as np
from numpy.random import Generator

from hermes_pl.data import Groups


def lattice(nodes: int, degree: float, rng: Generator) -> np.ndarray:
    """A square grid; triangular from degree 5, and with both diagonals from degree 7."""
    width = max(1, round(nodes**0.5))
    here = np.arange(nodes)
    moves = [(0, 1), (1, 0), (1, 1), (1, -1)][: 2 + (degree >= 5) + (degree >= 7)]
    pairs = []
    for down, right in moves:
        there = here + down * width + right
        inside = (there < nodes) & (here % width + right >= 0) & (here % width + right < width)
        pairs.append(np.stack([here, there], axis=1)[inside])
    return np.concatenate(pairs)


def tree(nodes: int, degree: float, rng: Generator) -> np.ndarray:
    """Each node joins an older one; a higher `degree` makes the tree bushier."""
    young = np.arange(1, nodes)
    return np.stack([young, (young * rng.random(nodes - 1) ** (degree / 6)).astype(int)], axis=1)


def small_world(nodes: int, degree: float, rng: Generator) -> np.ndarray:
    """A ring of near neighbours with one to twenty in a hundred edges rewired."""
    reach = max(2, round(degree / 2))
    here = np.repeat(np.arange(nodes), reach)
    there = (here + np.tile(np.arange(1, reach + 1), nodes)) % nodes
    rewired = rng.random(len(here)) < 0.01 * 20 ** rng.random()
    return np.stack([here, np.where(rewired, rng.integers(nodes, size=len(here)), there)], axis=1)


def scale_free(nodes: int, degree: float, rng: Generator) -> np.ndarray:
    """Each node joins older ones, the oldest favoured, which gives degrees a power-law tail."""
    young = np.repeat(np.arange(1, nodes), 1 + rng.binomial(round(degree), max(0.5 - 1 / degree, 0), nodes - 1))
    return np.stack([young, (young * rng.random(len(young)) ** rng.uniform(1.7, 3)).astype(int)], axis=1)


def spatial(nodes: int, degree: float, rng: Generator) -> np.ndarray:
    """Points in a square, or less often a cube, joined where they are close."""
    from scipy.spatial import KDTree

    dimensions, volume = (2, np.pi) if rng.random() < 0.8 else (3, 4 * np.pi / 3)
    radius = (degree / (volume * nodes)) ** (1 / dimensions)
    return KDTree(rng.random((nodes, dimensions))).query_pairs(radius, output_type="ndarray")


def communities(nodes: int, degree: float, rng: Generator) -> np.ndarray:
    """Groups of 4 to 150 nodes that keep most edges to themselves."""
    size = int(4 * 37 ** rng.random())
    here = rng.integers(nodes, size=int(nodes * degree / 2))
    inside = np.minimum(here // size * size + rng.integers(size, size=len(here)), nodes - 1)
    leaves = rng.random(len(here)) < rng.uniform(0.03, 0.3)
    return np.stack([here, np.where(leaves, rng.integers(nodes, size=len(here)), inside)], axis=1)


def regular(nodes: int, degree: float, rng: Generator) -> np.ndarray:
    stubs = rng.permutation(np.repeat(np.arange(nodes), max(3, round(degree))))
    return stubs[: len(stubs) // 2 * 2].reshape(-1, 2)


def random(nodes: int, degree: float, rng: Generator) -> np.ndarray:
    """Every pair is equally likely to be joined."""
    return rng.integers(nodes, size=(int(nodes * degree / 2), 2))


FAMILIES: dict[str, Callable[[int, float, Generator], np.ndarray]] = {
    family.__name__.replace("_", "-"): family
    for family in (lattice, tree, small_world, scale_free, spatial, communities, regular, random)
}


def random_groups(nodes: int, sizes: Sequence[int], first_layer: int, rng: Generator) -> Groups:
    """For each size, a layer that deals all the nodes into groups of it."""
    counts = np.array([-(-nodes // size) for size in sizes], int)
    group = [np.arange(nodes) // size + first for size, first in zip(sizes, counts.cumsum() - counts, strict=True)]
    members = [rng.permutation(nodes) for _ in sizes]
    layer = np.repeat(first_layer + np.arange(len(sizes)), counts).astype(np.uint8)
    return Groups(np.array(group, np.int32).ravel(), np.array(members, np.int32).ravel(), layer)
