"""Tests that memory limits are detected, and that run_stage which exceeds them raises `InputError` early."""

import bz2
import gzip
import lzma
import subprocess
import sys
import tracemalloc
import zipfile

import networkx as nx
import numpy as np
import pandas as pd
import pytest

import hermes_pl
from hermes_pl import InputError
from hermes_pl.system import memory

MIB = 2**20


@pytest.fixture
def mock_cgroups(tmp_path, monkeypatch):
    """Return a function that mocks /proc/self/cgroup with `membership`, and the cgroup hierarchy with `files`."""

    def write_cgroup_files(membership, files):
        for name, text in (files | {"membership": membership}).items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(f"{text}\n")
        monkeypatch.setattr(memory, "_PROCESS_CGROUPS_PATH", tmp_path / "membership")
        monkeypatch.setattr(memory, "_CGROUP_ROOT", tmp_path)

    return write_cgroup_files


def build_cgroup_v2_files(directory, limit, used_bytes=0, cached_bytes=0):
    files = {"memory.max": limit, "memory.current": used_bytes, "memory.stat": f"anon 1\ninactive_file {cached_bytes}"}
    return {directory + name: text for name, text in files.items()}


CGROUP_V1_FILES = {"limit_in_bytes": 300 * MIB, "usage_in_bytes": 150 * MIB, "stat": f"total_inactive_file {50 * MIB}"}


@pytest.mark.parametrize(
    ("membership", "files"),
    [
        ("0::/", build_cgroup_v2_files("", 300 * MIB, 150 * MIB, 50 * MIB)),
        ("0::/job/step", build_cgroup_v2_files("job/", 200 * MIB) | build_cgroup_v2_files("job/step/", "max")),
        ("3:cpu:/\n4:memory:/docker/abc", {f"memory/memory.{name}": text for name, text in CGROUP_V1_FILES.items()}),
    ],
)
def test_available_memory_respects_the_cgroup_limit(mock_cgroups, membership, files):
    mock_cgroups(membership, files)
    assert memory.get_available_memory() == 200 * MIB


def test_every_stage_raises_input_error_above_the_memory_limit(mock_cgroups, case):
    mock_cgroups("0::/", build_cgroup_v2_files("", 100 * MIB))
    for run_stage in (
        lambda: hermes_pl.simulate(nodes=500_000),
        lambda: hermes_pl.reconstruct(nx.path_graph(9000), {900: {0: "I", 1: "S"}}, sources=1),
        lambda: hermes_pl.reconstruct(case.edges, case.snapshots, chains=100_000, **case.keywords),
        lambda: hermes_pl.OutbreakDataModule(case.edges, case.snapshots, batch_size=500, **case.keywords),
    ):
        with pytest.raises(InputError, match=r"0\.1 GiB is available"):
            run_stage()


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux enforces RLIMIT_AS")
def test_available_memory_respects_the_address_space_limit():
    code = "import resource as r; r.setrlimit(r.RLIMIT_AS, (2**28,) * 2)\n"
    code += "import hermes_pl.system.memory; print(hermes_pl.system.memory.get_available_memory())"
    assert 0 < int(subprocess.check_output([sys.executable, "-c", code])) < 2**28


@pytest.mark.parametrize("codec", [gzip, bz2, lzma])
def test_compressed_file_exceeding_memory_limit_raises_before_full_decompression(mock_cgroups, tmp_path, codec):
    mock_cgroups("0::/", build_cgroup_v2_files("", 500 * MIB))
    path = tmp_path / f"edges.csv.{ {gzip: 'gz', bz2: 'bz2', lzma: 'xz'}[codec] }"
    path.write_bytes(codec.compress(b"1,2\n" * MIB) * 2000)  # 8 GB when decompressed.
    tracemalloc.start()
    with pytest.raises(InputError, match=r"edges\.csv.*GiB of memory"):
        hermes_pl.reconstruct(path, {1: {1: "I", 2: "S"}}, sources=1)
    peak_bytes = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak_bytes < 250 * MIB


def test_xlsx_exceeding_memory_limit_raises_input_error(mock_cgroups, tmp_path):
    mock_cgroups("0::/", build_cgroup_v2_files("", 100 * MIB))
    with zipfile.ZipFile(tmp_path / "edges.xlsx", "w", zipfile.ZIP_DEFLATED) as workbook:
        workbook.writestr("xl/worksheets/sheet1.xml", " " * 50 * MIB)
    with pytest.raises(InputError, match="GiB of memory"):
        hermes_pl.reconstruct(tmp_path / "edges.xlsx", {1: {1: "I", 2: "S"}}, sources=1)


def test_large_group_fits_in_memory_unless_expanded_to_edges(mock_cgroups):
    mock_cgroups("0::/", build_cgroup_v2_files("", 200 * MIB))
    line_list = pd.DataFrame({"node": range(1100), "infected": np.arange(1100) % 5 + 1, "town": "a"})
    keywords = {"groups": ["town"], "sources": 1, "population": "closed", "steps": 2}
    with pytest.raises(InputError, match=r"0\.3 GiB"):
        hermes_pl.reconstruct(None, line_list, method="paper", **keywords)
    assert len(hermes_pl.reconstruct(None, line_list, **keywords).nodes) == 1100
