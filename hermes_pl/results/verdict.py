"""Diagnostics of a reconstruction: convergence, model fit and warnings, as statistics and as text for the user."""

from collections.abc import Iterator
from typing import Any

from hermes_pl.data import Problem
from hermes_pl.data.model_data import ModelData
from hermes_pl.io import Reading
from hermes_pl.mcmc.config import DEFAULT_CONFIG
from hermes_pl.mcmc.diagnostics import compute_effective_sizes, compute_r_hats
from hermes_pl.mcmc.posterior import Posterior
from hermes_pl.results.convergence import describe_convergence, list_unconverged_outputs
from hermes_pl.results.dated_checks import run_dated_checks
from hermes_pl.results.estimates import Estimates
from hermes_pl.results.predictive_checks import run_predictive_checks
from hermes_pl.results.step_formatter import StepFormatter

ALWAYS_REPORTED_MOVES = ("whole_history", "hub_shift")  # Listed under "acceptance", as null if they never ran.
BACKGROUND_FRACTION_THRESHOLD = 0.2  # Fraction of non-source infections from the background above which to warn.
SOURCE_COUNT_TOLERANCE_FACTOR = (
    2  # Warn if the source count's interval misses the given count by this factor, plus one node.
)
EXPECTED_COUNT_THRESHOLD = 0.75  # Expected node count from which at least one such node is considered probable.
_GROUPS_HINT = "If imports rise with the outbreak, add a column of `groups` that links everybody."


def compute_diagnostics(
    reading: Reading,
    spans: StepFormatter,
    data: ModelData,
    posterior: Posterior,
    estimates: Estimates,
    source_interval: dict[str, float],
) -> dict[str, Any]:
    """Return the "diagnostics" entry of the summary.

    Args:
        reading: The parsed input.
        spans: The formatter of steps in messages.
        data: The problem restricted to the possibly infected nodes.
        posterior: The sampler's output.
        estimates: The per-node marginal estimates.
        source_interval: The "mean", "low" and "high" of the number of sources.
    """
    r_hat = compute_r_hats(posterior.traces)
    checks = run_predictive_checks(reading.problem, data, posterior.draws, reading.problem.last_observation_time)
    for check in checks:
        check |= {"time": spans.format_end(check["step"]), "test": "count"}
    checks = run_dated_checks(reading, spans, posterior.draws) + checks
    # Without an R-hat, the run counts as converged only if no event time had to be sampled.
    converged = max(r_hat.values()) <= DEFAULT_CONFIG.rhat_threshold if r_hat else not data.bounds.are_censored().any()
    failed_checks = sorted(
        (check for check in checks if not check["fits"]), key=lambda check: -check.get("surprise", 0)
    )
    moves: dict[str, dict[str, float]] = {}
    for (move, name), rows in posterior.moves.items():
        moves.setdefault(move, {})[name] = float(rows[:, 1].mean())
    convergence_text = describe_convergence(converged, r_hat, posterior, reading.problem)
    fit_text = _describe_fit(checks, failed_checks, reading.problem)
    return {
        "verdict": f"{convergence_text} {fit_text}",
        "chains_agree": converged,
        "unsettled": list_unconverged_outputs(r_hat),
        "model_fits": not failed_checks if checks else None,
        "cut_short": posterior.cut_short,
        "warnings": dict(_generate_warnings(reading, data, estimates, source_interval)),
        "r_hat": r_hat,
        "effective_sample_size": compute_effective_sizes(posterior.traces),
        "acceptance": {move: moves.get(move, {}).get("acceptance") for move in (*ALWAYS_REPORTED_MOVES, *moves)},
        "moves": moves,
        "fit": checks,
    }


def _describe_fit(checks: list[dict[str, Any]], failed_checks: list[dict[str, Any]], problem: Problem) -> str:
    """Return the verdict's sentences on model fit. Of the `failed_checks`, only the first is described."""
    if not checks:
        return "Nothing was observed that could test the model's fit."
    if not failed_checks:
        return f"The model fits the observed {'counts' if checks[0]['test'] == 'count' else 'dates'}."
    check = failed_checks[0]
    return (
        f"The model does not fit: {check['observed']:,.0f} {check['count']} by {check['time']}, where it expects "
        f"{check['low']:,.0f} to {check['high']:,.0f}. {_describe_likely_cause(check['test'], problem)} "
        "Expect the intervals to be too narrow."
    )


def _describe_likely_cause(test: str, problem: Problem) -> str:
    """Return the probable cause of a failed check whose "test" entry is `test`."""
    disease = problem.disease
    if test == "incubation":
        return "The likely cause is a wrong `incubation`."
    if test == "interval" and not disease.latent:
        return "The likely cause is a missing `incubation`, or a wrong `infectious_period`."
    if test == "interval":
        return "The likely cause is a wrong `incubation`, `presymptomatic` or `infectious_period`."
    if test == "incidence" or _has_only_cases(problem):
        hint = "Give its time in `changes`" if disease.trend else "Check any rates given, or allow a `trend`"
        return f"The likely cause is a change in the rate or in the imports. {hint}. {_GROUPS_HINT}"
    return "Check the contacts, start, step and any rates or durations given."


def _has_only_cases(problem: Problem) -> bool:
    """Return whether the population is open, or all nodes are known cases and there are over half as many dates."""
    is_case = problem.evidence.bounds.latest.infection <= problem.end
    return problem.disease.is_open or bool(is_case.all() and len(problem.dates) > len(is_case) / 2)


def _generate_warnings(
    reading: Reading, data: ModelData, estimates: Estimates, source_interval: dict[str, float]
) -> Iterator[tuple[str, str]]:
    """Yield a (key, message) pair for each problem with the data or model that convergence does not rule out."""
    problem = reading.problem
    observed_times = problem.observed_times
    given_sources = problem.given.get("sources")
    if len(observed_times) == 1 and observed_times[0] > 0:
        yield (
            "single_snapshot",
            ("One snapshot cannot check start or sources: an earlier start would fit as well, with lower rates."),
        )
    all_infected_step = int(data.bounds.latest.infection[:-1].max(initial=0))
    if _has_only_cases(problem) and not problem.disease.is_open and problem.infers_rate:
        yield (
            "only_cases",
            "Everybody listed is a case. If others were at risk and escaped, the rates are far too high: list them, "
            'or give population="open".',
        )
    elif (
        not (data.known_susceptible_count or problem.disease.is_open)
        and 0 < all_infected_step <= data.end
        and problem.infers_rate
    ):
        yield (
            "nobody_susceptible",
            (
                f"Nobody is left susceptible by {reading.clock.label(all_infected_step)}, and such a snapshot only "
                "bounds the infection rate from below. Give infection_rate or an earlier snapshot if you can."
            ),
        )
    if given_sources is not None and (
        source_interval["low"] > SOURCE_COUNT_TOLERANCE_FACTOR * given_sources + 1
        or source_interval["high"] < given_sources / SOURCE_COUNT_TOLERANCE_FACTOR - 1
    ):
        yield (
            "source_count",
            (
                f"The evidence points to about {source_interval['mean']:,.0f} sources, "
                f"far from the {given_sources:g} given. Check sources and start."
            ),
        )
    if given_sources != 0 and estimates.source.sum() < EXPECTED_COUNT_THRESHOLD <= estimates.infected.sum():
        yield (
            "late_start",
            (
                "The outbreak may well have begun after start, by a background infection. "
                "Look for its first case under background_probability too."
            ),
        )
    non_source_count = (estimates.infected - estimates.source).sum()
    # With no sources, the first case must be a background infection, so it is not counted.
    background_fraction = (estimates.background.sum() - (given_sources == 0)) / max(non_source_count, 1)
    if background_fraction > BACKGROUND_FRACTION_THRESHOLD:
        yield (
            "much_background",
            f"About {background_fraction:.0%} of the infections came from no known contact"
            f"{_describe_background_cause(problem)}",
        )


def _describe_background_cause(problem: Problem) -> str:
    """Return the end of the "much_background" warning, starting with its punctuation."""
    duration_clause = "`incubation` or `infectious_period` is wrong"
    if _has_only_cases(problem):
        return f". Either their infectors are not listed or not linked to them, or {duration_clause}."
    if problem.disease.latent or problem.disease.period:
        return f". Either the contacts miss much of the spread, or {duration_clause}."
    return ": the graph misses much of the spread."
