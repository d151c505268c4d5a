"""The storage format: the archive's arrays and the summary's required keys.

Stored names are literals, independent of identifiers in the code. Changing an entry requires a new `FORMAT_VERSION`
and a migration in `migrations.py`.
"""

from collections.abc import Mapping
from pathlib import Path
from typing import Any, TypedDict

import msgspec
import numpy as np

from hermes_pl.errors import InputError

FORMAT_VERSION = 5

ARRAYS = {
    # UTF-8 JSON: `labels`, their pandas `label_type`, the `clock`, the `given` parameters by name, the names of the
    # `layers`, and the `disease` where it is not the paper's.
    "header": ("uint8", "byte"),
    # Arcs sorted by source and target. A step of -1 is every step.
    "contacts/source": ("int32", "arc"),
    "contacts/target": ("int32", "arc"),
    "contacts/weight": ("float64", "arc"),
    "contacts/step": ("int16", "arc"),
    "contacts/directed": ("bool", ""),
    "contacts/layer": ("uint8", "?"),  # of each arc, or empty if there is one layer
    # The members of the groups that are not among the arcs, and each group's layer.
    "groups/group": ("int32", "member"),
    "groups/node": ("int32", "member"),
    "groups/layer": ("uint8", "group"),
    # Times are steps from 0, with end + 1 for never. A star in these is an event: `infection`, `recovery`, and with an
    # incubation period `infectious_from`.
    "earliest/*": ("int16", "node"),
    "latest/*": ("int16", "node"),
    "immune": ("bool", "node"),
    "source_weight": ("float64", "?"),  # by node, or empty if none was given
    "tests/node": ("int32", "test"),
    "tests/time": ("int16", "test"),
    "tests/log_ratio": ("float64", "test"),
    # The core is the nodes whose earliest infection is by the end, in order, and then one that is never infected.
    # Its windows are without the times that the disease's durations rule out.
    "draws/*": ("int16", "draw core"),
    "history/*": ("int16", "core"),
    # Node after node of the core, a sum for each time of its window, in proportion to that time's probability.
    "time_sums/*": ("float64", "?"),
    # The same layout for infection and recovery: the logarithm of each time's weight, from `source_weight` and the
    # correction. It is empty if every weight is 1.
    "log_time_weights": ("float32", "?"),
    # In proportion to the probability of infection by no contact; the last entry is what a certainty would have.
    "background_sums": ("float64", "core"),
    # Infectors are numbers in the core, or -1 for the background, -2 for a source and -3 for other contacts.
    "transmissions/infector": ("int32", "cause"),
    "transmissions/infectee": ("int32", "cause"),
    "transmissions/probability": ("float64", "cause"),
    "transmissions/in_history": ("bool", "cause"),
    "transmissions/layer": ("int8", "cause"),  # -1 unless the cause is a contact
    "onward_infections": ("float64", "core"),
    # A star in these is a parameter. Values are hazards, those of contacts at the weight `weight_unit`. After the
    # paper's four come `further_0` and on: the layers' rates if there are several, the period's shape, the dispersion
    # and the trend's coefficients, each if the model has it.
    "weight_unit": ("float64", ""),
    "drawn_hazards/*": ("float64", "draw"),
    "drawn_infectivity": ("float32", "draw ?"),  # by node of the core, or empty unless cases differ
    "fixed_hazards/*": ("float64", ""),  # NaN if it was sampled
    # A parameter's hazard, the count of `sources`, or a statistic of the history.
    "traces/*": ("float32", "chain record"),
    "traced_iterations": ("int64", "record"),
    "watched_infections": ("int16", "chain record watched"),
    # The star is a move and a diagnostic. Rows hold an iteration and the chains' mean.
    "moves/*": ("float64", "? pair"),
    "run/chains": ("int64", ""),
    "run/iterations": ("int64", ""),
    "run/warm_up": ("int64", ""),
    "run/cut_short": ("bool", ""),
}
"""Each array's dtype and axis names. Axes with the same name must have the same length, except for "?"."""


def validate_arrays(arrays: Mapping[str, Any]) -> dict[str, np.ndarray]:
    """Return `arrays` cast to the schema's dtypes.

    Raises:
        ValueError: If an array is unknown or missing, or has the wrong shape.
    """
    converted = {}
    axis_lengths = {"pair": 2}
    missing_keys = ARRAYS.keys() - {"moves/*"}
    for name, value in arrays.items():
        schema_key = name if name in ARRAYS else name.partition("/")[0] + "/*"
        if schema_key not in ARRAYS:
            raise ValueError(f"{name} is not in the schema")
        dtype, axes = ARRAYS[schema_key]
        converted[name] = np.asarray(value, dtype)
        for axis, length in zip(axes.split(), converted[name].shape, strict=True):
            if axis != "?" and axis_lengths.setdefault(axis, length) != length:
                raise ValueError(f"{name} has length {length} on axis {axis!r}; expected {axis_lengths[axis]}")
        missing_keys.discard(schema_key)
    if missing_keys:
        raise ValueError(f"{min(missing_keys)} is missing")
    return converted


class _Interval(TypedDict):
    mean: float
    low: float
    high: float


class _Input(TypedDict):
    notes: list[str]


class _Check(TypedDict):
    count: str
    time: str
    observed: float
    low: float
    high: float
    fits: bool


class _Diagnostics(TypedDict):
    verdict: str
    chains_agree: bool
    model_fits: bool | None
    cut_short: bool
    warnings: dict[str, str]
    r_hat: dict[str, float]
    effective_sample_size: dict[str, float]
    acceptance: dict[str, float | None]
    fit: list[_Check]


class _Settings(TypedDict):
    method: str
    model: str
    device: str
    chains: int
    steps: int
    warm_up: int
    seed: int


class _Summary(TypedDict):
    """The summary keys that every format version has. Additional keys are allowed."""

    infection_rate: _Interval | None
    recovery_rate: _Interval | None
    background_rate: _Interval
    sources: _Interval
    input: _Input
    diagnostics: _Diagnostics
    settings: _Settings
    seconds: float


def validate_summary(summary: dict[str, Any], path: Path, hint: str) -> None:
    """Validate `summary`. On failure, raise an `InputError` that names `path` and ends with `hint`."""
    try:
        msgspec.convert(summary, _Summary)
    except msgspec.ValidationError as error:
        raise InputError(f"{path} is damaged ({error}). {hint}") from None
