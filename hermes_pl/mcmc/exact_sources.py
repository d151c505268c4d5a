"""Conditioning on the number of sources.

A sweep cannot move a source if their number is fixed. So the chains sample under independent sources, and only the
states with the required count are retained. Their distribution does not depend on the prior odds of a source, so those
are adapted to keep the count near the required one.
"""

import math
from dataclasses import dataclass, replace

import numpy as np

from hermes_pl.errors import InputError
from hermes_pl.mcmc.chains.chains import Chains
from hermes_pl.mcmc.posterior import Draws, Posterior, Traces
from hermes_pl.model.parameters import BASE_PARAMETER_NAMES, MAX_HAZARD, MIN_HAZARD, SOURCE_FRACTION

COUNT_TOLERANCE = 0.01
"""The relative tolerance of the count, rounded down to whole sources. It is 0 below 100 sources.

Without it, the fraction of retained states would fall with the square root of the count.
"""

MAX_LOG_ODDS_STEP = 2.0  # Per adaptation, because a variance near 0 gives an unbounded Newton step.
MIN_TRACE_LENGTH = 16  # In records. Shorter traces repeat records up to this length, so that R-hat detects them.


@dataclass(frozen=True)
class SourceCountCondition:
    """The condition that a history has `count` sources."""

    count: int

    @property
    def bounds(self) -> tuple[int, int]:
        """The minimum and the maximum count that satisfy the condition."""
        tolerance = int(COUNT_TOLERANCE * self.count)
        return self.count - tolerance, self.count + tolerance

    def get_draw_factor(self, is_minimum_required: bool) -> int:
        """Return the factor on the number of draws that compensates for the discarded ones.

        It assumes that the source count is approximately Poisson. The expected number of retained draws is twice the
        nominal number if `is_minimum_required`, and otherwise a third of it.
        """
        min_count, max_count = self.bounds
        retained_fraction = (max_count - min_count + 1) / math.sqrt(2 * math.pi * self.count)
        return math.ceil((2 if is_minimum_required else 1 / 3) / min(retained_fraction, 1))

    def adapt_source_odds(self, chains: Chains, counts: np.ndarray, is_warm_up: bool) -> None:
        """Take a Newton step on the log-odds of a source. The derivative of the mean count is the count's variance.

        Args:
            chains: Their source hazard is changed in place.
            counts: Recent source counts of the chains of all ranks.
            is_warm_up: If false, only an error of more than a standard deviation is corrected, because a change shifts
                the trace of log P between two stages.
        """
        error = self.count + chains.config.source_count_excess - counts.mean()
        if not is_warm_up and abs(error) <= max(counts.std(), 1):
            return
        log_odds_step = np.clip(error / max(counts.var(), MIN_HAZARD), -MAX_LOG_ODDS_STEP, MAX_LOG_ODDS_STEP)
        state = chains.state
        odds = np.expm1(state.parameters[:, SOURCE_FRACTION]) * np.exp(log_odds_step)
        state.parameters[:, SOURCE_FRACTION] = np.log1p(odds).clip(MIN_HAZARD, MAX_HAZARD)
        chains.state = state

    def filter_draws(self, draws: Draws) -> Draws:
        """Return the draws that satisfy the condition."""
        return draws.take(self._is_satisfied((draws.history.infection == 0).sum(axis=1)))

    def filter_traces(self, traces: Traces) -> Traces:
        """Return each chain's records that satisfy the condition, thinned or repeated to their median number.

        A chain with no such record keeps all of its records, so that R-hat reports the disagreement.
        """
        is_retained = self._is_satisfied(traces.quantities[BASE_PARAMETER_NAMES[SOURCE_FRACTION]])
        record_count = is_retained.shape[1]
        length = min(max(int(np.median(is_retained.sum(axis=1))), MIN_TRACE_LENGTH), record_count)
        is_retained |= ~is_retained.any(axis=1, keepdims=True)
        quantiles = (np.arange(length) + 0.5) / max(length, 1)
        retained_indices = (quantiles * is_retained.sum(axis=1, keepdims=True)).astype(int)
        retained_first_order = np.argsort(~is_retained, axis=1, kind="stable")
        columns = np.take_along_axis(retained_first_order, retained_indices, axis=1)
        index = np.arange(len(columns))[:, None], columns
        return Traces(
            traces.iterations[(quantiles * record_count).astype(int)],
            {name: values[index] for name, values in traces.quantities.items()},
            traces.watched[index],
        )

    def finalize_posterior(self, posterior: Posterior, source_hazard: float) -> Posterior:
        """Return `posterior` with the nominal `source_hazard` in its draws, instead of the adapted one.

        Raises:
            InputError: If no draw satisfied the condition.
        """
        if not len(posterior.draws.parameters):
            raise InputError(
                f"With `exact_sources`, no history with {self.count:,} source{'s' * (self.count > 1)} was found in "
                f"{posterior.iterations:,} iterations. Check `sources` and `start`, allow background infections, or "
                "raise `steps`."
            )
        parameters = posterior.draws.parameters.copy()
        parameters[:, SOURCE_FRACTION] = source_hazard
        return replace(posterior, draws=posterior.draws._replace(parameters=parameters))

    def _is_satisfied(self, counts: np.ndarray) -> np.ndarray:
        min_count, max_count = self.bounds
        return (counts >= min_count) & (counts <= max_count)
