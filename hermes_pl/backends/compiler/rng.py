"""Counter-based random number generation.

Each value is a hash of a 32-bit key and an integer position, so it does not depend on other draws or on the thread
that computes it.
"""

import math
import zlib

import numpy as np

from hermes_pl.backends.compiler.jit import device_function
from hermes_pl.backends.compiler.lanes import Lanes, exp, log, reduce_max, to_float, where


def get_stream_id(name: str) -> int:
    """Return the position of the substream `name`. Its top bit is set, so it cannot equal a node index or a counter."""
    return zlib.crc32(name.encode()) | 1 << 31


def generate_keys(count: int, *position: int) -> np.ndarray:
    """Return `count` uint32 keys determined by `position`, which is a seed and any further integers.

    Increasing `count` appends keys without changing the earlier ones.
    """
    return np.random.SeedSequence(position).generate_state(count)


@device_function
def _hash_bits(bits: Lanes) -> Lanes:
    """Return a bijective xorshift-multiply hash of a 32-bit integer."""
    bits = (bits ^ (bits >> 16)) * 0x21F0AAAD & 0xFFFFFFFF
    bits = (bits ^ (bits >> 15)) * 0x735A2D97 & 0xFFFFFFFF
    return bits ^ (bits >> 15)


@device_function
def derive_key(key: Lanes, position: int) -> Lanes:
    """Return the 32-bit subkey of `key` at `position`, such as an iteration, a node index or a stream ID."""
    return _hash_bits(key ^ _hash_bits(np.int64(position) + 1 & 0xFFFFFFFF))


@device_function
def uniform(key: Lanes, position: int) -> Lanes:
    """Return a uniform draw from the open interval (0, 1), with 23 random bits."""
    return (to_float(derive_key(key, position) >> 9) + 0.5) * 2.0**-23


@device_function
def sample_geometric(key: int, position: int, hazard: float, limit: int) -> int:
    """Return the number of failures before the first success, capped at `limit`, by inverse transform sampling.

    Each trial succeeds with probability `1 - exp(-hazard)`.
    """
    survival = uniform(key, position)
    # Since -log(u) >= 1 - u, this test avoids the logarithm at small hazards, as for most nodes' background infection.
    if 1 - survival > hazard * limit:
        return int(limit)
    return int(min(-math.log(survival) / hazard, limit))


@device_function
def sample_normal(key: int, position: int) -> float:
    """Return a standard normal draw by the Box-Muller transform, using `position` and `position + 1`."""
    return math.sqrt(-2 * math.log(uniform(key, position))) * math.cos(2 * math.pi * uniform(key, position + 1))


@device_function
def sample_gamma_lanes(shape: Lanes, key: Lanes) -> Lanes:
    """Return a Gamma(shape, 1) draw for each chain, by Cheng's rejection sampler with a log-logistic proposal.

    That sampler requires a shape of at least 1, so this draws from Gamma(shape + 1, 1) and multiplies by
    `U ** (1 / shape)` for a uniform `U`. Float32 precision suffices for shapes up to the thousands.
    """
    boosted_shape = shape + 1.0
    proposal_shape = exp(0.5 * log(2.0 * boosted_shape - 1.0))  # sqrt(2 * boosted_shape - 1)
    result = shape * 0.0  # A lane stays 0 until it accepts a proposal.
    position = 1
    while reduce_max(where(result > 0, 0.0, 1.0)):
        proposal_uniform = uniform(key, position)
        acceptance_uniform = uniform(key, position + 1)
        scaled_logit = log(proposal_uniform / (1.0 - proposal_uniform)) / proposal_shape
        proposal = boosted_shape * exp(scaled_logit)
        log_threshold = boosted_shape - proposal - math.log(4) + (boosted_shape + proposal_shape) * scaled_logit
        is_accepted = log_threshold >= log(proposal_uniform * proposal_uniform * acceptance_uniform)
        result = where(is_accepted & (result <= 0), proposal, result)
        position = position + 2
    return result * exp(log(uniform(key, 0)) / shape)


@device_function
def sample_gamma(shape: float, key: int) -> float:
    """Return a Gamma(shape, 1) draw, by the rejection sampler of Marsaglia and Tsang.

    For `shape < 1`, this draws from Gamma(shape + 1, 1) and multiplies by `U ** (1 / shape)` for a uniform `U`.
    """
    boost_factor = 1.0
    if shape < 1:
        boost_factor = uniform(key, 0) ** (1 / shape)
        shape = shape + 1
    shifted_shape = shape - 1 / 3
    position = 1
    while True:
        normal_draw = sample_normal(key, position)
        cube = (1 + normal_draw / math.sqrt(9 * shifted_shape)) ** 3
        uniform_draw = uniform(key, position + 2)
        # The squeeze test accepts most proposals without evaluating a logarithm.
        passes_squeeze = uniform_draw < 1 - 0.0331 * normal_draw**4
        if cube > 0 and (
            passes_squeeze or math.log(uniform_draw) < normal_draw**2 / 2 + shifted_shape * (1 - cube + math.log(cube))
        ):
            return boost_factor * shifted_shape * cube
        position += 3


class Random:
    """A random number generator with an independent stream per chain, derived from its key and `positions`.

    Each call advances the streams. Every result has the chains on its first axis.
    """

    def __init__(self, keys: np.ndarray, *positions: int) -> None:
        self._keys = keys.astype(np.int64)
        self._call_count = 0
        for position in positions:
            self._keys = derive_key(self._keys, position)

    def keys(self) -> np.ndarray:
        """Return a new uint32 key per chain, to pass to a kernel or to seed another generator."""
        self._call_count += 1
        return derive_key(self._keys, self._call_count).astype(np.uint32)

    def uniform(self, size: int | None = None) -> np.ndarray:
        """Return uniform draws from (0, 1), with shape (chain,), or (chain, size) if `size` is given."""
        keys = self.keys().astype(np.int64)
        return uniform(keys, 0) if size is None else uniform(keys[:, None], np.arange(size))

    def integers(self, stop: int) -> np.ndarray:
        """Return a uniform draw from `range(stop)` for each chain."""
        return (self.keys() * (stop / 2**32)).astype(np.int64)
