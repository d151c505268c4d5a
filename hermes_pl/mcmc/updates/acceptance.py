"""The accept step of the whole-history update (Eq. 23). The CPU and the CUDA kernels both inline it."""

import math

import numpy as np

from hermes_pl.backends.compiler.jit import device_function, kernel
from hermes_pl.backends.compiler.rng import uniform

# The columns of a (segment, 2) array of one history's log-densities.
LOG_TARGET = 0  # log P
LOG_PROPOSAL = 1  # log Q


@device_function
def accept_segments(current: np.ndarray, proposed: np.ndarray, key: int, accepted: np.ndarray) -> float:
    """Accept or reject each segment of one chain's proposal, with probability min(1, P' Q / (P Q')).

    Args:
        current: The (segment, 2) log-densities of the chain's history. Accepted segments are overwritten.
        proposed: The same for the proposed history.
        key: The random key of the decisions.
        accepted: Receives each segment's decision.

    Returns:
        The mean acceptance probability over the segments whose proposal was not deterministic.
    """
    probability_sum = 0.0
    random_segment_count = 0
    for segment in range(len(accepted)):
        log_weight = current[segment, LOG_TARGET] - current[segment, LOG_PROPOSAL]
        proposed_log_weight = proposed[segment, LOG_TARGET] - proposed[segment, LOG_PROPOSAL]
        probability = math.exp(min(proposed_log_weight - log_weight, 0.0))
        accepted[segment] = uniform(key, segment) < probability
        if accepted[segment]:
            current[segment, LOG_TARGET] = proposed[segment, LOG_TARGET]
            current[segment, LOG_PROPOSAL] = proposed[segment, LOG_PROPOSAL]
        if proposed[segment, LOG_PROPOSAL] < 0:
            probability_sum += probability
            random_segment_count += 1
    return probability_sum / max(random_segment_count, 1)


def accept_proposals(current: np.ndarray, proposed: np.ndarray, keys: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Apply `accept_segments` on the CPU to (chain, segment, 2) log-densities.

    Returns the (chain, segment) decisions, and each chain's mean acceptance probability.
    """
    accepted = np.empty(current.shape[:2], bool)
    acceptance = np.empty(len(keys))
    _accept_chains(current, proposed, keys, accepted, acceptance)
    return accepted, acceptance


@kernel
def _accept_chains(
    current: np.ndarray, proposed: np.ndarray, keys: np.ndarray, accepted: np.ndarray, acceptance: np.ndarray
) -> None:
    for chain in range(len(keys)):
        acceptance[chain] = accept_segments(current[chain], proposed[chain], keys[chain], accepted[chain])
