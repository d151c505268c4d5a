"""The options that describe the disease, in steps of an outbreak's clock."""

import math
from typing import Any

import numpy as np

from hermes_pl.data import Disease
from hermes_pl.data.disease import Duration, compute_mean
from hermes_pl.data.problem import format_layer_rate_name
from hermes_pl.errors import InputError
from hermes_pl.io.times.clock import Clock
from hermes_pl.io.times.durations import get_step_length, in_steps
from hermes_pl.io.times.parsing import Length, option_times, show
from hermes_pl.model.parameters import BASE_PARAMETER_NAMES
from hermes_pl.validation import word


def course_of(incubation: Any, presymptomatic: float, period: Any, step: Length) -> Disease:
    early, latent, given = math.floor(presymptomatic / get_step_length(step) + 0.5), np.zeros(0), np.zeros(0)
    if incubation:
        latent = in_steps(incubation, step, "incubation")[early:]
        if not latent.sum() > 0:
            raise InputError(f"`presymptomatic` is {presymptomatic:g}, and no `incubation` is that long. Shorten it.")
    if period not in (None, "geometric") and len(given := in_steps(period, step, "infectious_period")) == 1:
        raise InputError(
            f"`infectious_period` is under half a step of {show(step)}, so nobody would transmit. "
            "Give a longer one, or a shorter `step`."
        )
    return Disease(_plain(latent), early, _plain(given), False if period == "geometric" else None)


def _plain(chances: np.ndarray) -> Duration:
    return tuple((chances / chances.sum()).tolist())


def changes_of(times: Any, clock: Clock, until: int, option: str = "changes") -> tuple[int, ...]:
    """The step that holds each time, which is the first under the new rate."""
    steps = []
    for time in times or []:
        moment = option_times(time, option)
        steps.append(int(np.floor(clock.positions(moment)[0])))
        if not 0 < steps[-1] < until or steps[-1] in steps[:-1]:
            raise InputError(
                f"{moment.cite(0)} must lie after {clock.label(0)} and before {clock.label(until)}, in a step of its "
                "own, for there to be a rate on each side of it. Correct it, or leave it out."
            )
    return tuple(steps)


def layer_rates(rate: Any, layers: tuple[str, ...]) -> dict[str, float]:
    """By the names of their parameters. One number serves all the layers."""
    names = {layer: format_layer_rate_name(layer) if len(layers) > 1 else "infection_rate" for layer in layers}
    if not isinstance(rate, dict):
        return {} if rate is None else dict.fromkeys(names.values(), rate)
    known = {word(layer): name for layer, name in names.items()}
    for unknown in (layer for layer in rate if word(layer) not in known):
        raise InputError(f"`infection_rate` names {unknown!r}, but the layers are {list(layers)}. Use those names.")
    return {known[word(layer)]: value for layer, value in rate.items()}


def given_values(options: Any, layers: tuple[str, ...], disease: Disease, recovers: bool) -> dict[str, float]:
    """The parameters that are held fixed, as `Problem.given` has them."""
    given = {name: getattr(options, name) for name in BASE_PARAMETER_NAMES if name != "infection_rate"}
    if disease.period or not recovers:
        given["recovery_rate"] = 1 / (1 + compute_mean(disease.period)) if recovers else 0.0
    return layer_rates(options.infection_rate, layers) | {k: value for k, value in given.items() if value is not None}
