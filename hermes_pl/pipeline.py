"""Inference for one outbreak, from its parsed input to its `Reconstruction`."""

import math
import time
import warnings
from collections.abc import Mapping
from dataclasses import asdict, replace
from functools import partial
from typing import Any

from hermes_pl.backends.cuda.sizes import estimate_gpu_bytes
from hermes_pl.io import Reading
from hermes_pl.mcmc.chains.target import Target, build_paper_problem
from hermes_pl.mcmc.devices import choose_device, get_chain_device
from hermes_pl.mcmc.network_outputs import NetworkOutputs, run_proposal_network
from hermes_pl.mcmc.plan import RunPlan
from hermes_pl.mcmc.posterior import Posterior
from hermes_pl.mcmc.ranks import Ranks
from hermes_pl.mcmc.sampler import Sampler
from hermes_pl.mcmc.shared_rates import Component, build_outbreak_mixtures
from hermes_pl.model.priors import Priors
from hermes_pl.options import SamplingOptions
from hermes_pl.proposal.checkpoint import compute_weights_digest, load_network
from hermes_pl.reconstruction import Reconstruction
from hermes_pl.system.atomic import require_writable

SharedPriors = Mapping[str, Component]
"""The priors that one outbreak gets from the other outbreaks, by parameter name."""


def get_requested_settings(options: SamplingOptions, shared_priors: SharedPriors) -> dict[str, Any]:
    """Return everything other than the input that affects the result, as JSON-compatible values.

    It includes a digest of the network's weights, because the file at a checkpoint's path may change.
    """
    priors = {name: list(component) for name, component in shared_priors.items()}
    return options.asked() | {
        "weights": compute_weights_digest(options.checkpoint, options.network),
        "shared_rates": priors,
    }


def resolve_model(reading: Reading, options: SamplingOptions) -> Reading:
    """Return `reading` with the model extensions that the user left unset enabled where the evidence supports them.

    None is enabled for the paper's method, or for a network with a validated correction.
    """
    if options.method == "paper":
        return replace(reading, problem=build_paper_problem(reading.problem))
    network = load_network(options.checkpoint, options.network)
    has_correction = network is not None and network.correction is not None and bool(network.correction.trusted)
    return replace(reading, problem=reading.problem.resolve_model_defaults(allow_extensions=not has_correction))


def run_inference(
    reading: Reading,
    options: SamplingOptions,
    shared_priors: SharedPriors | None = None,
    start_time: float | None = None,
) -> Reconstruction:
    """Sample one outbreak's posterior, and return it with the settings of the run.

    Args:
        reading: The parsed input.
        options: The sampling options. If `log_dir` is set, rank 0 writes the traces there.
        shared_priors: The priors from other outbreaks, if any.
        start_time: The `time.perf_counter()` value from which the run time is measured. Defaults to now.
    """
    start_time = start_time or time.perf_counter()
    shared_priors = shared_priors or {}
    if options.log_dir is not None:
        require_writable(options.log_dir, "The traces")
    settings = {
        "asked": get_requested_settings(options, shared_priors),
        "input": reading.fingerprint,
        **options.asked(),
    }
    reading = resolve_model(reading, options)
    posterior, network_outputs, device, plan = sample_posterior(reading, options, shared_priors)
    settings |= {"device": device, "correction": network_outputs.correction, "shared_rates": sorted(shared_priors)}
    settings |= {"chains": posterior.chains, "steps": posterior.iterations, "warm_up": posterior.warm_up}
    settings["sampler"] = asdict(replace(plan.config, init_strategy=plan.init_strategy))
    notes = [*reading.notes, *network_outputs.notes]
    if shared_priors:
        notes.append("The priors of the rates were learned from the other outbreaks; `shared_rates` switches that off.")
    seconds = time.perf_counter() - start_time
    result = Reconstruction(replace(reading, notes=notes), network_outputs.target.data, posterior, settings, seconds)
    if options.log_dir is not None and Ranks(options.distributed).rank == 0:
        from hermes_pl.results.trace_logs import log_traces

        try:
            log_traces(result, options.log_dir)
        except OSError as error:  # A failure to write the traces must not discard the result.
            warnings.warn(f"The traces could not be written to {options.log_dir}: {error}", stacklevel=3)
    return result


def sample_posterior(
    reading: Reading, options: SamplingOptions, shared_priors: SharedPriors, pilot: bool = False
) -> tuple[Posterior, NetworkOutputs, str, RunPlan]:
    """Run the network and the sampler, and return the posterior, the network's outputs, the device and the run plan.

    Args:
        reading: The parsed input, as `resolve_model` returns it.
        options: The sampling options.
        shared_priors: The priors from other outbreaks. If empty, the default priors apply.
        pilot: Whether to make a short run that serves only to estimate the rates.
    """
    problem = reading.problem
    target = Target.from_problem(problem, options.method, options.source_confidence, reading.labels)
    if shared_priors:
        mixtures = build_outbreak_mixtures(shared_priors, problem)
        target = replace(target, priors=Priors.from_mixtures(mixtures, problem.disease.conditions_on_first_case))
    ranks = Ranks(options.distributed)
    plan = RunPlan.from_data(target.data, options, ranks.size, pilot or bool(shared_priors), problem.exact_source_count)
    plan = plan.to_pilot() if pilot else plan
    network = load_network(options.checkpoint, options.network)
    if plan.init_strategy == "uniform" and network is not None and network.correction is None:
        network = None  # Neither the initialization nor a correction would use its outputs.
    is_paper = options.method == "paper"
    gpu_chain_count = 0 if get_chain_device("cuda", options) == "cpu" else math.ceil(plan.chain_count / ranks.size)
    estimate_bytes = partial(
        estimate_gpu_bytes, target.data, gpu_chain_count, plan.draw_rounds, network is not None, is_paper
    )
    device = choose_device(options, target.data, ranks, estimate_bytes)
    outputs = run_proposal_network(reading, target, network, device, apply_correction=not is_paper)
    if network is not None and getattr(options.checkpoint, "overrides_forward", False):
        coefficients = options.checkpoint.compute_coefficients(target, reading.attributes)  # type: ignore[union-attr]
        outputs = outputs._replace(coefficients=coefficients)
    sampler = Sampler(outputs.target, outputs.coefficients, options, plan, device, outputs.estimates)
    return sampler.run(), outputs, device, plan
