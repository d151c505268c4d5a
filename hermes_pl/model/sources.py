"""The prior on the sources, which are the nodes infected at time 0.

Either each node is a source independently, or the number of sources has the prior of the paper's Eq. 6.
"""

from typing import NamedTuple

import numpy as np

from hermes_pl.backends.compiler.jit import device_function
from hermes_pl.backends.compiler.lanes import Lanes, add, hazard_to_probability, load, log, where
from hermes_pl.data import History
from hermes_pl.model.parameters import SOURCE_FRACTION
from hermes_pl.model.statistics import EVENT_COUNTS, EXPOSURES

EVEN_ODDS_HAZARD = float(np.log(2))
"""The hazard that corresponds to a probability of 1/2."""


class SourceLogProbs(NamedTuple):
    """The prior log-probabilities that a node is a source and that it is not."""

    log_source: Lanes
    log_no_source: Lanes


class SourceCountPrior(NamedTuple):
    """The paper's Eq. 6: a factor `exp(-confidence * abs(source_count - expected))`.

    It multiplies the independent prior at `EVEN_ODDS_HAZARD`, which is the same for every set of sources.
    """

    expected: float
    confidence: float


@device_function
def compute_source_count_log_density(prior: SourceCountPrior, source_count: Lanes) -> Lanes:
    """Return the unnormalized log-density of Eq. 6. `source_count` is a scalar or an array."""
    return -prior.confidence * abs(source_count - prior.expected)


@device_function
def get_source_log_probs(parameters: np.ndarray) -> SourceLogProbs:
    hazard = load(parameters, SOURCE_FRACTION)
    return SourceLogProbs(log(hazard_to_probability(hazard)), 0.0 - hazard)


@device_function
def get_source_log_odds(log_probs: SourceLogProbs) -> Lanes:
    return log_probs.log_source - log_probs.log_no_source


@device_function
def add_source_statistics(
    times: History, multiplicity: int, log_probs: SourceLogProbs, statistics: np.ndarray
) -> Lanes:
    """Add one node's source indicator to the sufficient statistics, and return its prior log-probability.

    Args:
        times: The node's event times.
        multiplicity: The number of nodes that it represents. Only the sink, which is never a source, exceeds 1.
        log_probs: The result of `get_source_log_probs`.
        statistics: The sufficient statistics, updated in place.
    """
    source_count = where(times.infection == 0, 1.0, 0.0)
    non_source_count = (1.0 - source_count) * multiplicity
    add(statistics, EVENT_COUNTS + SOURCE_FRACTION, source_count)
    add(statistics, EXPOSURES + SOURCE_FRACTION, non_source_count)
    return source_count * log_probs.log_source + non_source_count * log_probs.log_no_source


def get_expected_source_count(parameters: np.ndarray, node_count: int) -> float:
    """Return the expected number of sources among `node_count` nodes under the independent prior."""
    return float(-np.expm1(-parameters[SOURCE_FRACTION]) * node_count)


def sample_sources(
    parameters: np.ndarray, node_count: int, rng: np.random.Generator, source_count: int | None = None
) -> np.ndarray:
    """Sample the sources' indices from `range(node_count)`: exactly `source_count` if given, or else independently."""
    if source_count is None:
        source_count = rng.binomial(node_count, get_expected_source_count(parameters, 1))
    return rng.choice(node_count, source_count, replace=False)
