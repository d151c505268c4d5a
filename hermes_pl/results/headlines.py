"""The key figures of a result, formatted for both the terminal and the report."""

import unicodedata
from typing import Any, NamedTuple

import numpy as np

from hermes_pl.results.parameters import summarize_draws
from hermes_pl.results.result import Result
from hermes_pl.results.step_formatter import StepFormatter

_ZERO_WIDTH_JOINERS = "\u200c\u200d"  # Not printable, but required by ordinary Persian, Indic and emoji text.


class Headline(NamedTuple):
    """One formatted key figure. `detail` qualifies `value`, usually with its 90% interval."""

    title: str
    value: str
    detail: str
    is_forecast: bool = False


def format_number(value: float) -> str:
    """Format `value` without an exponent: to three significant digits below 100, and otherwise as an integer."""
    return f"{value:,.0f}" if value >= 100 else np.format_float_positional(value, 3, False, False, "-")


def escape_control_characters(label: object) -> str:
    """Return `str(label)` with control characters escaped, so that a terminal or browser does not interpret them."""
    if (text := str(label)).isprintable():
        return text
    safe_mask = (
        char.isprintable() or char in _ZERO_WIDTH_JOINERS or unicodedata.category(char) == "Zs" for char in text
    )
    return "".join(char if is_safe else repr(char)[1:-1] for char, is_safe in zip(text, safe_mask, strict=True))


def build_headlines(result: Result) -> list[Headline]:
    """Return the key figures of `result`, in display order."""
    spans = result.spans
    summary = result.summary
    items = [
        *_build_count_headlines(result, spans),
        *_build_rate_headlines(result, spans),
        *_build_duration_headlines(result, spans),
    ]
    items += [_format_estimate(f"rate ratio from {time}", entry) for time, entry in summary.get("changes", {}).items()]
    if dispersion := summary.get("dispersion"):
        items.append(_format_estimate("dispersion", dispersion, "; below 1, a few cases do most of the spreading"))
    if result.reading.problem.given.get("sources") != 0:
        items.append(_format_estimate("sources", summary["sources"]))
    elif (first_infection_times := result.posterior.draws.history.infection.min(axis=1)).min() <= result.data.end:
        mean, low, high = map(
            round, summarize_draws(first_infection_times[first_infection_times <= result.data.end]).values()
        )
        items.append(Headline("began", spans.at(mean), f"90%: {spans.between(low, high)}"))
    return items


def _format_estimate(title: str, entry: dict[str, Any], detail_suffix: str = "") -> Headline:
    """Return a headline for a summary `entry` with the keys "mean", "low" and "high"."""
    mean, low, high = (format_number(entry[key]) for key in ("mean", "low", "high"))
    return Headline(title, mean, f"90%: {low} to {high}{detail_suffix}")


def _build_count_headlines(result: Result, spans: StepFormatter) -> list[Headline]:
    """Return the number of nodes infected by the last observation, and by `end` if that is a forecast."""
    end = result.data.end
    is_open = result.reading.problem.disease.is_open
    detail = "with the cases that are not listed yet" if is_open else f"of {len(result.labels):,} nodes"
    if not spans.has_forecast:
        return [Headline("ever infected", format_number(result.count_infected_by(end)), detail)]
    total = summarize_draws(result.count_infected_in_draws(end)) | {"mean": result.count_infected_by(end)}
    forecast = _format_estimate(f"forecast: infected by {spans.format_end(end)}", total)
    observed_count = format_number(result.count_infected_by(spans.observed))
    observed = Headline(f"infected by {spans.format_end(spans.observed)}", observed_count, detail)
    return [observed, forecast._replace(is_forecast=True)]


def _format_parameter(result: Result, title: str, parameter_name: str, entry: dict[str, Any]) -> Headline:
    """Return a headline for a parameter's summary `entry`, with a note instead of an interval where it has none."""
    headline = _format_estimate(title, entry)
    if parameter_name in result.reading.problem.given:
        return headline._replace(detail="given")
    if result.settings["method"] == "paper":
        return headline._replace(
            detail="assumed" if parameter_name == "background_rate" else "estimated, with no interval"
        )
    return Headline(title, "probably 0", "no infection needs a cause but contacts") if entry["high"] == 0 else headline


def _build_rate_headlines(result: Result, spans: StepFormatter) -> list[Headline]:
    """Return the infection rate, by layer if there are several or the population is open, and the background rate."""
    summary = result.summary
    problem = result.reading.problem
    items = []
    if len(layers := summary.get("layers", {})) > 1 or problem.disease.is_open:
        quantity = "cases a case" if problem.disease.is_open else "rate"
        for (layer, entry), parameter_name in zip(layers.items(), problem.rate_names, strict=True):
            headline = _format_parameter(
                result, f"{quantity}, {escape_control_characters(layer)}", parameter_name, entry
            )
            fraction_text = spans.counting(f"{entry['share']:.0%} of infections")
            items.append(headline._replace(detail=f"{headline.detail}; {fraction_text}"))
    else:
        items.append(_format_parameter(result, "infection rate", "infection_rate", summary["infection_rate"]))
    return [*items, _format_parameter(result, "background rate", "background_rate", summary["background_rate"])]


def _build_duration_headlines(result: Result, spans: StepFormatter) -> list[Headline]:
    """Return the infectious period or the recovery rate, and the serial interval, where the model has them."""
    summary = result.summary
    problem = result.reading.problem
    items = []
    disease = problem.disease
    unit = " (days)" if result.reading.clock.dated else ""
    if (disease.latent or disease.period or disease.period_shape) and summary["infectious_period"]:
        items.append(
            _format_parameter(result, f"infectious period{unit}", "recovery_rate", summary["infectious_period"])
        )
    elif problem.recovers:
        items.append(_format_parameter(result, "recovery rate", "recovery_rate", summary["recovery_rate"]))
    if disease.latent and summary["serial_interval"]:
        items.append(_format_estimate(f"serial interval{unit}", summary["serial_interval"], spans.counting("")))
    return items
