"""The initial histories and parameters of the chains."""

from dataclasses import replace

import numpy as np
from scipy.special import gammaincinv, logit

from hermes_pl.backends.compiler.rng import Random, get_stream_id
from hermes_pl.backends.cuda import sizes
from hermes_pl.data import History
from hermes_pl.data.model_data import ModelData
from hermes_pl.mcmc.chains.chains import Chains
from hermes_pl.mcmc.chains.target import Target
from hermes_pl.mcmc.config import DEFAULT_CONFIG, InitStrategy, SamplerConfig
from hermes_pl.mcmc.updates.forecast import Forecast, build_observed_parameter_update
from hermes_pl.mcmc.updates.parameters import ParameterUpdate
from hermes_pl.mcmc.updates.prefetching import sample_histories_on_device
from hermes_pl.mcmc.updates.schedule import Schedule
from hermes_pl.mcmc.updates.statistics import ComputeStatistics, ResampleCauses
from hermes_pl.mcmc.updates.sweep import Sweep
from hermes_pl.model.durations import get_survival_offset
from hermes_pl.model.parameters import BACKGROUND_RATE, MAX_HAZARD, MIN_HAZARD, RECOVERY_RATE
from hermes_pl.model.priors import ZERO_BACKGROUND_PRIOR
from hermes_pl.model.state import has_latent_period, is_heterogeneous
from hermes_pl.proposal.autoregressive import Proposal
from hermes_pl.proposal.estimator import ESTIMATED_RATE_ROWS, LogisticEstimates
from hermes_pl.proposal.mask import Mask
from hermes_pl.proposal.uniform import sample_uniform_histories

_NEGLIGIBLE_BACKGROUND = 1 / ZERO_BACKGROUND_PRIOR.exposure


def initialize_chains(
    target: Target,
    coefficients: np.ndarray | None,
    keys: np.ndarray,
    device: str = "cpu",
    *,
    has_sweeps: bool = True,
    init_strategy: InitStrategy = "network",
    estimates: LogisticEstimates | None = None,
    keep_initial_background: bool = False,
    config: SamplerConfig = DEFAULT_CONFIG,
) -> Chains:
    """Return a chain for each of `keys`.

    Args:
        target: The posterior.
        coefficients: The network's output, or None for the untrained proposal.
        keys: The random key of each chain.
        device: "cpu" or "cuda:N".
        has_sweeps: Whether Gibbs sweeps will run. Otherwise the histories must be draws of the masked proposal.
        init_strategy: With "mixed", every second chain ignores the network.
        estimates: The network's estimates of the rates and of the cases' times.
        keep_initial_background: Whether to keep the background rate that the initial history implies. Under a lower
            one, the first sweep makes sources of the largest hubs, and their neighbors then hold them there.
        config: The policy.
    """
    data = target.data
    if not has_sweeps or has_latent_period(data.bounds.earliest):
        estimates = None
    if estimates is not None and target.strict and target.has_exact_mask:
        # The mask would make a source of every local minimum of a noisy history, so sweeps with imports smooth it.
        mask = target.mask
        parameters = target.parameters.copy()
        parameters[BACKGROUND_RATE] = _NEGLIGIBLE_BACKGROUND
        relaxed_target = replace(target, parameters=parameters)
        chains = initialize_chains(
            relaxed_target, coefficients, keys, device, init_strategy=init_strategy, estimates=estimates, config=config
        )
        updates = [ResampleCauses(), Sweep(), ComputeStatistics(), ParameterUpdate()]
        Schedule(chains, updates).advance(config.smoothing_sweeps)
        return build_chains(target, Proposal(data, mask).project_to_feasible(chains.history), keys, device, config)

    random = Random(keys, get_stream_id("start"))
    uses_network = np.arange(len(keys)) % 2 == 0 if init_strategy == "mixed" else np.ones(len(keys), bool)
    history = _sample_initial_histories(
        target, coefficients, estimates, random.keys(), has_sweeps, uses_network, device, config
    )
    history = _truncate_censored_periods(target, add_latent_periods(data, history, random), random)
    chains = build_chains(target, history, keys, device, config)
    if not is_heterogeneous(data):
        if estimates is not None:
            _set_estimated_rates(chains, estimates, uses_network, random)
        elif has_sweeps and not keep_initial_background and np.isnan(target.parameters[BACKGROUND_RATE]):
            parameters = chains.parameters
            parameters[uses_network, BACKGROUND_RATE] *= config.initial_background_fraction
            chains.parameters = parameters
    if estimates is not None and target.last_observation_time < data.end:
        Forecast().apply(chains, random)
    return chains


def build_chains(
    target: Target, history: History, keys: np.ndarray, device: str = "cpu", config: SamplerConfig = DEFAULT_CONFIG
) -> Chains:
    """Return chains at the (chain, node) `history`, each with the unknown parameters sampled given its own."""
    is_unknown = np.isnan(target.parameters)
    initial_values = [parameter.block.initial_value for parameter in target.parameter_specs]
    chains = Chains(target, history, np.where(is_unknown, initial_values, target.parameters), keys, device, config)
    if is_unknown.any():
        random = chains.random("first rates")
        update = build_observed_parameter_update(target)
        update.init(chains)
        for _ in range(config.initial_parameter_draws):
            update.step(chains, random)
    return chains


def add_latent_periods(data: ModelData, history: History, random: Random) -> History:
    """Return the proposal's `history` with the times of becoming infectious, if the model has a latent period.

    A node that may have escaped infection starts as never infected, unless it may be a source.
    """
    earliest, latest = data.bounds
    never = data.end + 1
    if not has_latent_period(earliest):
        return history
    infection = np.where((latest.infection == never) & (earliest.infectious_from > 0), never, history.infection)
    log_survival = data.transmission.latent[get_survival_offset(data) + 1 :]
    latency = np.searchsorted(-log_survival, -np.log(random.uniform(data.size)))
    infectious_start = (infection + latency * (infection > 0)).clip(earliest.infectious_from, latest.infectious_from)
    history = History.of(infection, np.maximum(history.recovery, infectious_start), infectious_start)
    return history.map(lambda times: times.astype(np.int16))


def _truncate_censored_periods(target: Target, history: History, random: Random) -> History:
    """Shorten the unobserved infectious periods to draws from the prior, which sweeps would take long to do."""
    earliest, latest = target.data.bounds
    if not has_latent_period(history) or not np.isnan(target.parameters[RECOVERY_RATE]):
        return history
    prior = target.priors.get_mixture(RECOVERY_RATE)
    mean_period = prior.exposure[0] / gammaincinv(prior.event_count[0], random.uniform())
    recovery = history.infectious_from + np.ceil(-np.log(random.uniform(target.data.size)) * mean_period[:, None])
    recovery = np.where(latest.recovery > target.data.end, recovery, np.inf).clip(min=earliest.recovery)
    return history._replace(recovery=np.minimum(history.recovery, recovery).astype(np.int16))


def _set_estimated_rates(
    chains: Chains, estimates: LogisticEstimates, uses_network: np.ndarray, random: Random
) -> None:
    """Give the chains that start from the network its rates, and no background that would explain away their errors."""
    location, scale = estimates.rates.T
    log_rates = location + chains.config.init_jitter * scale * logit(random.uniform(len(scale)))
    parameters = chains.parameters
    parameters[:, ESTIMATED_RATE_ROWS] = np.exp(log_rates).clip(MIN_HAZARD, MAX_HAZARD)
    parameters[:, BACKGROUND_RATE] = _NEGLIGIBLE_BACKGROUND
    chains.parameters = np.where(
        uses_network[:, None] & np.isnan(chains.target.parameters), parameters, chains.parameters
    )


def _sample_initial_histories(
    target: Target,
    coefficients: np.ndarray | None,
    estimates: LogisticEstimates | None,
    keys: np.ndarray,
    has_sweeps: bool,
    uses_network: np.ndarray,
    device: str,
    config: SamplerConfig,
) -> History:
    """Return the (chain, node) infection and recovery times.

    With a background rate every history is possible, and the mask is not used: sweeps repair a missing infector sooner
    than they remove the extra sources that the mask forces.
    """
    data = target.data.proposal_view
    is_unmasked = has_sweeps and not target.strict
    if is_unmasked and coefficients is None and estimates is None:
        return sample_uniform_histories(data, keys)
    mask = Mask.from_data(data) if is_unmasked else target.mask
    history = History.never((len(keys), data.size), data.end)
    is_case = data.bounds.latest.infection <= data.end
    chains_per_draw = config.chains_per_shared_init if has_sweeps and data.size > config.min_shared_init_nodes else 1
    groups: list[tuple[np.ndarray, np.ndarray | None]] = [(~uses_network, None)]
    if estimates is None or not is_case[:-1].all():  # Otherwise the estimates replace all of these draws.
        groups.append((uses_network, coefficients))
    for is_selected, group_coefficients in groups:
        if not is_selected.any():
            continue
        group_keys = keys[is_selected][::chains_per_draw].copy()
        proposal = Proposal(data, mask, group_coefficients)
        if is_unmasked and group_coefficients is None:
            draws = sample_uniform_histories(data, group_keys)
        elif device == "cpu" or len(group_keys) < sizes.MIN_INITIAL_PROPOSALS:
            draws = proposal.sample_histories(group_keys)
        else:
            draws = sample_histories_on_device(proposal, group_keys, device)
        for times, drawn_times in zip(history, draws, strict=True):
            times[is_selected] = drawn_times[np.arange(is_selected.sum()) // chains_per_draw]
    if estimates is None:
        return history
    # A unimodal estimate cannot express "early or never", so it suits only the known cases.
    estimated = _sample_estimated_histories(data, estimates, Random(keys), config.init_jitter)
    return History(*np.where(uses_network[:, None] & is_case, estimated, history))


def _sample_estimated_histories(
    data: ModelData, estimates: LogisticEstimates, random: Random, jitter: float
) -> History:
    """Return the estimated times plus logistic noise, of which one term is shared by all of a chain's nodes."""
    noise = jitter * (logit(random.uniform())[:, None] + logit(random.uniform(data.size))).astype(np.float32)
    infection, recovery = (
        np.rint(location + scale * noise).clip(earliest, latest).astype(np.int16)
        for earliest, latest, location, scale in zip(*data.bounds, *estimates.times.T, strict=True)
    )
    return History(infection, np.maximum(recovery, infection))
