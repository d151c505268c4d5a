"""The twelve benchmark sets, as published with DITTO (Qiu et al., KDD 2023). Heavy imports wait for a good file."""

import io
import os
import pickle
from pathlib import Path
from typing import TYPE_CHECKING

from hermes_pl.errors import InputError

if TYPE_CHECKING:
    import numpy as np

    from hermes_pl.synthetic.cases import Case

URL = "https://raw.githubusercontent.com/q-rz/KDD23-DITTO/339f2d56be45917ac4d5a4cde33b773c81070fac/input"
FILES = {
    "ba-si": ("synthetic/ba-si.pt", "6491d7f85a0a85424a51ecae34a8a0577affecdf86e5c60dfb8f7c38b7a77e55"),
    "er-si": ("synthetic/er-si.pt", "f8a6ea6ccf9d21a3955482167157ba113633f0bafa0fb0917486baa857b565c1"),
    "oregon2-si": ("oregon2/oregon2-si.pt", "04d6c8f38f5f12000e1e3373b9f4032f0905f2641da148233b8a87aa190c3b28"),
    "prost-si": ("prost/prost-si.pt", "60ce5ed1eb3b34ab5dbc287358b42135b2e002ed30f9deb3ea14144f975268dc"),
    "farmers-si": ("farmers/farmers-si.pt", "aac54ed82a6c6ca8577cd7d912df9ce1e1b65c6d36519451e8939d03244ec3eb"),
    "pol-si": ("pol/rt-pol.txt", "41baed847075d492cd78e8e0a8a5aaf2be02b8b02257c13cf41b389e37db7f8a"),
    "ba-sir": ("synthetic/ba-sir.pt", "2d388efd6865bba84685934c80ac55c1cb358c9ada5ece5934dea879551f227b"),
    "er-sir": ("synthetic/er-sir.pt", "71c1edf9f343bea4217260247a959599fef9fa199705a755da35289ebfbd5e67"),
    "oregon2-sir": ("oregon2/oregon2-sir.pt", "3a6925665d8c9b80a27730a2240e4967c9436360609290362751943082d889ff"),
    "prost-sir": ("prost/prost-sir.pt", "67c5f62ec1e08b5e2c12c228b52f3a3a8ec8f16be1b38e06cda67023716b629a"),
    "covid-sir": ("covid/covid-sir.pt", "2eb4fb7d46fcb5680bb4034a577a3a652bb475202230b0ea1d6d6d3b54063ee7"),
    "heb-sir": ("heb/heb-sir.pt", "943ff7b3cd09fa2b011f7e5dfe7deaae713d1b0bb45442c305c7249bdae1ecf7"),
}
"""Each set's path under `URL`, and its SHA-256."""

POL_DAYS, DAY_SECONDS = 40, 86400


def load_dataset(name: str) -> Case:
    """The set, observed half way and at the end. It is downloaded once, unless `HERMES_PL_DATA` names a folder."""
    check_name(name)
    path, checksum = FILES[name]
    content = download(f"{URL}/{path}", path, checksum)

    import numpy as np
    import pandas as pd

    from hermes_pl.data import History
    from hermes_pl.synthetic.cases import Case

    arcs, states = _from_graph_data(content, path) if path.endswith(".pt") else _from_retweets(content)
    edges = pd.DataFrame(np.unique(np.sort(arcs, axis=1), axis=0), columns=["source", "target"])
    history = History(*((states < state).sum(axis=1).astype(np.int16) for state in (1, 2)))
    end = states.shape[1] - 1
    return Case(edges, pd.RangeIndex(len(states)), history, end, name.rpartition("-")[2], [end // 2, end])


def check_name(name: str) -> None:
    if name not in FILES:
        raise InputError(f"There is no data set {name!r}. The sets are {', '.join(FILES)}.")


def download(url: str, path: str, checksum: str) -> bytes:
    """The file's bytes, checked on every use: the user's folder is only read, and a damaged cache is filled again."""
    import pooch

    own = os.environ.get("HERMES_PL_DATA")
    cache = Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache", "hermes_pl")
    file = Path(own or cache, path).expanduser()
    remedy = f"Download {url} and put it at {file}"
    if own:
        if not file.is_file() or pooch.file_hash(str(file)) != checksum:
            fault = "has the wrong SHA-256" if file.is_file() else "is missing"
            raise InputError(f"HERMES_PL_DATA is set, and {path} {fault} there. {remedy}, or unset HERMES_PL_DATA.")
        return file.read_bytes()
    remedy += f", or at {path} in a folder that HERMES_PL_DATA names."
    try:
        pooch.retrieve(url, checksum, file.name, file.parent)
    except OSError as error:
        raise InputError(f"The download of {path} failed: {error}. {remedy}") from error
    except ValueError as error:
        raise InputError(f"The download of {path} has the wrong SHA-256, and was not kept. {remedy}") from error
    return file.read_bytes()


def _from_graph_data(content: bytes, path: str) -> tuple[np.ndarray, np.ndarray]:
    """The arcs, and the (node, time) states 0, 1, 2, of a saved PyG `Data`."""
    import torch

    from hermes_pl.system.pyg import Data, DataEdgeAttr, DataTensorAttr, GlobalStorage

    try:
        with torch.serialization.safe_globals([Data, DataEdgeAttr, DataTensorAttr, GlobalStorage]):
            data = torch.load(io.BytesIO(content), map_location="cpu", weights_only=True)
    except pickle.UnpicklingError as error:
        raise InputError(f"{path} holds more than a graph and its tensors, so it was not loaded.") from error
    return data.edge_index.numpy().T, data.y.numpy()


def _from_retweets(content: bytes) -> tuple[np.ndarray, np.ndarray]:
    """The same from rows of `from,to,unix time`, for the largest component, by DITTO's rules."""
    import numpy as np
    import pandas as pd
    from scipy.sparse import coo_array
    from scipy.sparse.csgraph import connected_components

    rows = np.loadtxt(io.BytesIO(content), np.int64, delimiter=",")
    numbers, users = pd.factorize(rows[:, :2].ravel())
    arcs, days = numbers.reshape(-1, 2), (rows[:, 2] - rows[:, 2].min()) // DAY_SECONDS + 1
    infection = np.full(len(users), POL_DAYS + 1)
    np.minimum.at(infection, arcs.ravel(), days.repeat(2))
    infection[np.setdiff1d(arcs[:, 0], arcs[:, 1])] = 0  # no row leads to them, so they are the sources
    _, component = connected_components(coo_array((np.ones(len(arcs)), arcs.T), (len(users),) * 2), directed=False)
    kept = component == np.bincount(component).argmax()
    return (kept.cumsum() - 1)[arcs[kept[arcs[:, 0]]]], np.arange(POL_DAYS + 1) >= infection[kept, None]
