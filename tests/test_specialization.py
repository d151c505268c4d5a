"""Static flags, and the execution of phases by the CPU back end."""

from typing import NamedTuple

import numpy as np
import pytest
from enumeration import build_tiny_problem, initialize_schedule

from hermes_pl.backends.compiler.jit import device_function, kernel
from hermes_pl.backends.compiler.lanes import add, load, to_chains
from hermes_pl.backends.compiler.specialization import is_present
from hermes_pl.backends.compiler.structures import ABSENT
from hermes_pl.backends.phases import Guard, PerChain, PerNode, Reduction


class Scale(NamedTuple):
    factor: float


@device_function
def apply_scale(value, scale):
    if not is_present(scale):
        return value
    return value * scale.factor


@kernel
def run_apply_scale(value, scale):
    return apply_scale(value, scale)


@pytest.mark.parametrize("function", [apply_scale, run_apply_scale])
def test_static_flag_removes_a_branch_that_would_not_compile(function):
    assert [function(2.0, scale) for scale in (ABSENT, Scale(3.0))] == [2, 6]


@device_function
def add_infection_time(context, node, workspace, arguments):
    add(workspace.partial_sums, 0, load(context.state.times.infection, node))


@device_function
def is_first_batch(context, statistics, arguments):
    return context.batch == 0


@device_function
def add_first_statistic(context, statistics, totals):
    totals[context.chains][0] += statistics[0]


def test_phases_respect_reductions_guards_and_intervals():
    chains = initialize_schedule(build_tiny_problem(0), [], 32).chains
    backend = chains.backend
    totals = np.zeros((2, 1, 16))
    reduction = backend.bind([Reduction([PerNode(add_infection_time)])])
    guarded = backend.bind([Guard(is_first_batch), PerChain(add_first_statistic, totals, is_scalar=True)])
    backend.run([(reduction, 1), (guarded, 3)], range(7), np.zeros((2, 1, 16), np.uint32))
    expected = 2 * chains.history.infection.sum(axis=1) * (np.arange(32) < 16)
    np.testing.assert_array_equal(to_chains(totals, 32)[:, 0], expected)


def test_state_of_another_type_raises_type_error():
    chains = initialize_schedule(build_tiny_problem(0), [], 16).chains
    with pytest.raises(TypeError, match="array types"):
        chains.state = chains.state._replace(pressure=chains.state.pressure.astype(float))
