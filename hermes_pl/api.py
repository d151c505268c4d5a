"""The public functions that reconstruct outbreaks from a user's input."""

import time
from collections.abc import Iterator
from typing import Any

from hermes_pl.io import read, read_many
from hermes_pl.multi_outbreak import MultiOutbreakRunner
from hermes_pl.options import SamplingOptions, split_keywords
from hermes_pl.pipeline import run_inference
from hermes_pl.reconstruction import Reconstruction


def reconstruct(graph: Any, observations: Any, **keywords: Any) -> Reconstruction:
    """Reconstruct the history of one outbreak.

    Args:
        graph: A path, a DataFrame, a networkx graph, a PyG `Data`, an `edge_index` or a SciPy sparse matrix.
        observations: A path, a DataFrame, or a dict that maps each time to either a dict of states by node or a tensor
            of states.
        **keywords: The fields of `InputOptions` and `SamplingOptions`.

    Raises:
        InputError: If the input or an option is invalid.
    """
    start_time = time.perf_counter()
    input_options, sampling_options = split_keywords(keywords, SamplingOptions)
    return run_inference(read(graph, observations, input_options), sampling_options, start_time=start_time)


def reconstruct_many(graph: Any, observations: Any, **keywords: Any) -> Iterator[tuple[Any, Reconstruction]]:
    """Yield `(label, Reconstruction)` for each value of the observations' `outbreak` or `cascade` column.

    The arguments are those of `reconstruct`. The graph and the checkpoint are loaded once. After Ctrl-C, the iterator
    yields the interrupted outbreak's partial result and stops. With `distributed`, the outbreaks are partitioned among
    the processes, and each process yields only those assigned to it.
    """
    input_options, sampling_options = split_keywords(keywords, SamplingOptions)
    runner = MultiOutbreakRunner(read_many(graph, observations, input_options), sampling_options)
    for outbreak_index in runner.local_outbreak_indices:
        result = runner.solve(outbreak_index)
        yield runner.outbreaks.labels[outbreak_index], result
        if result.posterior.cut_short:
            return
