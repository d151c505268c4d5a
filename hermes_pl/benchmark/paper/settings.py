"""What the experiments run on. The values are in configs/paper.yaml, and imports stay light."""

import sys
from dataclasses import dataclass, fields
from typing import Annotated, Any

import yaml
from msgspec import Meta

from hermes_pl.benchmark.datasets import check_name
from hermes_pl.benchmark.paper.published import TRUE_RATES
from hermes_pl.errors import InputError
from hermes_pl.system.bundled import get_bundled_path
from hermes_pl.validation import Count, Positive, Rule, Validated, as_list

Sets = Annotated[list[str], Rule("a list of data sets", as_list)]
Lengths = Annotated[list[Count], Meta(min_length=1), Rule("a list of whole numbers from 0 up", as_list)]
Positives = Annotated[list[Positive], Meta(min_length=1), Rule("a list of whole numbers from 1 up", as_list)]
Factor = Annotated[float, Meta(gt=0, le=sys.float_info.max)]


@dataclass(frozen=True)
class Settings(Validated):
    """The settings of the paper benchmark.

    Args:
        datasets: Leave out every set but these, and the experiments that use none of them.
        seed: Seeds training and sampling.
        paper_chains: Chains of the paper's method.
        paper_steps: Its MCMC steps.
        background_rate: What it is given where no contact explains some infection.
        tuning_steps: Optimiser steps that fine-tune the pretrained proposal for it.
        nodes_per_step: A training batch has as many histories as hold about this many infected nodes.
        largest_batch: The most histories in a training batch.
        default_chains: Chains of the default method, in place of its own choice.
        default_steps: Its steps, in place of its own choice.
        two_snapshots_sets: The sets of Table 2.
        one_snapshot_sets: The sets to reconstruct from the last snapshot alone, as DITTO does.
        span_sets: The sets of Figure 2.
        spans: The times at which to cut them off.
        snapshots_sets: The sets of Figure 3.
        snapshot_counts: The numbers of evenly spaced snapshots.
        rates_sets: The sets of Figure 4, which must be simulated ones.
        training_sets: The sets of Figure 5.
        training_steps: The numbers of optimiser steps from scratch.
        stitch_sets: The sets of Table 4.
        mcmc_sets: The sets of Table 5.
        mcmc_steps: The numbers of MCMC steps.
        mcmc_seeds: How many seeds to repeat each with.
        sources_sets: The sets of Table 6.
        source_factors: What to multiply the true number of sources by.
    """

    datasets: Sets | None
    seed: Count
    paper_chains: Positive
    paper_steps: Positive
    background_rate: Annotated[float, Meta(gt=0, lt=1), Rule("above 0 and below 1")]
    tuning_steps: Count
    nodes_per_step: Positive
    largest_batch: Positive
    default_chains: Positive | None
    default_steps: Positive | None
    two_snapshots_sets: Sets
    one_snapshot_sets: Sets
    span_sets: Sets
    spans: Positives
    snapshots_sets: Sets
    snapshot_counts: Positives
    rates_sets: Sets
    training_sets: Sets
    training_steps: Lengths
    stitch_sets: Sets
    mcmc_sets: Sets
    mcmc_steps: Positives
    mcmc_seeds: Positive
    sources_sets: Sets
    source_factors: Annotated[list[Factor], Meta(min_length=1), Rule("a list of numbers above 0", as_list)]

    @classmethod
    def of(cls, **changes: Any) -> Settings:
        return cls(**bundled_settings() | changes)

    def __post_init__(self) -> None:
        super().__post_init__()
        for name in ("datasets", *EXPERIMENTS.values()):
            for dataset in getattr(self, name) or []:
                check_name(dataset)
        for name in sorted({*self.rates_sets} - TRUE_RATES.keys()):
            raise InputError(f"{name} is a real outbreak, with no true rates. Take it out of rates_sets.")

    def plan(self, only: list[str] | None = None) -> dict[str, list[str]]:
        """The data sets of each experiment that is to run."""
        for name in sorted({*(only or [])} - EXPERIMENTS.keys()):
            raise InputError(f"There is no experiment {name!r}. The experiments are {', '.join(EXPERIMENTS)}.")
        plan = {}
        for name in only or EXPERIMENTS:
            sets = getattr(self, EXPERIMENTS[name])
            if chosen := [dataset for dataset in sets if dataset in (self.datasets or sets)]:
                plan[name] = chosen
            elif only:
                raise InputError(f"{name} has no data set left to run on: {EXPERIMENTS[name]} is {sets}.")
        if not plan:
            raise InputError("No experiment has a data set left to run on. Leave out datasets, or name others.")
        return plan


EXPERIMENTS = {
    field.name.removesuffix("_sets").replace("_", "-"): field.name
    for field in fields(Settings)
    if field.name.endswith("_sets")
}
"""Each experiment's name, and the setting that lists its data sets."""


def bundled_settings() -> dict[str, Any]:
    return {"datasets": None} | yaml.safe_load(get_bundled_path("configs/paper.yaml").read_text(encoding="utf-8"))
