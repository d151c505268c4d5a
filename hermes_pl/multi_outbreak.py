"""Inference for several outbreaks on one graph: their shared rate prior, and their assignment to processes."""

import re
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
from tqdm import tqdm

from hermes_pl.backends.compiler.lanes import SIMD_WIDTH
from hermes_pl.io import Outbreaks, Reading
from hermes_pl.mcmc.ranks import Ranks
from hermes_pl.mcmc.shared_rates import HierarchicalRatePrior, Pilot
from hermes_pl.model.parameters import BASE_PARAMETER_NAMES
from hermes_pl.options import SamplingOptions
from hermes_pl.pipeline import SharedPriors, resolve_model, run_inference, sample_posterior
from hermes_pl.reconstruction import Reconstruction

MAX_PILOT_COUNT = 128  # Outbreaks whose pilot runs are used to fit the shared rate prior.
PILOTS_PER_ROUND = 16  # Pilot runs between checks of `PILOT_COST_BUDGET`.
PILOT_COST_BUDGET = (
    2e10  # In iterations times `RunPlan.iteration_work`; about one minute. No round starts once it is exceeded.
)


class MultiOutbreakRunner:
    """Runs inference on several outbreaks, with one in memory at a time.

    In a distributed run, the outbreaks are partitioned among the ranks. If there are fewer outbreaks than ranks, each
    outbreak's chains are partitioned instead. This rank runs the outbreaks `local_outbreak_indices`.
    """

    def __init__(self, outbreaks: Outbreaks, options: SamplingOptions) -> None:
        self.outbreaks = outbreaks
        self.ranks = Ranks(options.distributed)
        self.partitions_outbreaks = 1 < self.ranks.size <= len(outbreaks)
        self.options = replace(options, distributed=False) if self.partitions_outbreaks else options
        self.local_outbreak_indices = range(len(outbreaks))[
            self._rank_slice if self.partitions_outbreaks else slice(None)
        ]

    @property
    def leads(self) -> bool:
        """Whether this process reports and saves the results of the outbreaks that it runs."""
        return self.partitions_outbreaks or self.ranks.rank == 0

    def get_options(self, outbreak_index: int) -> SamplingOptions:
        """Return an outbreak's sampling options, which give a labeled outbreak its own subdirectory of `log_dir`."""
        label = self.outbreaks.labels[outbreak_index]
        if self.options.log_dir is None or label is None:
            return self.options
        return replace(self.options, log_dir=str(Path(self.options.log_dir, format_directory_name(label))))

    def get_shared_priors(self, outbreak_index: int) -> SharedPriors:
        """Return an outbreak's rate priors, as learned from the other outbreaks."""
        return self.shared_rates.get_outbreak_components(outbreak_index)

    def solve(self, outbreak_index: int, reading: Reading | None = None) -> Reconstruction:
        """Run inference on one outbreak. `reading` is its parsed input, if the caller has it already."""
        return run_inference(
            reading or self.outbreaks[outbreak_index],
            self.get_options(outbreak_index),
            self.get_shared_priors(outbreak_index),
        )

    @cached_property
    def shared_rates(self) -> HierarchicalRatePrior:
        """The rate prior fitted to pilot runs on a random subset of the outbreaks.

        The first access is a collective operation: every rank must make it, because the ranks divide the pilot runs.
        """
        options = self.options
        pilots = dict[int, Pilot]()
        total_cost = 0
        if not options.shared_rates or options.method == "paper" or len(self.outbreaks) < 2:
            return HierarchicalRatePrior({}, {})
        outbreak_indices = np.random.default_rng(0).permutation(len(self.outbreaks))[:MAX_PILOT_COUNT].tolist()
        # With `disable=None`, tqdm shows the progress bar only on a terminal.
        disable_progress = None if options.progress and self.ranks.rank == 0 else True
        pilot_options = replace(options, chains=SIMD_WIDTH, steps=None, draws=None, distributed=False, progress=False)
        round_starts = range(0, len(outbreak_indices), PILOTS_PER_ROUND)
        for start in tqdm(round_starts, "Learning the rates", leave=False, disable=disable_progress):
            local_indices = outbreak_indices[start : start + PILOTS_PER_ROUND][self._rank_slice]
            local_results = [self._run_pilot(outbreak_index, pilot_options) for outbreak_index in local_indices]
            for rank_results in self.ranks.all_gather(local_results):
                for outbreak_index, pilot, cost in rank_results:
                    pilots[outbreak_index] = pilot
                    total_cost += cost
            if total_cost > PILOT_COST_BUDGET:
                break
        return HierarchicalRatePrior.fit(pilots)

    @property
    def _rank_slice(self) -> slice:
        """The items of a sequence that round-robin assignment gives to this rank."""
        return slice(self.ranks.rank, None, self.ranks.size)

    def _run_pilot(self, outbreak_index: int, options: SamplingOptions) -> tuple[int, Pilot, int]:
        """Sample one outbreak briefly under the default priors, and return its index, its draws and the run's cost."""
        reading = self.outbreaks[outbreak_index]
        if reading.problem.given.keys() >= {*BASE_PARAMETER_NAMES, *reading.problem.rate_names}:
            return outbreak_index, Pilot({}, {}), 0
        reading = resolve_model(reading, options)
        # With a common seed, all pilot runs would have the same outlying draws, which the fit would treat as evidence.
        seeded_options = replace(options, seed=options.seed + outbreak_index)
        posterior, _, _, plan = sample_posterior(reading, seeded_options, {}, pilot=True)
        if posterior.cut_short:  # The sampler caught Ctrl-C, but there is no result to save yet.
            raise KeyboardInterrupt
        cost = posterior.iterations * plan.iteration_work
        return outbreak_index, Pilot.from_posterior(posterior, reading.problem), cost


def format_directory_name(label: Any) -> str:
    """Return `str(label)` as one safe path component, percent-encoded so that different strings stay different."""
    return re.sub(
        r"^[. ]|[. ]$|[^\w .+=@,()-]", lambda match: "".join(f"%{byte:02X}" for byte in match[0].encode()), str(label)
    )
