"""The inference loop. It runs in stages until R-hat shows convergence or the plan ends."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from tqdm import tqdm

from hermes_pl.backends.compiler.rng import generate_keys
from hermes_pl.mcmc.chains.target import Target
from hermes_pl.mcmc.chains.trace import TraceBuffer
from hermes_pl.mcmc.devices import get_chain_device
from hermes_pl.mcmc.diagnostics import compute_r_hats, estimate_length_factor
from hermes_pl.mcmc.feasibility import replace_infeasible_chains, validate_feasibility
from hermes_pl.mcmc.initialization import initialize_chains
from hermes_pl.mcmc.plan import RunPlan
from hermes_pl.mcmc.posterior import Draws, Posterior, Traces
from hermes_pl.mcmc.ranks import Ranks
from hermes_pl.mcmc.updates.defaults import add_user_moves, build_default_updates, build_paper_updates
from hermes_pl.mcmc.updates.moving_average import MovingAverage, count_histories
from hermes_pl.mcmc.updates.schedule import Schedule
from hermes_pl.model.parameters import SOURCE_FRACTION
from hermes_pl.model.statistics import TRACED_STATISTICS
from hermes_pl.options import SamplingOptions
from hermes_pl.proposal.estimator import LogisticEstimates


@dataclass
class _Stage:
    start: int  # Its first iteration.
    length: int
    trace: TraceBuffer
    marginal_sums: Any = 0  # Over all ranks, as far as they have been collected.
    snapshots: list[Callable[[], Draws]] = field(default_factory=list)


class Sampler:
    """Initializes the chains of this process, and runs them once.

    Args:
        target: The posterior.
        coefficients: The network's output, or None for the untrained proposal.
        options: The user's options.
        plan: The number of chains and the stages.
        device: "cpu" or "cuda:N".
        estimates: The network's estimates of the rates and the event times, for an outbreak of many generations.
    """

    def __init__(
        self,
        target: Target,
        coefficients: np.ndarray | None,
        options: SamplingOptions,
        plan: RunPlan,
        device: str = "cpu",
        estimates: LogisticEstimates | None = None,
    ) -> None:
        self.target = target
        self.options = options
        self.plan = plan
        self.config = config = plan.config
        self.ranks = Ranks(options.distributed)
        self.chain_slice = self.ranks.get_chain_slice(plan.chain_count)
        device = get_chain_device(device, options)
        is_short = plan.stage_lengths[0] <= config.early_warmup_iterations
        self.moving_average = None
        if options.method == "paper":
            self.moving_average = MovingAverage(
                options.moving_average, self.ranks.all_reduce_sum if self.ranks.size > 1 else None
            )
            iteration_count = sum(plan.stage_lengths)
            updates = build_paper_updates(coefficients, self.moving_average, 0 if device == "cpu" else iteration_count)
        else:
            is_exact = plan.source_condition is not None
            updates = build_default_updates(target, coefficients, config, plan.is_small_outbreak, is_short, is_exact)
        updates = add_user_moves(updates, options.moves or [], target.assumptions)
        self.early_updates = [
            early for update in updates if not is_short for early in update.list_early_updates(target, config)
        ]
        self.chains = initialize_chains(
            target,
            coefficients,
            generate_keys(plan.chain_count, options.seed)[self.chain_slice],
            device,
            has_sweeps=self.moving_average is None,
            init_strategy=plan.init_strategy,
            estimates=estimates,
            keep_initial_background=bool(self.early_updates),
            config=config,
        )
        self.schedule = Schedule(self.chains, updates, plan.source_condition.bounds if plan.source_condition else None)
        for update in self.early_updates:
            update.init(self.chains)
        censored_nodes = np.flatnonzero(target.data.bounds.widths().infection)
        monitored_count = min(config.monitored_node_count, len(censored_nodes))
        self.monitored_nodes = np.random.default_rng(0).choice(censored_nodes, monitored_count, replace=False)

    def run(self) -> Posterior:
        """Return the posterior. After Ctrl-C it holds what has been sampled, and is marked as `cut_short`."""
        lengths = self.plan.stage_lengths
        stages: list[_Stage] = []
        posterior = None
        is_hidden = (
            None if self.options.progress and self.ranks.rank == 0 else True
        )  # None shows it on a terminal only.
        try:
            with tqdm(total=sum(lengths[:2]), desc="Sampling", leave=False, disable=is_hidden) as bar:
                for index, length in enumerate(lengths):
                    bar.total = max(bar.total or 0, self.chains.iteration + length)
                    stages.append(self._begin_stage(length))
                    if index == 0 and len(lengths) > 1:
                        self._warm_up(stages[-1], bar)
                        continue
                    length_factor = np.inf
                    for posterior in self._sample_stage(stages[-1], stages[-2] if index > 1 else None, bar):
                        if (
                            len(lengths) <= 2
                            or (length_factor := min(length_factor, self._get_length_factor(posterior))) <= 1
                        ):
                            return self._finalize_posterior(posterior)
                    if not self.plan.should_continue(self.chains.iteration, length_factor):
                        break
                    bar.total = self.plan.estimate_iterations(self.chains.iteration, length_factor)
                    self._adapt_source_odds(stages[-1], length, is_warm_up=False)
                    self._adapt_updates()
        except KeyboardInterrupt:
            stages = [stage for stage in stages if stage.start < self.chains.iteration]
            if not stages or self.ranks.size > 1:
                raise
            if posterior is None or self.chains.iteration - stages[-1].start > posterior.iterations - posterior.warm_up:
                posterior = self._collect_posterior(stages[-1:])
            if not len(posterior.draws.parameters):
                raise
            return self._finalize_posterior(replace(posterior, cut_short=True))
        assert posterior is not None
        return self._finalize_posterior(posterior)

    def _begin_stage(self, length: int) -> _Stage:
        traced_count = max(min(self.chain_slice.stop, self.config.max_traced_chains) - self.chain_slice.start, 0)
        interval = math.ceil(length / self.config.max_trace_length)
        iterations = range(self.chains.iteration, self.chains.iteration + length, interval)
        parameter_count = len(self.target.parameter_specs)
        trace = TraceBuffer(self.chains.backend, traced_count, parameter_count, self.monitored_nodes, iterations)
        return _Stage(self.chains.iteration, length, trace)

    def _warm_up(self, stage: _Stage, bar: tqdm) -> None:
        for iteration in range(self.config.early_warmup_iterations if self.early_updates else 0):
            self._advance(stage, iteration + 1, bar, is_retained=False)
            self.schedule.apply_updates(self.early_updates, "opening")
        round_count = self.config.source_adaptation_rounds if self.plan.source_condition else 1
        for round_index in range(round_count):
            start = self.chains.iteration
            self._advance(stage, stage.length * (round_index + 1) // round_count, bar, is_retained=False)
            self._adapt_source_odds(stage, self.chains.iteration - start, is_warm_up=True)
        replace_infeasible_chains(self.chains)
        self._adapt_updates()

    def _sample_stage(self, stage: _Stage, previous: _Stage | None, bar: tqdm) -> Iterator[Posterior]:
        """Run `stage`, and yield the candidate results: with `previous` halfway and at the end, and then without it."""
        for stop in (stage.length // 2, stage.length) if previous else (stage.length,):
            self._advance(stage, stop, bar, is_retained=True)
            if previous:
                yield self._collect_posterior([previous, stage])
        if previous:  # Free its memory.
            previous.marginal_sums = 0
            previous.snapshots = []
        yield self._collect_posterior([stage])

    def _advance(self, stage: _Stage, stop: int, bar: tqdm, is_retained: bool) -> None:
        """Run `stage` until `stop` of its iterations are done. If `is_retained`, accumulate marginals and draws."""
        chains = self.chains
        has_sweeps = self.moving_average is None
        iterations_per_call = self.plan.count_iterations_per_call(chains.count) if has_sweeps else 1
        spacing = 1 if self.options.draws or self.plan.source_condition else self.config.min_draw_spacing
        round_count = min(self.plan.draw_rounds, max(stage.length // spacing, 1)) if is_retained else 1
        round_ends = stage.start + np.unique(
            (stage.length * np.arange(1, round_count + 1) // round_count).clip(max=stop)
        )
        for round_end in round_ends[round_ends > chains.iteration].tolist():
            while chains.iteration < round_end:
                iteration_count = min(iterations_per_call, round_end - chains.iteration)
                self.schedule.advance(iteration_count, stage.trace, accumulates=is_retained and has_sweeps)
                bar.update(iteration_count)
            if is_retained:
                stage.snapshots.append(self._take_snapshot())

    def _take_snapshot(self) -> Callable[[], Draws]:
        if not self.plan.source_condition:
            return self.chains.take_snapshot()
        draws = self.plan.source_condition.filter_draws(self.chains.draws)
        return lambda: draws

    def _adapt_updates(self) -> None:
        self.schedule.apply_deferred_updates()
        self.schedule.adapt(lambda values: np.concatenate(self.ranks.all_gather(values)).mean(axis=0))

    def _adapt_source_odds(self, stage: _Stage, iteration_count: int, is_warm_up: bool) -> None:
        """Adapt to the source counts in the second half of the last `iteration_count` iterations."""
        if not (self.plan.source_condition and iteration_count):
            return
        _, records = stage.trace.read_records(self.chains.iteration)
        counts = records[:, -math.ceil(iteration_count / stage.trace.iterations.step / 2) :, SOURCE_FRACTION]
        self.plan.source_condition.adapt_source_odds(
            self.chains, np.concatenate(self.ranks.all_gather(counts)), is_warm_up
        )

    def _get_length_factor(self, posterior: Posterior) -> float:
        """Return how many times as long the run must be to converge: infinity while it has retained no draw."""
        if not len(posterior.draws.parameters):
            return np.inf
        return estimate_length_factor(compute_r_hats(posterior.traces), self.config)

    def _finalize_posterior(self, posterior: Posterior) -> Posterior:
        if condition := self.plan.source_condition:
            posterior = condition.finalize_posterior(posterior, self.target.parameters[SOURCE_FRACTION])
        if not posterior.cut_short:
            validate_feasibility(self.target, posterior.sums)
        return posterior

    def _collect_posterior(self, stages: Sequence[_Stage]) -> Posterior:
        """Return the posterior of consecutive `stages` over all ranks. The last is the current one."""
        chains = self.chains
        if self.moving_average:
            stages[-1].marginal_sums = self.moving_average.get_sums(chains)
        else:
            stages[-1].marginal_sums = stages[-1].marginal_sums + self.ranks.all_reduce_sum(chains.take_marginal_sums())
        sums = np.sum([stage.marginal_sums for stage in stages], axis=0) if len(stages) > 1 else stages[0].marginal_sums
        if not sums[-1]:  # It was interrupted before any history was counted.
            sums = count_histories(chains)
        snapshots = [snapshot for stage in stages for snapshot in stage.snapshots] or [self._take_snapshot()]
        indices = (
            np.linspace(len(snapshots) - 1, 0, min(len(snapshots), self.plan.draw_rounds)).round().astype(int)[::-1]
        )
        rounds = zip(*self.ranks.all_gather([snapshots[index]() for index in indices]), strict=True)
        return Posterior(
            sums=sums,
            draws=Draws.concatenate([draws for draws_by_rank in rounds for draws in draws_by_rank]),
            traces=self._gather_traces(stages),
            fixed=self.target.conditioning_parameters,
            moves=self._gather_diagnostics(),
            chains=self.plan.chain_count,
            iterations=chains.iteration,
            warm_up=stages[0].start,
            cut_short=False,
        )

    def _gather_traces(self, stages: Sequence[_Stage]) -> Traces:
        """Return the traces of all ranks, with earlier stages thinned to the interval of the last."""
        iterations = []
        records = []
        for stage in stages:
            stage_iterations, stage_records = stage.trace.read_records(self.chains.iteration)
            stride = round(stages[-1].trace.iterations.step / stage.trace.iterations.step)
            iterations.append(stage_iterations[::stride])
            records.append(stage_records[:, ::stride])
        values = np.concatenate(self.ranks.all_gather(np.concatenate(records, axis=1)))
        names = [*(parameter.name for parameter in self.target.parameter_specs), *TRACED_STATISTICS]
        quantities = {name: values[..., row] for row, name in enumerate(names)}
        traces = Traces(np.concatenate(iterations), quantities, values[..., len(names) :])
        return self.plan.source_condition.filter_traces(traces) if self.plan.source_condition else traces

    def _gather_diagnostics(self) -> dict[tuple[str, str], np.ndarray]:
        """Return, by update and diagnostic, rows of an iteration and the mean over the chains of all ranks."""
        diagnostics = {}
        for key, records in sorted(self.schedule.diagnostics.items()):
            iterations, values = zip(*records, strict=True)
            means = np.concatenate(self.ranks.all_gather(np.array(values)), axis=1).mean(axis=1)
            diagnostics[key] = np.column_stack([iterations, means])
        return diagnostics
