"""The inference problem for one outbreak: contacts, evidence, fixed parameters and disease model."""

import hashlib
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from hermes_pl.data.contacts import Contacts
from hermes_pl.data.disease import Disease
from hermes_pl.data.evidence import Evidence, Tests
from hermes_pl.options import MAX_STEPS

# Below either threshold, modeling a trend or superspreading makes the estimates worse as often as better.
MIN_DATED_CASES = 20  # Cases with a known date.
MIN_DATED_STEPS = 3  # Distinct steps among those dates.

MAX_GROUP_CASE_FRACTION = 0.25  # A group with a larger fraction of all cases does not identify which ones transmitted.


def format_layer_rate_name(layer: str) -> str:
    """Return the name of a layer's infection rate parameter in a network with several layers."""
    return f"infection_rate in {layer}"


@dataclass(frozen=True, eq=False)
class Problem:
    """One outbreak to reconstruct over the times 0..end.

    Args:
        contacts: The contact network.
        evidence: The observations.
        end: The last time, in 1..MAX_STEPS.
        given: The fixed parameters by name, in the user's units. SI has `recovery_rate` 0, and the strict model has
            `background_rate` 0. If `disease.period` is set, `recovery_rate` is that of the geometric distribution
            with the same mean.
        disease: The structure of the disease model.
    """

    contacts: Contacts
    evidence: Evidence
    end: int
    given: Mapping[str, float]
    disease: Disease = field(default_factory=Disease)

    def __post_init__(self) -> None:
        bounds = self.evidence.bounds
        if not 1 <= self.end <= MAX_STEPS:
            raise ValueError(f"end must lie in 1..{MAX_STEPS}, not {self.end}")
        if len(bounds.earliest.infection) != self.contacts.nodes or bounds.are_empty().any():
            raise ValueError(f"evidence.bounds must have nonempty intervals for exactly {self.contacts.nodes} nodes")

    @property
    def recovers(self) -> bool:
        return self.given.get("recovery_rate") != 0

    @property
    def exact_source_count(self) -> int:
        """The number of sources that the posterior is conditioned on, or 0 if there is no such condition."""
        return int(self.given.get("sources", 0)) if self.disease.exact_sources else 0

    @property
    def rate_names(self) -> list[str]:
        """The name of each layer's infection rate parameter."""
        layers = self.contacts.layers
        return ["infection_rate"] if len(layers) == 1 else list(map(format_layer_rate_name, layers))

    @property
    def weight_unit(self) -> float:
        """The contact weight that infection hazards refer to. In an open population, a case's weights sum to 1."""
        return 1.0 if self.disease.is_open else self.contacts.typical_weight

    @property
    def infers_rate(self) -> bool:
        """Whether the infection rate of any layer is inferred."""
        return any(name not in self.given for name in self.rate_names)

    @cached_property
    def dates(self) -> np.ndarray:
        """The time of each case that is dated after time 0.

        A case is dated if its start of infectiousness (from its onset), or else its infection, is known to within one
        date. Its time is the midpoint of that event's bounds.
        """
        earliest, latest = self.evidence.bounds
        dates = np.zeros(self.contacts.nodes, np.int16)
        for low, high in ((earliest.infection, latest.infection), (earliest.infectious_from, latest.infectious_from)):
            is_dated = (high - low <= self.disease.date_width) & (high <= self.end)
            dates = np.where(is_dated, (low + high) // 2, dates)
        return dates[dates > 0]

    @property
    def is_well_dated(self) -> bool:
        """Whether enough cases are dated to infer a trend or superspreading."""
        return len(self.dates) >= MIN_DATED_CASES and len(np.unique(self.dates)) >= MIN_DATED_STEPS

    def can_identify_spreaders(self) -> bool:
        """Return whether the contacts distinguish between concurrent cases, which their timing alone cannot.

        In a closed population, most cases must have a pairwise contact or be in a group with few of the cases, because
        contacts that stay uninfected bound a case's infectivity. An open population lists no uninfected contacts, so
        all of its contacts must be pairwise.
        """
        contacts = self.contacts
        groups = contacts.groups
        if self.disease.is_open:
            return not len(groups.node)
        is_case = self.evidence.bounds.latest.infection <= self.end
        is_identifiable = np.diff(contacts.offsets) > 0
        cases_by_group = np.bincount(groups.group, is_case[groups.node])
        is_identifiable[groups.node[cases_by_group[groups.group] <= MAX_GROUP_CASE_FRACTION * is_case.sum()]] = True
        return bool(2 * np.count_nonzero(is_identifiable & is_case) > is_case.sum())

    def resolve_model_defaults(self, allow_extensions: bool = True) -> Problem:
        """Return this problem with `period_shape`, `trend` and `superspreading` set wherever they are None.

        Each is enabled if `allow_extensions` is true and the evidence is sufficient to infer it.
        """
        infers_trend = allow_extensions and self.infers_rate and self.is_well_dated
        infers_shape = (
            allow_extensions and "recovery_rate" not in self.given and np.count_nonzero(self.observed_times) > 1
        )
        defaults = {
            "period_shape": infers_shape,
            "trend": infers_trend,
            "superspreading": infers_trend and self.can_identify_spreaders(),
        }
        updates: dict = {name: bool(value) for name, value in defaults.items() if getattr(self.disease, name) is None}
        disease = replace(self.disease, **updates)
        if disease.is_open and disease.period_shape and (self.evidence.bounds.latest.recovery > self.end).all():
            # Infectious periods of 0 would be confounded with the rate, and identify spreaders from timing alone.
            disease = replace(disease, min_period=1)
        problem = replace(self, disease=disease)
        # These cached properties do not depend on the updated fields.
        vars(problem).update({key: value for key, value in vars(self).items() if key in ("dates", "observed_times")})
        return problem

    def until(self, end: int) -> Problem:
        """Return this problem truncated to the times 0..end, where `end` is at most `self.end`."""
        evidence = self.evidence
        tests = Tests(*(column[evidence.tests.time <= end] for column in evidence.tests))
        bounds = evidence.bounds.map(lambda bound: np.minimum(bound, end + 1))
        return replace(self, evidence=replace(evidence, bounds=bounds, tests=tests), end=end)

    @cached_property
    def observed_times(self) -> list[int]:
        """The times at which the evidence constrains or tests the state of some node, in ascending order."""
        is_not_immune = ~self.evidence.immune
        infection_min, infection_max, recovery_min, recovery_max, *infectious_start_bounds = (
            bound[is_not_immune] for bound in self.evidence.bounds.flatten()
        )
        # A lower bound of `t` comes from an observation at `t - 1`. The times -1 and `end + 1` mean no observation.
        time_arrays = [
            infection_min - 1,
            infection_max,
            recovery_max,
            (recovery_min - 1)[(recovery_min > 1) & self.recovers],
            self.evidence.tests.time,
        ]
        time_arrays.append(np.array([self.disease.infections_until or -1]).clip(max=self.end))
        if infectious_start_bounds:
            time_arrays += [
                infectious_start_bounds[0] - 1,
                infectious_start_bounds[1],
                np.array([self.disease.onsets_until or -1]).clip(max=self.end),
            ]
        observation_counts = sum(np.bincount(times + 1, minlength=self.end + 3) for times in time_arrays)
        return np.flatnonzero(observation_counts[1 : self.end + 2]).tolist()  # type: ignore[index]

    @property
    def last_observation_time(self) -> int:
        """The last observed time, or 0 if there is none. Later times are a forecast."""
        return max(self.observed_times, default=0)

    @cached_property
    def fingerprint(self) -> str:
        """A hash of the problem's contents, as 16 hexadecimal digits."""
        contacts = self.contacts
        evidence = self.evidence
        digest = hashlib.sha256()
        for array in (
            contacts.source,
            contacts.target,
            contacts.weight,
            contacts.step,
            *evidence.bounds.flatten(),
            *evidence.tests,
            *([] if evidence.source_weight is None else [evidence.source_weight]),
            contacts.layer,
            *contacts.groups,
        ):
            digest.update(np.ascontiguousarray(array).data)
        # Checkpoints store this digest, so a new parameter or field must not change it for problems that do not use it.
        extra_parameters = dict(self.given)
        base_values = [
            extra_parameters.pop(name, None)
            for name in ("infection_rate", "recovery_rate", "background_rate", "sources")
        ]
        digest.update(evidence.immune.tobytes() + np.array([self.end, *base_values], float).tobytes())
        settings = sorted((extra_parameters | self.disease.get_non_default_fields()).items())
        digest.update("".join(f"{name}={value!r}" for name, value in settings).encode())
        return digest.hexdigest()[:16]
