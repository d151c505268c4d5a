"""Tests of outbreaks with many generations, whose chains are initialized from the network's estimates."""

import numpy as np
import pytest
import torch
from scipy import stats

import hermes_pl
from hermes_pl.benchmark.trust import outbreaks
from hermes_pl.proposal.checkpoint import load_network
from hermes_pl.proposal.estimator import compute_rate_loss, compute_time_loss


def simulate_lattice_outbreak(rate):
    """Return a single-source SI outbreak of at least 300 cases, observed only at its end."""
    return next(
        outbreaks(1, 300, family="lattice", nodes=3600, degree=4, sources=1, infection_rate=rate, model="si", end=50)
    )


def compute_infection_time_rmse(case, **keywords):
    """Return the RMSE of the infection times after 16 iterations, in time steps."""
    result = hermes_pl.reconstruct(case.edges, case.snapshots, steps=16, chains=16, **case.keywords | keywords)
    infected = np.flatnonzero(case.history.infection <= case.end)
    return np.sqrt(np.mean((result.nodes.infection_time.loc[infected] - case.history.infection[infected]) ** 2))


@pytest.mark.parametrize("keywords", [{}, {"background_rate": 0}, {"end": 55}])
def test_network_initialization_reduces_the_infection_time_error_of_a_short_run(keywords):
    case = simulate_lattice_outbreak(0.18)
    assert compute_infection_time_rmse(case, **keywords) < min(
        6, 0.6 * compute_infection_time_rmse(case, checkpoint="none", **keywords)
    )


@pytest.mark.parametrize("rate", [0.15, 0.3])
def test_network_estimates_the_infection_rate(rate):
    case = simulate_lattice_outbreak(rate)
    result = hermes_pl.reconstruct(case.edges, case.snapshots, steps=2, **case.keywords)
    estimates = load_network(None).predict(result.data, result.posterior.fixed, "cpu").estimates
    assert np.exp(estimates.rates[0, 0]) == pytest.approx(-np.log1p(-rate), rel=0.3)


def test_estimator_losses_are_logistic_negative_log_likelihoods():
    estimates = torch.tensor([[[0.3, 0.2], [-1.0, 0.5]]])
    rate_loss = compute_rate_loss(estimates, torch.tensor([[0.1, np.nan]]))
    assert float(rate_loss) == pytest.approx(-stats.logistic.logpdf(0.1, 0.3, 0.2), rel=1e-5)
    time_loss = compute_time_loss(estimates, torch.tensor([[[0.2, 0.6], [-1000, 1000]]]))
    assert float(time_loss) == pytest.approx(-np.log(np.diff(stats.logistic.cdf([0.2, 0.6], 0.3, 0.2)))[0], rel=1e-5)
