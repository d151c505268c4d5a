"""The model's parameters, as named blocks of one vector.

The layout of a problem gives the rows that kernels read, and the names of traces, diagnostics, summary entries and
archived arrays. The vector stores a probability p as its hazard, -log(1 - p).
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from enum import Enum, auto
from typing import NamedTuple

import numpy as np

from hermes_pl.data import Problem
from hermes_pl.model.trend import list_coefficient_names

MIN_HAZARD = 1e-12  # Hazards are clipped so that their logarithms are finite.
MAX_HAZARD = 25.0
MAX_CONTACT_HAZARD = 1e12  # For an inferred rate, as the contacts that matter may be far lighter than the unit weight.


class Transform(Enum):
    """How a value in the vector relates to the value that users give and read."""

    CONTACT_HAZARD = auto()  # Users have a probability per step and unit of weight. The vector is per typical weight.
    HAZARD = auto()  # Users have a probability per step.
    NODE_FRACTION = auto()  # Users have a count of nodes. The vector has the hazard of the fraction.
    IDENTITY = auto()


class ConjugatePrior(NamedTuple):
    """A prior with the weight of `event_count` events in `exposure`. With 1 and 1 it is flat in the probability.

    The causes of infection compete within a step, so theirs is a Gamma distribution of the hazard, and the exposure is
    time at risk. Any other is a Beta distribution of the probability, and the exposure counts failed trials.
    """

    is_gamma: bool
    event_count: float = 1.0
    exposure: float = 1.0


class NormalPrior(NamedTuple):
    """A normal distribution with mean 0, of the value or of its logarithm."""

    std: float
    is_log: bool


@dataclass(frozen=True)
class ParameterBlock:
    """Consecutive rows of the parameter vector.

    Args:
        name: The key of the block. For a scalar it is also the keyword, the summary key and the archived name.
        transform: The scale of the values.
        prior: The default prior of each value. `model.priors` adapts a conjugate one to the problem.
        initial_value: The value in the vector from which samplers and optimizers start.
        allows_zero: Whether the value can be fixed at exactly 0.
        labels: The names of a vector's elements, which give its shape. None for a scalar.
    """

    name: str
    transform: Transform
    prior: ConjugatePrior | NormalPrior
    initial_value: float
    allows_zero: bool = False
    labels: tuple[str, ...] | None = None

    @property
    def elements(self) -> tuple[Parameter, ...]:
        labels = (self.name,) if self.labels is None else self.labels
        return tuple(Parameter(label, self, index) for index, label in enumerate(labels))


@dataclass(frozen=True)
class Parameter:
    """One element of a block. The `index` of a contact hazard is its layer."""

    name: str
    block: ParameterBlock
    index: int

    @property
    def transform(self) -> Transform:
        return self.block.transform

    @property
    def has_gamma_prior(self) -> bool:
        return isinstance(self.block.prior, ConjugatePrior) and self.block.prior.is_gamma

    def get_unit(self, typical_weight: float) -> float:
        """Return the contact weight that the stored hazard is for."""
        return typical_weight if self.transform is Transform.CONTACT_HAZARD else 1.0


class ParameterLayout:
    """The rows of `blocks`, one after another."""

    def __init__(self, blocks: Sequence[ParameterBlock]) -> None:
        self.parameters = tuple(parameter for block in blocks for parameter in block.elements)

    def get_rows(self, block: ParameterBlock) -> np.ndarray:
        """Return the rows of the block of this name, or none if the layout lacks it."""
        return np.flatnonzero([parameter.block.name == block.name for parameter in self.parameters])

    def get_offset(self, block: ParameterBlock) -> int:
        """Return the first of those rows, or -1."""
        return int(next(iter(self.get_rows(block)), -1))


BACKGROUND_PRIOR = ConjugatePrior(is_gamma=True, event_count=0.5, exposure=200.0)
SHAPE_PRIOR = NormalPrior(std=0.6, is_log=True)
DISPERSION_PRIOR = NormalPrior(std=1.5, is_log=True)

INFECTION_RATE_BLOCK = ParameterBlock("infection_rate", Transform.CONTACT_HAZARD, ConjugatePrior(is_gamma=True), 0.1)
RECOVERY_RATE_BLOCK = ParameterBlock("recovery_rate", Transform.HAZARD, ConjugatePrior(is_gamma=False), 0.1, True)
BACKGROUND_RATE_BLOCK = ParameterBlock("background_rate", Transform.HAZARD, BACKGROUND_PRIOR, 0.001, True)
SOURCES_BLOCK = ParameterBlock("sources", Transform.NODE_FRACTION, ConjugatePrior(is_gamma=False), 0.01)
LAYER_RATES_BLOCK = replace(INFECTION_RATE_BLOCK, name="layer_rates")
PERIOD_SHAPE_BLOCK = ParameterBlock("period_shape", Transform.IDENTITY, SHAPE_PRIOR, 1.0)
DISPERSION_BLOCK = ParameterBlock("dispersion", Transform.IDENTITY, DISPERSION_PRIOR, 2.0)
TREND_BLOCK = ParameterBlock("trend", Transform.IDENTITY, NormalPrior(std=1.0, is_log=False), 0.0)

BASE_BLOCKS = (INFECTION_RATE_BLOCK, RECOVERY_RATE_BLOCK, BACKGROUND_RATE_BLOCK, SOURCES_BLOCK)
"""Every layout begins with these, so their rows are constants."""

_BASE_LAYOUT = ParameterLayout(BASE_BLOCKS)
BASE_PARAMETERS = _BASE_LAYOUT.parameters
BASE_PARAMETER_NAMES = tuple(parameter.name for parameter in BASE_PARAMETERS)
BASE_PARAMETER_COUNT = len(BASE_PARAMETERS)

INFECTION_RATE = _BASE_LAYOUT.get_offset(INFECTION_RATE_BLOCK)
RECOVERY_RATE = _BASE_LAYOUT.get_offset(RECOVERY_RATE_BLOCK)
BACKGROUND_RATE = _BASE_LAYOUT.get_offset(BACKGROUND_RATE_BLOCK)
SOURCE_FRACTION = _BASE_LAYOUT.get_offset(SOURCES_BLOCK)


def build_layout(problem: Problem) -> ParameterLayout:
    """Return the problem's layout. With several layers, `infection_rate` only reports the rate of a random contact."""
    blocks = list(BASE_BLOCKS)
    if len(problem.rate_names) > 1:
        blocks.append(replace(LAYER_RATES_BLOCK, labels=tuple(problem.rate_names)))
    if problem.disease.period_shape:
        blocks.append(PERIOD_SHAPE_BLOCK)
    if problem.disease.superspreading:
        blocks.append(DISPERSION_BLOCK)
    blocks.append(replace(TREND_BLOCK, labels=tuple(list_coefficient_names(problem))))
    return ParameterLayout(blocks)


def list_parameters(problem: Problem) -> tuple[Parameter, ...]:
    return build_layout(problem).parameters


def encode_parameters(
    values: Mapping[str, float],
    typical_weight: float,
    population_size: int,
    default: float = np.nan,
    parameter_specs: Sequence[Parameter] = BASE_PARAMETERS,
) -> np.ndarray:
    """Return the parameter vector for users' `values`.

    Args:
        values: By the name of the parameter.
        typical_weight: The contact weight that the stored rates are for.
        population_size: The number of nodes that are not immune.
        default: The entry of a parameter that is not in `values`.
        parameter_specs: The rows of the vector.
    """
    vector = np.full(len(parameter_specs), default, float)
    for row, parameter in enumerate(parameter_specs):
        if parameter.name not in values:
            continue
        value = values[parameter.name]
        if parameter.transform is Transform.IDENTITY:
            vector[row] = value
            continue
        probability = (
            min(value / max(population_size, 1), 1) if parameter.transform is Transform.NODE_FRACTION else value
        )
        unit = parameter.get_unit(typical_weight)
        hazard = np.inf if probability == 1 else -np.log1p(-probability) * unit
        max_hazard = MAX_HAZARD * max(unit, 1)  # Light contacts must keep a given rate among heavy ones.
        vector[row] = 0 if probability == 0 and parameter.block.allows_zero else np.clip(hazard, MIN_HAZARD, max_hazard)
    return vector


def decode_parameter(values: np.ndarray, parameter: Parameter, typical_weight: float) -> np.ndarray:
    """Return users' values for stored `values` of `parameter`, except that a node fraction stays a fraction."""
    values = np.asarray(values, float)
    return (
        values if parameter.transform is Transform.IDENTITY else -np.expm1(-values / parameter.get_unit(typical_weight))
    )
