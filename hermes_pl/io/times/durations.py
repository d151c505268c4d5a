"""Durations as users give them, in steps."""

import math
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import gammainc, ndtr

from hermes_pl.data import MAX_STEPS
from hermes_pl.errors import InputError
from hermes_pl.io.times.parsing import Length, show
from hermes_pl.options import InputOptions

TAIL = 1e-5  # of a named distribution, which is cut off there
EARLY_ENOUGH = 0.999  # of the incubation periods fit between the start and the first onset


def get_step_length(step: Length) -> float:
    """In the unit of durations: that of the times, or days."""
    return step / pd.Timedelta(days=1) if isinstance(step, pd.Timedelta) else float(step)


def in_steps(value: Any, step: Length, option: str) -> np.ndarray:
    """The probabilities of 0, 1, 2 ... steps, from what `validation.duration` gives. Lengths go to the nearest step."""
    edges = (np.arange(MAX_STEPS + 1) + 0.5) * get_step_length(step)
    if isinstance(value, list):
        below = np.cumsum(value) / sum(value)
    elif isinstance(value, str):
        name, _, numbers = value.partition(":")
        mean, deviation = map(float, numbers.split(","))
        spread = math.log1p(min(deviation / mean, 1e100) ** 2) + 1e-24
        if name == "gamma":
            below = gammainc(1 / math.expm1(spread), edges / mean / math.expm1(spread))
        else:
            below = ndtr((np.log(edges / mean) + spread / 2) / math.sqrt(spread))
    else:
        below = 1.0 * (edges > value)
    reached = below >= 1 - (1e-12 if isinstance(value, list) else TAIL)
    if not reached[: MAX_STEPS + 1].any():
        raise InputError(
            f"`{option}` may last over {MAX_STEPS:,} steps of {show(step)}. Check its unit, or give a longer `step`."
        )
    chances = np.diff(below[: reached.argmax() + 1], prepend=0)
    return chances / chances.sum()


def lead_steps(options: InputOptions, step: Length) -> int:
    """How long before the first dated event an outbreak with no source is taken to start."""
    chances = in_steps(options.incubation or 0.0, step, "incubation")
    return int((np.cumsum(chances) >= EARLY_ENOUGH).argmax()) + 1
