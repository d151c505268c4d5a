"""The disease model of a problem: its durations, and the options that extend the paper's model."""

from dataclasses import dataclass, fields
from typing import Any

import numpy as np

from hermes_pl.data.evidence import EventTimeBounds, History

Duration = tuple[float, ...]
"""A probability mass function over 0, 1, 2, ... steps. Its last entry is nonzero."""


@dataclass(frozen=True)
class Disease:
    """The structure of the disease model. The defaults give the paper's model, and all times are in steps.

    `Problem.resolve_model_defaults` sets each Boolean option that is None from the evidence.

    Args:
        latent: The distribution of the time from infection to infectiousness. Empty without an incubation period.
        presymptomatic: The time from the start of infectiousness to symptom onset.
        period: The distribution of the infectious period, if the user gave one.
        period_shape: Whether an inferred infectious period may be non-geometric.
        min_period: The minimum of an inferred infectious period.
        trend: Whether the infection rate varies smoothly over time.
        superspreading: Whether infectivity varies between cases.
        changes: The change points of the infection rate, each as the first step of the new rate.
        is_open: Whether the population is open, meaning that only cases are listed.
        onsets_until: The last time at which an onset would have been recorded.
        infections_until: The last time at which an infection would have been recorded, in an open population without
            onsets.
        date_width: The last step minus the first step of an event's date, which may span several steps.
        repeats_contacts: Whether timed contacts repeat after the last one.
        conditions_on_first_case: Whether the first infection is excluded from the evidence on the background rate.
        exact_sources: Whether a given number of sources is their exact count rather than its expectation.
    """

    latent: Duration = ()
    presymptomatic: int = 0
    period: Duration = ()
    period_shape: bool | None = None
    min_period: int = 0
    trend: bool | None = None
    superspreading: bool | None = None
    changes: tuple[int, ...] = ()
    is_open: bool = False
    onsets_until: int | None = None
    infections_until: int | None = None
    date_width: int = 0
    repeats_contacts: bool = True
    conditions_on_first_case: bool = False
    exact_sources: bool = False

    def get_non_default_fields(self) -> dict[str, Any]:
        """Return the fields that differ from their defaults, as JSON-compatible values by name."""
        values = {field.name: getattr(self, field.name) for field in fields(self)}
        return {field.name: values[field.name] for field in fields(self) if values[field.name] != field.default}

    @classmethod
    def from_fields(cls, field_values: dict[str, Any]) -> Disease:
        """Build a `Disease` from the output of `get_non_default_fields`, converting JSON lists back to tuples."""
        arguments: dict[str, Any] = {
            name: tuple(value) if isinstance(value, list) else value for name, value in field_values.items()
        }
        return cls(**arguments)

    def restrict_bounds(self, bounds: EventTimeBounds, end: int) -> EventTimeBounds:
        """Return `bounds` without the times that `latent` and `period` exclude. An interval may become empty."""
        if not (self.latent or self.period):
            return bounds
        never = end + 1
        # `infectious_min` and `infectious_max` bound the start of infectiousness.
        (infection_min, recovery_min, infectious_min), (infection_max, recovery_max, infectious_max) = (
            [times.astype(np.int32) for times in (bound.infection, bound.recovery, bound.infectious_from)]
            for bound in bounds
        )
        min_latent, max_latent = _get_duration_range(self.latent or (1.0,), never)
        min_period, max_period = _get_duration_range(self.period, never)
        for _ in range(2):  # Each duration can tighten the bounds that the other one uses.
            # A source is infectious from time 0, and a node that is latent at time 0 was infected before it.
            infection_max = np.minimum(
                infection_max, np.where(infectious_max < never, (infectious_max - min_latent).clip(0), never)
            )
            infection_min = np.maximum(
                infection_min, np.maximum(infectious_min - max_latent, (infectious_min > 0) & (infection_max > 0))
            )
            infectious_max = np.where(
                (infection_max == 0) & (infectious_min == 0), 0, np.minimum(infectious_max, infection_max + max_latent)
            )
            infectious_min = np.maximum(
                infectious_min, np.minimum(infection_min + min_latent * (infection_min > 0), never)
            )
            recovery_min = np.maximum(recovery_min, np.minimum(infectious_min + min_period, never))
            recovery_max = np.minimum(recovery_max, infectious_max + max_period)
            infectious_min = np.maximum(infectious_min, recovery_min - max_period)
            infectious_max = np.minimum(
                infectious_max, np.where(recovery_max < never, recovery_max - min_period, never)
            )
        restricted = (infection_min, recovery_min, infectious_min), (infection_max, recovery_max, infectious_max)
        event_count = len(bounds.earliest)
        return EventTimeBounds(
            *(History.of(*(times.astype(np.int16) for times in bound[:event_count])) for bound in restricted)
        )


def compute_mean(duration: Duration) -> float:
    return float(np.arange(len(duration)) @ np.array(duration))


def _get_duration_range(duration: Duration, never: int) -> tuple[int, int]:
    """Return the minimum and maximum step counts with positive probability, or `(0, never)` if `duration` is empty."""
    return (int(np.flatnonzero(duration)[0]), len(duration) - 1) if duration else (0, never)
