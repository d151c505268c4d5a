"""Finding sources under the protocol of GraphSL (github.com/xianggebenben/GraphSL), on four of its graphs.

A tenth of the nodes are sources, drawn from the best-connected 15%. Each of 100 such sets spreads ten times for nine
steps, and a method sees how often each node was reached. It trains on 60 sets, of which it is told the sources.
"""

import io
import pickle
import tempfile
from typing import Any

import numpy as np
import pandas as pd
import scipy.sparse as sp
from scipy.sparse.csgraph import laplacian
from scipy.sparse.linalg import splu

from hermes_pl.api import reconstruct_many
from hermes_pl.benchmark.datasets import download
from hermes_pl.benchmark.learning.spreading import Rule, last_snapshots, line_list, spread
from hermes_pl.benchmark.parts import Rows
from hermes_pl.synthetic.scores import source_scores

URL = "https://raw.githubusercontent.com/xianggebenben/GraphSL/39c52402eff62970ad960fecfdeeb9efd61f4e44/data"
GRAPHS = {
    "karate": "adf5f2768eaf4b94115c00832735d5f220b8d9fe423b5135ea041d9e4a2b38d8",
    "jazz": "20aa843f44d5683d8c457116ab802ec0d58ea43870a6b68dfd8bb5a1d642ff89",
    "cora_ml": "7c52ec4a14315198bf70cc5d69228538d18c4468ca0a0359a3960d04da180487",
    "power_grid": "bea3922b37f15ab0c452467edae4a0e6ca131f91c54699793c3506e21cb80ea0",
}
"""Each file's SHA-256."""

SETS, TRAINING_SETS, REPEATS, END = 100, 60, 10, 9
SOURCE_SHARE, SPARE_SHARE = 0.1, 0.05
INFECTION, RECOVERY, THRESHOLD = 0.1, 0.005, 0.5
ALPHAS = (0.001, 0.01, 0.1, 0.45)  # that LPSI chooses from
TRAINING: dict[str, Any] = {"steps": 100, "batch_size": 4}
ITERATIONS = 128


def localise(graph: str, device: str) -> Rows:
    adjacency = _adjacency(graph)
    nodes, degree, rng = adjacency.shape[0], adjacency.sum(axis=1), np.random.default_rng(0)
    count = int(SOURCE_SHARE * nodes)
    able = np.argsort(-degree, kind="stable")[: count + int(SPARE_SHARE * nodes)]
    for kind in ("IC", "LT", "SI", "SIR"):
        sets = [rng.choice(able, count, replace=False) for _ in range(SETS)]
        runs = np.array(
            [[spread(_rule(kind, adjacency, rng), nodes, each, END, rng) for _ in range(REPEATS)] for each in sets]
        )
        is_source, reached = runs[:, 0] == 0, (runs <= END).mean(axis=1)
        ours = _ours(adjacency, runs[:, 0], reached == 1, device)
        ranked: dict[str, Any] = {
            "degree": [degree] * (SETS - TRAINING_SETS),
            "LPSI": _lpsi(adjacency, is_source, reached),
            **ours,
        }
        for method, scores in ranked.items():
            found = pd.DataFrame(map(source_scores, is_source[TRAINING_SETS:], scores, strict=True)).mean()
            yield f"{kind}, {method}: precision", found["source_precision"], ""
            yield f"{kind}, {method}: AUC", found["source_auc"], ""


def _rule(kind: str, adjacency: sp.csr_array, rng: np.random.Generator) -> Rule:
    lasts = rng.geometric(RECOVERY, adjacency.shape[0]) if kind == "SIR" else 1 if kind == "IC" else END + 1

    def rule(times: np.ndarray, now: int) -> np.ndarray:
        exposure = adjacency @ ((times < now) & (now <= times + lasts))
        if kind == "LT":
            return (exposure > 0) & (exposure >= THRESHOLD * np.diff(adjacency.indptr))
        return 1 - (1 - (THRESHOLD if kind == "IC" else INFECTION)) ** exposure

    return rule


def _ours(adjacency: sp.csr_array, times: np.ndarray, always: np.ndarray, device: str) -> dict[str, list[np.ndarray]]:
    """Sees the first run's snapshot, and rules out as sources the nodes that some run missed. No other time is told."""
    from hermes_pl.training.fit import train

    past = line_list(times[:TRAINING_SETS], END)
    later = (past.pop("infected") > 0).astype(int)
    past = past.assign(infected_min=later, infected_max=END * later, source_weight=1 * always[past.outbreak, past.node])
    seen = last_snapshots(times[TRAINING_SETS:], END).assign(source_weight=1 * always[TRAINING_SETS:].ravel())
    keywords = {"sources": int((times[0] == 0).sum()), "never": "none"}

    def chances(checkpoint: Any) -> list[np.ndarray]:
        results = reconstruct_many(adjacency, seen, checkpoint=checkpoint, steps=ITERATIONS, device=device, **keywords)
        return [result.nodes["source_probability"].to_numpy() for _, result in results]

    with tempfile.TemporaryDirectory() as folder:
        best = train(
            adjacency, seen, histories=past, out=folder, trainer={"accelerator": "cpu"}, **TRAINING, **keywords
        )
        return {"untrained": chances(None), "trained": chances(best)}


def _lpsi(adjacency: sp.csr_array, is_source: np.ndarray, reached: np.ndarray) -> np.ndarray:
    """Label propagation as published or in GraphSL's form, whichever has the best AUC on the training sets."""
    identity, normed = sp.eye_array(adjacency.shape[0]), laplacian(adjacency, normed=True)
    forms = (identity - normed, 2 * reached - 1), (normed, reached)
    scores = [splu(sp.csc_array(identity - alpha * matrix)).solve(y.T).T for matrix, y in forms for alpha in ALPHAS]

    def training_auc(each: np.ndarray) -> float:
        return sum(source_scores(is_source[k], each[k])["source_auc"] for k in range(TRAINING_SETS))

    return max(scores, key=training_auc)[TRAINING_SETS:]


class _Matrices(pickle.Unpickler):
    """The files are pickles. This makes sparse matrices of them, and runs nothing else."""

    def find_class(self, module: str, name: str) -> Any:
        allowed: dict[str, Any] = {"csr_matrix": sp.csr_matrix, "ndarray": np.ndarray, "dtype": np.dtype}
        allowed["_reconstruct"] = np.zeros(0).__reduce__()[0]
        if name not in allowed:
            raise pickle.UnpicklingError(f"{module}.{name} is not part of a matrix")
        return allowed[name]


def _adjacency(graph: str) -> sp.csr_array:
    content = download(f"{URL}/{graph}", f"graphsl/{graph}", GRAPHS[graph])
    matrix = sp.csr_array(_Matrices(io.BytesIO(content)).load()["adj_mat"])
    return ((matrix + matrix.T) > 0).astype(float)
