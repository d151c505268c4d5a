"""Convergence messages: which outputs a high R-hat affects, and how many iterations to run instead."""

import math
from collections.abc import Mapping

from hermes_pl.data import Problem
from hermes_pl.mcmc.config import DEFAULT_CONFIG
from hermes_pl.mcmc.diagnostics import estimate_length_factor
from hermes_pl.mcmc.posterior import Posterior
from hermes_pl.model.parameters import DISPERSION_BLOCK, PERIOD_SHAPE_BLOCK

LENGTH_SAFETY_FACTOR = 2  # Multiplies the run-length factor estimated from R-hat, which is an underestimate.
MAX_LENGTH_FACTOR = 64  # Upper limit on the suggested run length, as a multiple of the current one.

_NODE_TIMES_OUTPUT = "the nodes' times and infectors"
_OUTPUT_BY_QUANTITY = {
    "infection_times": _NODE_TIMES_OUTPUT,
    "log_probability": _NODE_TIMES_OUTPUT,
    "hub_times": "the times of the best-connected nodes and whom they infected",
    "time_infected": "the epidemic curve",
    "sources": "the source probabilities",
    "which_sources": "the source probabilities",
    "recovery_rate": "the infectious period",
    PERIOD_SHAPE_BLOCK.name: "the infectious period",
    "background_rate": "the background rate and who was infected by no contact",
    DISPERSION_BLOCK.name: "superspreading",
}


def list_unconverged_outputs(r_hat: Mapping[str, float]) -> list[str]:
    """Return descriptions of the outputs affected by an R-hat above the threshold, highest R-hat first."""
    names = sorted(
        (name for name in r_hat if r_hat[name] > DEFAULT_CONFIG.rhat_threshold), key=lambda name: -r_hat[name]
    )
    return list(dict.fromkeys(map(_get_affected_output, names)))


def _get_affected_output(quantity: str) -> str:
    return _OUTPUT_BY_QUANTITY.get(
        quantity, "the infection rate" if quantity.startswith("infection_rate") else "the trend"
    )


def describe_convergence(converged: bool, r_hat: Mapping[str, float], posterior: Posterior, problem: Problem) -> str:
    """Return the verdict's sentences on convergence. `r_hat` is empty if the run was too short to compute it."""
    interruption_note = (
        f"The run was cut short after {posterior.iterations:,} iterations. " if posterior.cut_short else ""
    )
    if converged:
        return f"{interruption_note}The chains agree."
    if not r_hat:
        hint = "let it finish" if interruption_note else "raise steps, or leave it out"
        return f"{interruption_note}The run is too short to tell whether the chains agree: {hint}."
    return (
        f"{interruption_note}The chains disagree after {posterior.iterations:,} iterations (R-hat "
        f"{math.ceil(100 * max(r_hat.values())) / 100:g}). "
        f"Read these as rough: {'; '.join(list_unconverged_outputs(r_hat))}. "
        f"{_suggest_run_length(r_hat, posterior, problem)}"
    )


def _suggest_run_length(r_hat: Mapping[str, float], posterior: Posterior, problem: Problem) -> str:
    """Return a sentence that suggests a value of `steps`, rounded up to a power of two.

    It never suggests more chains or a fine-tuned proposal, because neither makes a chain mix faster.
    """
    length_factor = LENGTH_SAFETY_FACTOR * estimate_length_factor(r_hat)
    sampling_iterations = (posterior.iterations - posterior.warm_up) * min(length_factor, MAX_LENGTH_FACTOR)
    suggested_steps = 2 ** math.ceil(math.log2(2 * sampling_iterations))
    advice = f"Try steps={suggested_steps}{' or more' if length_factor > MAX_LENGTH_FACTOR else ''}"
    if r_hat.get("infection_rate", 0) > DEFAULT_CONFIG.rhat_threshold and len(problem.observed_times) == 1:
        return f"{advice}, or give an earlier snapshot or the infection_rate: one snapshot hardly fixes the pace."
    return f"{advice}."
