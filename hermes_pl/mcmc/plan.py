"""The plan of one run: what a `SamplerConfig` and the user's options come to for a given problem."""

import math
from dataclasses import dataclass, replace

import numpy as np

from hermes_pl.backends.compiler.lanes import SIMD_WIDTH
from hermes_pl.data.model_data import ModelData
from hermes_pl.errors import InputError
from hermes_pl.mcmc.config import DEFAULT_CONFIG, InitStrategy, SamplerConfig
from hermes_pl.mcmc.cost import estimate_iteration_work, require_chain_memory
from hermes_pl.mcmc.exact_sources import SourceCountCondition
from hermes_pl.model.state import is_heterogeneous
from hermes_pl.options import SamplingOptions
from hermes_pl.proposal.distance_features import MIN_GENERATION_STEPS

WORK_PER_CALL = 5e7  # Of one call of the back end. Ctrl-C takes effect between calls.


@dataclass(frozen=True)
class RunPlan:
    """A run is a list of stages. The last one or two give the result, and all earlier ones are warm-up."""

    config: SamplerConfig
    chain_count: int
    stage_lengths: list[int]  # The run may stop before the last.
    iteration_work: int
    draw_rounds: int  # The number of draws that each chain retains in a stage.
    init_strategy: InitStrategy
    is_small_outbreak: bool
    iteration_budget: int  # For a run that is far from converging.
    source_condition: SourceCountCondition | None

    @classmethod
    def from_data(
        cls,
        data: ModelData,
        options: SamplingOptions,
        rank_count: int = 1,
        is_one_of_many: bool = False,
        source_count: int = 0,
        config: SamplerConfig = DEFAULT_CONFIG,
    ) -> RunPlan:
        """Return the plan.

        Args:
            data: The problem.
            options: The method, and any requested number of chains, iterations and draws.
            rank_count: The number of processes that share the chains.
            is_one_of_many: Whether the outbreak shares its rates' priors with others.
            source_count: The exact number of sources, or 0 if there is no such condition.
            config: The policy.
        """
        is_paper = options.method == "paper"
        work = estimate_iteration_work(data)
        condition = SourceCountCondition(source_count) if source_count else None
        is_small = (
            work < config.small_exact_sources_work
            if condition
            else is_one_of_many and work < config.small_outbreak_work
        )
        default_chain_count = config.paper_chain_count if is_paper else SIMD_WIDTH if is_small else config.chain_count
        chain_count = options.chains or max(default_chain_count, SIMD_WIDTH * rank_count)
        if chain_count <= SIMD_WIDTH * (rank_count - 1):
            raise InputError(
                f"{rank_count} processes need at least {SIMD_WIDTH * rank_count} chains, not {chain_count}."
            )

        max_draw_rounds = config.small_outbreak_draw_rounds if is_small else config.max_draw_rounds
        draw_rounds = min(max(config.max_draw_cells // (chain_count * data.size), 1), max_draw_rounds)
        draw_rounds = max(draw_rounds, math.ceil((options.draws or 0) / chain_count))
        require_chain_memory(data, chain_count // rank_count, draw_rounds)
        if condition:  # The draws that it discards take no memory.
            draw_rounds *= condition.get_draw_factor(is_minimum_required=options.draws is not None)

        if iterations := options.steps or (config.paper_iterations if is_paper else None):
            stage_lengths = [iterations // 2, iterations - iterations // 2] if iterations > 1 else [iterations]
            affordable_iterations = 0
        else:
            stage_lengths = _build_stage_lengths(work, is_small, draw_rounds if options.draws else 0, config)
            budget = config.heterogeneous_work_budget if is_heterogeneous(data) else config.work_budget
            affordable_iterations = int(min(sum(stage_lengths), budget / work))
        init_strategy = _select_init_strategy(data, options, is_small, affordable_iterations, config)
        iteration_budget = max(affordable_iterations, config.min_iteration_budget)
        return cls(
            config, chain_count, stage_lengths, work, draw_rounds, init_strategy, is_small, iteration_budget, condition
        )

    def should_continue(self, iterations: int, length_factor: float) -> bool:
        """Return whether to run another stage, if convergence needs `length_factor` times the `iterations` so far."""
        return 2 * iterations <= self.iteration_budget or length_factor * iterations <= sum(self.stage_lengths)

    def estimate_iterations(self, iterations: int, length_factor: float) -> int:
        """Return the run's likely length, for the arguments of `should_continue`."""
        max_iterations = sum(self.stage_lengths)
        limit = max_iterations if length_factor * iterations <= max_iterations else self.iteration_budget
        return math.ceil(min(length_factor * iterations, limit))

    def to_pilot(self) -> RunPlan:
        """Return the plan of a short warm-up and one more stage, whether the chains converge or not."""
        stage_lengths = [min(self.stage_lengths[0], self.config.pilot_stage_length)] * 2
        max_draw_rounds = self.draw_rounds if self.source_condition else self.config.small_outbreak_draw_rounds
        init_strategy = "network" if self.init_strategy == "mixed" else self.init_strategy
        draw_rounds = min(self.draw_rounds, max_draw_rounds)
        return replace(self, stage_lengths=stage_lengths, draw_rounds=draw_rounds, init_strategy=init_strategy)

    def count_iterations_per_call(self, local_chain_count: int) -> int:
        return max(1, int(WORK_PER_CALL / self.iteration_work / math.ceil(local_chain_count / self.config.chain_count)))


def _build_stage_lengths(work: int, is_small: bool, min_length: int, config: SamplerConfig) -> list[int]:
    """Return stages that double the run's length, up to the most iterations of this `work` that `config` allows."""
    first_length = 2 ** round(math.log2(config.first_stage_work / work))
    first_length = min(max(first_length, config.min_first_stage_length), config.max_first_stage_length)
    lengths = [max(config.small_outbreak_stage_length if is_small else first_length, min_length)] * 2
    max_iterations = np.clip(config.max_work / work, config.min_iteration_budget, config.max_iterations)
    while 2 * sum(lengths) <= max_iterations:
        lengths.append(sum(lengths))
    return lengths


def _select_init_strategy(
    data: ModelData, options: SamplingOptions, is_small: bool, affordable_iterations: int, config: SamplerConfig
) -> InitStrategy:
    if config.init_strategy != "auto":
        return config.init_strategy
    max_width = int(data.bounds.widths().infection.max())
    # On a large graph with narrow bounds, sweeps place the nodes sooner than the pretrained network can.
    is_shallow = data.size > config.max_network_trial_nodes and max_width < MIN_GENERATION_STEPS
    if is_small or (is_shallow and options.method != "paper" and options.checkpoint is None):
        return "uniform"
    margin = config.heterogeneous_mixed_init_margin if is_heterogeneous(data) else config.mixed_init_margin
    return "mixed" if affordable_iterations >= max(margin * max_width**2, 1) else "network"
