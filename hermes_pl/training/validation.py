"""The scores of a validation or test epoch: those of the proposal's draws, and those of the reconstruction."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from torchmetrics import MeanMetric

from hermes_pl.backends.compiler.lanes import SIMD_WIDTH
from hermes_pl.backends.compiler.rng import generate_keys
from hermes_pl.data import History
from hermes_pl.mcmc.chains.target import Target
from hermes_pl.mcmc.plan import RunPlan
from hermes_pl.mcmc.sampler import Sampler
from hermes_pl.model.density import compute_log_probability
from hermes_pl.model.parameters import RECOVERY_RATE, SOURCE_FRACTION
from hermes_pl.model.sources import EVEN_ODDS_HAZARD, SourceCountPrior
from hermes_pl.options import SamplingOptions
from hermes_pl.proposal.autoregressive import build_uniform_coefficients
from hermes_pl.results.estimates import Estimates
from hermes_pl.system.pyg import Batch
from hermes_pl.training.batches import map_examples, split_log_weights
from hermes_pl.training.contrast import MarginalErrors, build_weighted_target, compute_posterior_errors
from hermes_pl.training.metrics import HistoryF1, HittingTimeNRMSE, default_error, sure_gain
from hermes_pl.training.scenarios import Example

VALIDATION_DRAWS = 16
PAPER_VALIDATION_ITERATIONS = 10  # A tenth of a run's, since each draws a whole history for each chain.


class Answer(NamedTuple):
    """The result of a short run on one example."""

    estimate: History  # of the core's nodes, without the sink
    errors: MarginalErrors


class HistoryScores(nn.Module):
    """Accumulates the paper's two scores of estimated histories."""

    def __init__(self) -> None:
        super().__init__()
        self.f1 = HistoryF1()
        self.nrmse = HittingTimeNRMSE()

    def update(self, example: Example, estimate: History) -> None:
        data = example.data
        truth = example.history.ends.map(lambda times: times[0, :-1])
        recovers = example.target.parameters[RECOVERY_RATE] != 0
        self.f1.update(truth, estimate, data.end, data.known_susceptible_count)
        self.nrmse.update(truth, estimate, data.end, recovers, data.known_susceptible_count)

    def compute_and_reset(self) -> dict[str, float]:
        scores = {"f1": float(self.f1.compute()), "nrmse": float(self.nrmse.compute())}
        self.f1.reset()
        self.nrmse.reset()
        return scores


class AnswerScores(HistoryScores):
    """Accumulates the scores of short runs, and keeps each run's errors."""

    def __init__(self) -> None:
        super().__init__()
        self.errors: list[MarginalErrors] = []

    def add_answers(self, examples: Sequence[Example], answers: Sequence[Answer]) -> None:
        for example, answer in zip(examples, answers, strict=True):
            self.update(example, answer.estimate)
            self.errors.append(answer.errors)

    def compute_and_reset(self) -> dict[str, float]:
        scores = super().compute_and_reset() | {"error": default_error(self.errors)}
        self.errors = []
        return scores


class EpochScores(NamedTuple):
    """Each dict maps "f1", "nrmse" and, except the first, "error" to a score."""

    proposal: dict[str, float]
    acceptance: float | None  # None unless some example has simulated rates and the paper's force
    uncorrected: dict[str, float]  # of the default method
    corrected: dict[str, float] | None  # None without recorded outbreaks, as is `gain`
    gain: float | None
    paper: dict[str, float] | None  # None unless the data's method is the paper's


class Scorer(nn.Module):
    """Scores the batches of one epoch. Only `compute_and_reset` communicates, so ranks may have different examples."""

    def __init__(self) -> None:
        super().__init__()
        self.proposal = HistoryScores()
        self.acceptance = MeanMetric()
        self.uncorrected = AnswerScores()
        self.corrected = AnswerScores()
        self.paper = AnswerScores()

    @torch.compiler.disable
    def update(self, batch: Batch, coefficients: Tensor, log_weights: Tensor | None) -> History:
        """Score the batch, and return the proposal's draws for its last example."""
        examples = batch.examples
        parts = coefficients.float().cpu().split([example.data.size - 1 for example in examples])
        proposals = [np.concatenate([part.numpy(), build_uniform_coefficients(1)]) for part in parts]
        for example, proposal in zip(examples, proposals, strict=True):
            draws = self._score_proposal(example, proposal)

        def add_answers(scores: AnswerScores, targets: list[Target]) -> None:
            answers = map_examples(batch, lambda index: _run_sampler(examples[index], targets[index], proposals[index]))
            scores.add_answers(examples, answers)

        add_answers(self.uncorrected, [example.target for example in examples])
        if log_weights is not None:
            add_answers(
                self.corrected,
                list(map(build_weighted_target, examples, split_log_weights(batch, log_weights), strict=True)),
            )
        if batch.method == "paper":
            targets = [_build_paper_target(example) for example in examples]
            add_answers(self.paper, targets)
        return draws

    def compute_and_reset(self) -> EpochScores:
        """Return the epoch's scores. Every rank must call this."""
        self.acceptance.update(0.0, weight=0.0)  # This rank may have had no example to update it with.
        with np.errstate(invalid="ignore"):
            acceptance = float(self.acceptance.compute())
        self.acceptance.reset()
        gain = sure_gain(self.corrected.errors, self.uncorrected.errors) if self.corrected.errors else None
        return EpochScores(
            proposal=self.proposal.compute_and_reset(),
            acceptance=None if np.isnan(acceptance) else acceptance,
            uncorrected=self.uncorrected.compute_and_reset(),
            corrected=None if gain is None else self.corrected.compute_and_reset(),
            gain=gain,
            paper=self.paper.compute_and_reset() if self.paper.errors else None,
        )

    def _score_proposal(self, example: Example, coefficients: np.ndarray) -> History:
        data = example.data
        truth = example.history.ends
        proposal = example.proposal(coefficients)
        keys = generate_keys(VALIDATION_DRAWS, 0)
        draws, log_proposal = proposal.sample_with_log_prob(keys)
        self.proposal.update(example, draws.map(lambda times: np.rint(times[:, :-1].mean(axis=0))))
        if example.parameters is None or data.transmission:
            return draws
        # A simulated history is an exact posterior draw, so this is the acceptance rate of a stationary chain.
        held = proposal.find_unexplained_infections(truth)
        proposed = draws
        if held.any():
            rows = np.zeros(VALIDATION_DRAWS, int)
            proposed, log_proposal = proposal.sample_with_log_prob(keys, truth.take(rows), held[rows])
        current_log_weight = (
            compute_log_probability(data, truth, example.parameters) - proposal.compute_log_prob(truth, held).sum()
        )
        proposed_log_weight = compute_log_probability(data, proposed, example.parameters) - log_proposal.sum(axis=1)
        is_reversible = (proposal.find_unexplained_infections(proposed) == held).all(axis=1)
        acceptance = np.exp(np.minimum(proposed_log_weight - current_log_weight, 0)) * is_reversible
        self.acceptance.update(float(acceptance.mean()))
        return draws


def _build_paper_target(example: Example) -> Target:
    """Return the target of Algorithm 1 under the simulated rates, or the default one if it has no such model."""
    target = example.target
    if example.parameters is None or example.data.transmission or example.data.period_shape_row >= 0:
        return target
    parameters = example.parameters.copy()
    parameters[SOURCE_FRACTION] = EVEN_ODDS_HAZARD
    source_count = float((example.history.infection == 0).sum())
    return replace(
        target, parameters=parameters, source_prior=SourceCountPrior(source_count, SamplingOptions.source_confidence)
    )


def _run_sampler(example: Example, target: Target, coefficients: np.ndarray) -> Answer:
    """Run one block of chains briefly. They start from the proposal, and are not shown the true history."""
    options = SamplingOptions(chains=SIMD_WIDTH, seed=example.seed, progress=False)
    if target.source_prior:
        options = replace(options, method="paper", steps=PAPER_VALIDATION_ITERATIONS)
    plan = RunPlan.from_data(target.data, options)
    posterior = Sampler(target, coefficients, options, plan if options.steps else plan.to_pilot()).run()
    if posterior.cut_short:  # The sampler has caught Ctrl-C.
        raise KeyboardInterrupt
    estimate = Estimates.from_marginal_sums(target.data, posterior.sums).rounded.ends.map(lambda times: times[:-1])
    return Answer(estimate, compute_posterior_errors(example, posterior.sums))
