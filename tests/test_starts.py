"""Test chain initialization, early warm-up, run length, and when inference uses the proposal network."""

import subprocess
import sys
from dataclasses import replace
from functools import partial

import numpy as np
import pytest
from enumeration import apply_repeatedly, build_schedule, build_tiny_problem
from torch.utils._python_dispatch import TorchDispatchMode

import hermes_pl
from hermes_pl.backends.compiler.rng import generate_keys
from hermes_pl.benchmark.speed.stages import build_target
from hermes_pl.mcmc.chains.target import Target
from hermes_pl.mcmc.config import DEFAULT_CONFIG, SamplerConfig
from hermes_pl.mcmc.diagnostics import compute_r_hats
from hermes_pl.mcmc.initialization import initialize_chains
from hermes_pl.mcmc.plan import RunPlan
from hermes_pl.mcmc.sampler import Sampler
from hermes_pl.mcmc.updates.hub_shift import HubShift
from hermes_pl.mcmc.updates.parameters import ParameterUpdate
from hermes_pl.mcmc.updates.sweep import Sweep
from hermes_pl.model.parameters import BACKGROUND_RATE
from hermes_pl.options import SamplingOptions
from hermes_pl.proposal.autoregressive import Proposal
from hermes_pl.proposal.checkpoint import PRETRAINED, load_network
from hermes_pl.proposal.mask import Mask
from hermes_pl.proposal.uniform import sample_uniform_histories


@pytest.fixture(scope="module")
def large_outbreak():
    return hermes_pl.simulate(family="random", nodes=3000)


@pytest.mark.parametrize("seed", range(3))
def test_uniform_histories_match_untrained_unmasked_proposal(seed):
    data = Target.from_problem(build_tiny_problem(seed, False, 0.05)).data
    sample_count = 20_000
    uniform_histories = sample_uniform_histories(data, generate_keys(sample_count, 0))
    proposed_histories = Proposal(data, Mask.from_data(data)).sample_histories(generate_keys(sample_count, 1))
    assert data.bounds.contains(uniform_histories).all()
    # One-hot encode each node's pair of infection and recovery times.
    indicators = [
        (histories.infection * 10 + histories.recovery)[..., None] == np.arange(100)
        for histories in (uniform_histories, proposed_histories)
    ]
    assert np.abs(indicators[0].mean(axis=0) - indicators[1].mean(axis=0)).max() < 4.5 * np.sqrt(0.5 / sample_count)


@pytest.mark.parametrize("true_rate", [0, 0.02])
def test_background_rate_approaches_true_value_within_20_iterations(true_rate):
    """A chain initialized at 0 may stay there, and one at the rate of its initial history decreases too slowly."""
    outbreak = hermes_pl.simulate(
        family="random", nodes=5000, degree=12, infection_rate=0.04, background_rate=true_rate
    )
    chains = initialize_chains(build_target(outbreak), None, generate_keys(32, 0))
    build_schedule(chains, [Sweep(), ParameterUpdate()]).advance(20)
    rates = chains.parameters[:, BACKGROUND_RATE]
    assert rates.min() > true_rate / 10 if true_rate else rates.mean() < 0.002


def build_sampler(target, iterations, **config_fields):
    options = SamplingOptions(steps=iterations)
    return Sampler(
        target, None, options, RunPlan.from_data(target.data, options, config=SamplerConfig(**config_fields))
    )


def test_initial_background_rate_is_scaled_unless_early_hub_shifts_run():
    """With a low background rate, the first sweep turns the largest hubs into sources, which is a local mode."""
    target = build_target(hermes_pl.simulate(family="scale-free", nodes=1000))

    def get_initial_rates(early_hub_degree, iterations):
        return build_sampler(target, iterations, early_hub_degree=early_hub_degree).chains.parameters[
            :, BACKGROUND_RATE
        ]

    unscaled = get_initial_rates(50, 64)
    for scaled in (get_initial_rates(1000, 64), get_initial_rates(50, 8)):
        np.testing.assert_allclose(scaled, unscaled * DEFAULT_CONFIG.initial_background_fraction)


def test_first_early_update_shifts_large_hubs_without_changing_their_periods():
    target = build_target(hermes_pl.simulate(family="scale-free", nodes=2000, recovery_rate=0.3))
    sampler = build_sampler(target, 64, large_hub_degree=50)
    update = sampler.early_updates[0]
    schedule = update.get_schedule(target, sampler.config)
    hub = next(node for node in schedule.every_call if target.data.bounds.widths().recovery[node])
    update = HubShift(schedule._replace(every_call=np.full(10, hub)), keeps_period=update.keeps_period)
    before = sampler.chains.history.take(np.s_[:, hub])
    apply_repeatedly(update, sampler.chains, 1)
    after = sampler.chains.history.take(np.s_[:, hub])
    assert (after.infection != before.infection).any()
    np.testing.assert_array_equal(after.recovery - after.infection, before.recovery - before.infection)


@pytest.mark.parametrize(
    ("end", "is_requested", "expects_network"), [(10, False, False), (10, True, True), (20, False, True)]
)
def test_pretrained_network_is_skipped_for_narrow_bounds_unless_requested(end, is_requested, expects_network):
    outbreak = hermes_pl.simulate(family="random", nodes=3000, end=end)
    reconstruct = partial(
        hermes_pl.reconstruct, outbreak.edges, outbreak.snapshots, steps=2, chains=2, **outbreak.keywords
    )
    result = reconstruct(checkpoint=PRETRAINED if is_requested else None)
    result_without_network = reconstruct(checkpoint="none")
    assert np.array_equal(result.posterior.sums, result_without_network.posterior.sums) != expects_network


def test_run_continues_to_convergence_when_iterations_exceed_the_work_budget(large_outbreak):
    posterior = build_sampler(build_target(large_outbreak), None, first_stage_work=1, work_budget=1, max_work=1).run()
    assert posterior.iterations > 32 and max(compute_r_hats(posterior.traces).values()) < DEFAULT_CONFIG.rhat_threshold


def test_estimated_run_length_is_bounded_by_the_budget(large_outbreak):
    plan = RunPlan.from_data(build_target(large_outbreak).data, SamplingOptions())
    plan = replace(plan, stage_lengths=[16, 16, 32, 64, 128], iteration_budget=128)
    assert [plan.estimate_iterations(32, factor) for factor in (1.5, 6, 100, np.inf)] == [48, 192, 128, 128]


def test_result_stores_its_sampler_config(tmp_path):
    outbreak = hermes_pl.simulate(nodes=100)
    result = hermes_pl.reconstruct(outbreak.edges, outbreak.snapshots, steps=8, **outbreak.keywords)
    stored = hermes_pl.Reconstruction.load(result.save(tmp_path, report=False)).summary["settings"]["sampler"]
    assert SamplerConfig(**stored) == replace(DEFAULT_CONFIG, init_strategy="network")


def test_network_forward_pass_uses_no_atomic_reductions():
    """On a GPU, atomic additions have no fixed order, and a rounding difference can change a sampled value."""
    outbreak = hermes_pl.simulate(family="lattice", nodes=400, degree=4, end=30, sources=1)
    operator_names = set()
    target = build_target(outbreak)
    network = load_network(None)

    class OperatorRecorder(TorchDispatchMode):
        def __torch_dispatch__(self, function, types, arguments=(), keywords=None):
            operator_names.add(str(function))
            return function(*arguments, **keywords or {})

    with OperatorRecorder():
        assert network.predict(target.data, target.conditioning_parameters, "cpu").estimates is not None
    assert any("embedding_bag" in name for name in operator_names)
    assert not [
        name
        for name in operator_names
        if any(pattern in name for pattern in ("scatter", "index_add", "index_put", "cumsum"))
    ]


def test_training_import_emits_no_future_warning():
    subprocess.run([sys.executable, "-W", "error::FutureWarning", "-c", "import hermes_pl.training.fit"], check=True)


def test_inference_does_not_import_pyg():
    code = "import sys, hermes_pl as h; c = h.simulate(nodes=50); h.reconstruct(c.edges, c.snapshots, **c.keywords)"
    subprocess.run([sys.executable, "-c", f"{code}; assert 'torch_geometric' not in sys.modules"], check=True)
