"""Test the SIMD math functions and the counter-based random number generator."""

import numba
import numpy as np
import pytest
from scipy import stats

from hermes_pl.backends.compiler import lanes, rng
from hermes_pl.backends.compiler.lanes import load, store
from hermes_pl.backends.compiler.simd import SIMD_WIDTH


def apply_vectorized(function, values):
    """Return the float32 results of `function` on `values`, evaluated on vectors of `SIMD_WIDTH` lanes."""

    @numba.njit
    def apply_to_rows(rows, output):
        for row in range(len(rows)):
            store(output, row, function(load(rows, row)))

    output = np.zeros((len(values) // SIMD_WIDTH, SIMD_WIDTH), np.float32)
    apply_to_rows(values.reshape(output.shape), output)
    return output.ravel()


@pytest.mark.parametrize(
    ("function", "reference", "values"),
    [
        (lanes.exp, np.exp, -np.geomspace(1e-6, 59, 4096)),
        (lanes.hazard_to_probability, lambda x: -np.expm1(-x), np.geomspace(1e-20, 1e6, 4096)),
        (lanes.log, np.log, np.geomspace(1e-30, 1e30, 4096)),
        (lanes.log, np.log, np.linspace(0.5, 2, 4096)),
    ],
)
def test_vector_functions_match_numpy(function, reference, values):
    values = values.astype(np.float32)
    np.testing.assert_allclose(apply_vectorized(function, values), reference(values.astype(float)), rtol=2e-6)


def test_exp_and_log_map_between_log_zero_and_zero():
    assert not apply_vectorized(lanes.exp, np.full(SIMD_WIDTH, lanes.LOG_ZERO, np.float32)).any()
    assert (apply_vectorized(lanes.log, np.zeros(SIMD_WIDTH, np.float32)) == np.float32(lanes.LOG_ZERO)).all()


def test_vector_and_scalar_uniforms_are_equal():
    keys = rng.generate_keys(SIMD_WIDTH * 512, 0)
    actual = apply_vectorized(numba.njit(lambda key: rng.uniform(key, 7)), keys)
    np.testing.assert_array_equal(actual, rng.uniform(keys.astype(np.int64), 7))


def test_uniforms_at_adjacent_positions_and_keys_are_independent():
    grid = rng.uniform(rng.derive_key(5, np.arange(300))[:, None], np.arange(300))
    assert stats.kstest(grid.ravel(), "uniform").pvalue > 1e-4
    for first, second in ((grid[1:], grid[:-1]), (grid[:, 1:], grid[:, :-1])):
        assert stats.chisquare(np.histogram2d(first.ravel(), second.ravel(), 16)[0].ravel()).pvalue > 1e-4


def test_stream_ids_are_distinct_and_above_counter_positions():
    names = ["sweep", "tally", "rates", *(f"rate {index}" for index in range(100))]
    assert len({rng.get_stream_id(name) for name in names}) == len(names)
    assert min(map(rng.get_stream_id, names)) >= 2**31
