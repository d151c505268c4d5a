"""Convergence diagnostics: the rank-normalized, folded split R-hat, and the effective sample size of the mean.

Both are tested against ArviZ. ArviZ is not used here because it takes half a second to import and loops over series in
Python, which for a small outbreak takes longer than sampling.
"""

from collections.abc import Callable, Mapping
from functools import lru_cache

import numpy as np
from scipy.special import ndtri

from hermes_pl.backends.compiler.jit import device_function, kernel
from hermes_pl.mcmc.config import DEFAULT_CONFIG, SamplerConfig
from hermes_pl.mcmc.posterior import Traces

MIN_RECORD_COUNT = 8  # Trace records per chain below which no diagnostic is computed.

WORST_NODE_FRACTION = 0.1
"""The diagnostic `infection_times` is the quantile at which this fraction of the monitored nodes have a worse value."""

MAX_DIAGNOSTIC_VALUE = 1e9  # Replaces infinity, which JSON cannot represent.


def estimate_length_factor(r_hat: Mapping[str, float], config: SamplerConfig = DEFAULT_CONFIG) -> float:
    """Return the factor by which the run length must grow for every R-hat to reach its threshold.

    This assumes that `r_hat ** 2 - 1` is inversely proportional to the run length.
    """
    thresholds = {
        name: config.node_rhat_threshold if name == "infection_times" else config.rhat_threshold for name in r_hat
    }
    return max(((r_hat[name] ** 2 - 1) / (threshold**2 - 1) for name, threshold in thresholds.items()), default=0)


def compute_r_hats(traces: Traces) -> dict[str, float]:
    """Return the R-hat of each traced quantity that is not constant."""
    return _compute_diagnostic_by_quantity(traces, _compute_rank_r_hat, 1 - WORST_NODE_FRACTION)


def compute_effective_sizes(traces: Traces) -> dict[str, float]:
    """Return the effective sample size of each traced quantity that is not constant."""
    return _compute_diagnostic_by_quantity(traces, _compute_effective_size, WORST_NODE_FRACTION)


def _compute_diagnostic_by_quantity(
    traces: Traces, diagnostic: Callable[[np.ndarray], np.ndarray], quantile: float
) -> dict[str, float]:
    """Apply `diagnostic` to the split chains of each quantity that is not constant, and return the values by name.

    Args:
        traces: The recorded values. With fewer than `MIN_RECORD_COUNT` records, the result is empty.
        diagnostic: Maps an array of shape (series, chain, record) to one value per series.
        quantile: The quantile of the monitored nodes' values to report as `infection_times`.
    """
    if len(traces.iterations) < MIN_RECORD_COUNT:
        return {}
    series = np.concatenate([np.array([*traces.quantities.values()]), traces.watched.transpose(2, 0, 1)])
    # A single chain is treated as two chains, each of which is split again.
    split_series = _split_chains(series if series.shape[1] > 1 else _split_chains(series))
    is_varying = (split_series != split_series[:, :1, :1]).any(axis=(1, 2))
    if not is_varying.any():
        return {}
    values = np.full(len(series), np.nan)
    # The within-chain variance is 0 if the chains are constant at different values.
    with np.errstate(divide="ignore", invalid="ignore"):
        values[is_varying] = np.minimum(diagnostic(split_series[is_varying].astype(float)), MAX_DIAGNOSTIC_VALUE)
    result = dict(zip(traces.quantities, values.tolist(), strict=False))
    node_values = np.sort(values[len(result) :][is_varying[len(result) :]])
    if node_count := len(node_values):
        result["infection_times"] = float(np.interp(quantile * (node_count - 1), np.arange(node_count), node_values))
    return {name: value for name, value in result.items() if not np.isnan(value)}


def _split_chains(series: np.ndarray) -> np.ndarray:
    """Split each chain of a (series, chain, record) array into two halves. An odd middle record is dropped."""
    half_length = series.shape[2] // 2
    return np.concatenate([series[..., :half_length], series[..., -half_length:]], axis=1)


def _compute_rank_r_hat(series: np.ndarray) -> np.ndarray:
    """Return the maximum of the rank-normalized R-hats of (series, chain, record) values and of their folded values.

    A folded value is the distance from the median. Its R-hat detects chains that differ only in scale, such as one
    that is stuck at the median (Vehtari et al., 2021).
    """
    values = series.reshape(len(series), -1).copy()
    order = np.argsort(values, axis=1)
    scores, folded_scores = np.empty((2, *values.shape))
    _assign_all_scores(values, order, _compute_normal_scores(values.shape[1]), scores, folded_scores)
    return np.fmax(*(_compute_split_r_hat(array.reshape(series.shape)) for array in (scores, folded_scores)))


@lru_cache(maxsize=8)
def _compute_normal_scores(count: int) -> np.ndarray:
    """Return Blom's normal scores of the ranks 1, 1.5, 2, ..., `count`. Half-integer ranks result from ties."""
    return np.asarray(ndtri((np.arange(2, 2 * count + 1) / 2 - 3 / 8) / (count + 1 / 4)))


@kernel
def _assign_all_scores(
    values: np.ndarray, order: np.ndarray, score_by_rank: np.ndarray, scores: np.ndarray, folded_scores: np.ndarray
) -> None:
    """Compute the normal scores of each row of `values` and of its folded values.

    The folded values need no second sort: their order is the merge of the sorted values below and above the median.

    Args:
        values: One row per series. Overwritten with the folded values.
        order: The argsort of each row of `values`. Overwritten with that of the folded values.
        score_by_rank: The result of `_compute_normal_scores` for the row length.
        scores: Output for the scores of `values`, with the same shape.
        folded_scores: Output for the scores of the folded values, with the same shape.
    """
    count = values.shape[1]
    for row in range(len(values)):
        row_values = values[row]
        row_order = order[row]
        _assign_scores(row_values, row_order, score_by_rank, scores[row])
        median = (row_values[row_order[(count - 1) // 2]] + row_values[row_order[count // 2]]) / 2
        for index in range(count):
            row_values[index] = abs(row_values[index] - median)
        merged_order = folded_scores[row]  # Scratch space for the indices, until they are copied to `row_order`.
        low = 0
        high = count - 1
        for rank in range(count - 1, -1, -1):
            is_low_larger = row_values[row_order[low]] > row_values[row_order[high]]
            merged_order[rank] = row_order[low if is_low_larger else high]
            low += is_low_larger
            high -= not is_low_larger
        for rank in range(count):
            row_order[rank] = merged_order[rank]
        _assign_scores(row_values, row_order, score_by_rank, folded_scores[row])


@device_function
def _assign_scores(values: np.ndarray, order: np.ndarray, score_by_rank: np.ndarray, scores: np.ndarray) -> None:
    """Write the normal score of each of `values`, which `order` sorts, to `scores`. Ties use their mean rank."""
    start = 0
    for stop in range(1, len(values) + 1):
        if stop == len(values) or values[order[stop]] != values[order[start]]:
            for rank in range(start, stop):
                scores[order[rank]] = score_by_rank[start + stop - 1]
            start = stop


def _compute_split_r_hat(series: np.ndarray) -> np.ndarray:
    """Return the R-hat of each series of a (series, chain, record) array whose chains are already split."""
    record_count = series.shape[2]
    chain_means = series.mean(axis=2)
    centered = series - chain_means[..., None]
    within_variance = np.einsum("scr,scr->s", centered, centered) / (series.shape[1] * (record_count - 1))
    return np.sqrt(chain_means.var(axis=1, ddof=1) / within_variance + (record_count - 1) / record_count)


def _compute_effective_size(series: np.ndarray) -> np.ndarray:
    """Return the effective sample size of the mean of each series of a (series, chain, record) array.

    This uses the initial monotone sequence estimator (Geyer, 1992): the autocorrelations are summed in pairs of
    consecutive lags, and the pair sums are made nonincreasing and truncated at the first that is not positive.
    """
    _, chain_count, record_count = series.shape
    chain_means = series.mean(axis=2)
    spectrum = np.fft.rfft((series - chain_means[..., None]).astype(np.float32), 2 * record_count)
    power = np.square(np.abs(spectrum), dtype=float).mean(axis=1)
    autocovariance = np.fft.irfft(power)[:, :record_count] / record_count
    within_variance = autocovariance[:, :1] * record_count / (record_count - 1)
    pooled_variance = autocovariance[:, :1] + chain_means.var(axis=1, ddof=1)[:, None]
    autocorrelation = 1 - (within_variance - autocovariance) / pooled_variance
    autocorrelation[:, 0] = 1
    even_terms = autocorrelation[:, : record_count - 1 : 2]
    pair_sums = np.minimum.accumulate(even_terms + autocorrelation[:, 1::2], axis=1)[:, :-1].clip(0)
    next_even_term = even_terms[np.arange(len(even_terms)), (pair_sums > 0).sum(axis=1)]
    autocorrelation_time = 2 * pair_sums.sum(axis=1) - 1 + next_even_term.clip(0)
    return chain_count * record_count / np.maximum(autocorrelation_time, 1 / np.log10(chain_count * record_count))
