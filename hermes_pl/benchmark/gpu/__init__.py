"""`hermes-pl benchmark gpu`: each score and time on a GPU, beside that of the same host's CPU. Times are warm."""

from functools import partial

from hermes_pl.benchmark.gpu import real_data, throughput

COLUMNS = ("gpu", "cpu")
PARTS = {
    **{name: partial(real_data.train_and_reconstruct, name) for name in real_data.DATA_SETS},
    "training": throughput.time_training,
    "algorithm-1": throughput.time_paper_method,
    "sweeps": throughput.time_sweeps,
    "million": throughput.time_million_nodes,
}
