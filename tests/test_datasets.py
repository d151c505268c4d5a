"""The downloader, against a server on this machine."""

import hashlib
import io
import os
import socket
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest
import torch
from torch_geometric.data import Data

from hermes_pl import InputError
from hermes_pl.benchmark import datasets
from hermes_pl.benchmark.datasets import load_dataset

NAME, PATH = "ba-sir", "synthetic/ba-sir.pt"


def saved(thing):
    torch.save(thing, buffer := io.BytesIO())
    return buffer.getvalue()


GOOD = saved(
    Data(
        edge_index=torch.tensor([[0, 1, 1, 2], [1, 0, 2, 1]]),
        y=torch.tensor([[1, 1, 1, 2, 2], [0, 0, 1, 1, 1], [0, 0, 0, 0, 2], [0, 0, 0, 0, 0]]),
    )
)


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.requests.append(self.path)
        if self.server.body is None:
            return self.send_error(404)
        self.send_response(200)
        self.send_header("Content-Length", str(len(self.server.body) + self.server.withheld))
        self.end_headers()
        self.wfile.write(self.server.body)

    def log_message(self, *_):
        pass


def publish(monkeypatch, content, name=NAME):
    monkeypatch.setitem(datasets.FILES, name, (datasets.FILES[name][0], hashlib.sha256(content).hexdigest()))


@pytest.fixture(autouse=True)
def server(monkeypatch, tmp_path):
    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        server.requests, server.body, server.withheld = [], GOOD, 0
        monkeypatch.setattr(datasets, "URL", f"http://127.0.0.1:{server.server_port}/input")
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
        monkeypatch.delenv("HERMES_PL_DATA", raising=False)
        publish(monkeypatch, GOOD)
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()


@pytest.fixture
def cached(tmp_path):
    return tmp_path / "cache" / "hermes_pl" / PATH


def test_a_download_becomes_a_case(server):
    case = load_dataset(NAME)
    assert server.requests == [f"/input/{PATH}"]
    assert case.edges.to_numpy().tolist() == [[0, 1], [1, 2]]
    assert [times.tolist() for times in case.history] == [[0, 2, 4, 5], [3, 5, 4, 5]]
    assert case.keywords == {"sources": 1, "model": "sir", "end": 4}
    assert case.snapshots.groupby("time")["state"].agg("".join).to_dict() == {2: "IISS", 4: "RIRS"}


def test_the_cache_is_used_until_it_is_damaged(server, cached):
    load_dataset(NAME)
    load_dataset(NAME)
    assert len(server.requests) == 1
    cached.write_bytes(GOOD[:100])
    load_dataset(NAME)
    assert len(server.requests) == 2
    assert list(cached.parent.iterdir()) == [cached] and cached.read_bytes() == GOOD


@pytest.mark.parametrize(
    ("body", "withheld", "cause"),
    [(GOOD[:100], len(GOOD) - 100, "IncompleteRead"), (GOOD[::-1], 0, "wrong SHA-256"), (None, 0, "404")],
    ids=["cut off", "corrupt", "missing"],
)
def test_a_bad_download_is_explained_and_not_kept(server, cached, tmp_path, body, withheld, cause):
    server.body, server.withheld = body, withheld
    with pytest.raises(InputError, match=cause) as raised:
        load_dataset(NAME)
    assert f"Download {datasets.URL}/{PATH} and put it at {cached}" in str(raised.value)
    assert not any(path.is_file() for path in tmp_path.rglob("*"))


def test_with_no_network_the_remedy_works(monkeypatch, cached):
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))  # holds the port without listening, so connections are refused
        monkeypatch.setattr(datasets, "URL", f"http://127.0.0.1:{deaf.getsockname()[1]}")
        with pytest.raises(InputError, match="HERMES_PL_DATA") as raised:
            load_dataset(NAME)
        assert f"Download {datasets.URL}/{PATH} and put it at {cached}" in str(raised.value)
        cached.parent.mkdir(parents=True, exist_ok=True)
        cached.write_bytes(GOOD)
        assert load_dataset(NAME).end == 4


def test_a_local_folder_is_checked_and_never_written(server, monkeypatch, tmp_path):
    monkeypatch.setenv("HERMES_PL_DATA", str(tmp_path))
    file = tmp_path / PATH
    with pytest.raises(InputError, match="is missing"):
        load_dataset(NAME)
    file.parent.mkdir()
    file.write_bytes(b"other")
    with pytest.raises(InputError, match="wrong SHA-256"):
        load_dataset(NAME)
    assert file.read_bytes() == b"other"
    file.write_bytes(GOOD)
    assert load_dataset(NAME).end == 4
    assert not server.requests


def test_a_pickle_cannot_run_code_even_with_the_right_checksum(server, monkeypatch, tmp_path):
    class Trap:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "sprung"),)

    server.body = saved(Data(y=Trap()))
    publish(monkeypatch, server.body)
    with pytest.raises(InputError, match="was not loaded"):
        load_dataset(NAME)
    assert not (tmp_path / "sprung").exists()


def test_retweets_become_an_outbreak_on_the_largest_component(server, monkeypatch):
    day = 86400
    rows = [(10, 20, 0), (20, 30, day - 1), (30, 20, 9 * day), (30, 40, day), (40, 50, 45 * day), (11, 12, day)]
    server.body = "".join(f"{a},{b},{1000 + time}\n" for a, b, time in rows).encode()
    publish(monkeypatch, server.body, "pol-si")
    case = load_dataset("pol-si")
    assert case.edges.to_numpy().tolist() == [[0, 1], [1, 2], [2, 3], [3, 4]]
    assert [times.tolist() for times in case.history] == [[0, 1, 1, 2, 41], [41] * 5]
    assert (case.model, case.times) == ("si", [20, 40])


def test_an_unknown_name_lists_the_names_without_loading_torch():
    code = "import sys; from hermes_pl.commands import main; print(main(sys.argv[1:]), 'torch' in sys.modules)"
    done = subprocess.run([sys.executable, "-c", code, "infer", "--dataset", "ba"], capture_output=True, text=True)
    assert done.stdout == "2 False\n"
    assert all(name in done.stderr for name in datasets.FILES)
