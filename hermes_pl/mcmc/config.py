"""The sampler's policy: how long it runs, how it starts, and when it applies each update.

No field changes the posterior. Each result stores the values that it was sampled with.
"""

from dataclasses import dataclass
from typing import Literal

InitStrategy = Literal["uniform", "network", "mixed"]
"""Chains start from uniform event times, from the network, or alternately from both."""


@dataclass(frozen=True)
class SamplerConfig:
    """*Work* is the cost of iterations in the unit of `mcmc.cost`. Budgets count it, not time, so that runs repeat."""

    # Chains. Their number does not follow the cores, or a seed would give another result on another machine.
    chain_count: int = 32
    paper_chain_count: int = 64
    paper_iterations: int = 100

    # Stages. Each is as long as all before it.
    first_stage_work: float = 1e7
    min_first_stage_length: int = 16
    max_first_stage_length: int = 512
    pilot_stage_length: int = 64

    # The stopping rule.
    rhat_threshold: float = 1.1
    node_rhat_threshold: float = 1.03  # For the nodes' infection times, which are the main output.
    min_iteration_budget: int = 1024  # A run that has not converged gets this many iterations, whatever their work.
    work_budget: float = 2e9  # For a run that is far from converging.
    heterogeneous_work_budget: float = 1.6e10
    max_work: float = 3.2e10  # For a run whose R-hats predict convergence within it.
    max_iterations: int = 1 << 16

    # Small outbreaks, for which the network would be most of the cost. They run one batch of chains without it.
    small_outbreak_work: int = 15_000  # Per iteration, among many outbreaks. That is a few dozen cases.
    small_exact_sources_work: int = 100_000  # With exact sources, whose mixing sets the run's length.
    small_outbreak_stage_length: int = 128
    small_outbreak_draw_rounds: int = 16

    # What a stage retains.
    max_draw_rounds: int = 32  # Draws per chain.
    max_draw_cells: int = 1 << 23  # Nodes times draws.
    min_draw_spacing: int = 4  # In iterations, unless more draws are requested.
    max_trace_length: int = 256
    max_traced_chains: int = 256
    monitored_node_count: int = 32

    # Initialization.
    init_strategy: InitStrategy | Literal["auto"] = "auto"
    # "auto" is "mixed" if the budget is this multiple of the squared width of the widest bounds, which is about the
    # mixing time from a uniform start. A misleading network then shows in R-hat.
    mixed_init_margin: int = 4
    heterogeneous_mixed_init_margin: int = 8
    max_network_trial_nodes: int = 2000  # Larger problems accept no whole history, and skip the network if shallow.
    min_shared_init_nodes: int = 200_000  # There, one initial history costs as much as a sweep of a whole batch.
    chains_per_shared_init: int = 4
    # As a fraction of the network's predicted scale. Less gives starts so smooth that they drive the rate up, and the
    # whole scale makes neighbors' times inconsistent.
    init_jitter: float = 0.3
    # The first draw depends on the initial values, through the causes that they give to infections.
    initial_parameter_draws: int = 2
    # An initial history has infections that no contact explains, so it overestimates the background rate.
    initial_background_fraction: float = 0.1
    smoothing_sweeps: int = 24  # Before an initial history is projected onto the strict model's feasible set.
    early_warmup_iterations: int = 11  # Each is followed by extra hub shifts, if the first stage is longer.

    # Sweeps: the number of overrelaxed ones between two Gibbs sweeps, if the outbreak has many generations.
    overrelaxed_sweep_count: int = 15
    exact_sources_overrelaxed_sweep_count: int = 2  # For a small outbreak, in which Gibbs sweeps move the source.

    # The other updates without a host phase. Intervals are in iterations.
    forecast_interval: int = 4
    collapsed_period_interval: int = 3
    max_swap_sources: int = 12  # With more sources, sweeps alone move them freely.
    heterogeneous_swap_interval: int = 8

    # The whole-history update costs dozens of sweeps, so its interval follows its acceptance in one trial.
    whole_history_trial_iteration: int = 32
    min_whole_history_acceptance: float = 0.05
    iterations_per_accepted_history: int = 32

    # The background shift.
    background_interval: int = 2
    min_background_shift_nodes: int = 200  # With fewer, imports are so few that the conjugate draws mix.
    background_step_size: float = 7.0  # Of the rate's square root, in standard deviations given a history.
    background_target_acceptance: float = 0.55
    # An initial history overestimates the rate by a fixed amount, while that standard deviation falls with the size of
    # the problem. So above this many node-steps at risk, the first steps are as large as they would be there.
    background_reference_time_at_risk: float = 1e6
    many_imports: float = 10  # A chain that expects more attempts every shift, so it soon leaves a rare high rate.
    background_attempt_probability: float = 0.25  # For any other chain.
    background_draws_per_stage: int = 96  # Independence proposals hardly correlate, so a long stage needs no more.

    # The hub shift. A hub has at least `HUB_DEGREE` contacts, and this multiple of the mean.
    hub_degree_ratio: float = 3
    hub_shift_interval: int = 6
    min_hub_hazard: float = 6.0  # Summed over its contacts. Below it, sweeps move a hub as often as a shift would.
    fixed_neighbor_degree: int = 64  # A neighboring hub of this degree keeps its times, as it is costly to resample.
    hub_shift_budget: float = 1.0  # In sweeps per call, for the largest hubs. The others take turns in as much again.
    target_hub_autocorrelation_time: float = 2.5  # In calls. Hubs above it get extra proposals, slowest first.
    max_extra_proposals_per_hub: int = 8
    extra_proposal_budget: float = 1.0  # In sweeps per call.
    # In the early warm-up a hub gets one proposal per this many contacts, since its neighbors later hold it in place.
    early_hub_degree: int = 700
    max_early_proposals_per_hub: int = 6
    early_edge_budget: int = 40_000  # The edges that those proposals cover, or the next fraction of the nodes if more.
    early_edge_fraction: float = 0.1
    # The first sweep makes a source of a hub of this degree, and a shorter infectious period would be a local mode. So
    # its first proposals keep the length of the period.
    large_hub_degree: int = 2000
    large_hub_proposals: int = 3

    # An exact number of sources. A source moves by way of a second one, so the mean count is adapted to an excess.
    source_count_excess: float = 0.6
    source_adaptation_rounds: int = 4  # In the first stage.


DEFAULT_CONFIG = SamplerConfig()
