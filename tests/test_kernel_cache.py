"""Test kernel compilation, and the on-disk cache's invalidation and recovery from corruption."""

import errno
import gc
import os
import shutil
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numba
import pytest
from numba.core.caching import IndexDataCacheFile

from hermes_pl.backends.compiler import jit
from hermes_pl.backends.compiler.cache import VerifiedCacheFile, guard_cache
from hermes_pl.backends.compiler.pipelines import KernelCompiler
from hermes_pl.data import History
from hermes_pl.model.progression import is_infectious

# The kernel depends on `FACTOR` only indirectly, through the module of the device function.
KERNEL_MODULE_SOURCE = """
from hermes_pl.backends.compiler.jit import kernel
from hermes_pl.probe_middle import scale_value

@kernel
def run_probe(x):
    return scale_value(x)
"""
DEVICE_FUNCTION_MODULE_SOURCE = """
from hermes_pl.backends.compiler.jit import device_function
from hermes_pl.probe_constants import (
    FACTOR,
)

@device_function
def scale_value(x):
    return FACTOR * x
"""


def test_editing_imported_constant_recompiles_kernel_and_reports_it(tmp_path):
    package_directory = tmp_path / "hermes_pl"
    shutil.copytree(
        Path(__file__).parents[1] / "hermes_pl", package_directory, ignore=shutil.ignore_patterns("__pycache__")
    )
    (package_directory / "probe.py").write_text(KERNEL_MODULE_SOURCE)
    (package_directory / "probe_middle.py").write_text(DEVICE_FUNCTION_MODULE_SOURCE)

    def run_in_subprocess(factor):
        """Return the kernel's result, its cache hit count and the number of compilation messages."""
        (package_directory / "probe_constants.py").write_text(f"FACTOR = {factor}\n")
        code = "from hermes_pl.probe import run_probe; print(run_probe(1), len(run_probe.stats.cache_hits))"
        environment = os.environ | {"PYTHONDONTWRITEBYTECODE": "1"}
        process = subprocess.run(
            [sys.executable, "-c", code], cwd=tmp_path, env=environment, text=True, capture_output=True
        )
        return *process.stdout.split(), process.stderr.count("Compiling")

    assert [run_in_subprocess(factor) for factor in (2, 2, 3)] == [("2", "0", 1), ("2", "1", 0), ("3", "0", 1)]


def test_sweep_fingerprint_changes_only_with_its_dependencies(monkeypatch):
    read_source = jit._read_source
    compute_fingerprint = jit.compute_fingerprint.__wrapped__
    original_fingerprint = compute_fingerprint("hermes_pl.mcmc.updates.sweep")
    for edited_module, is_dependency in (
        ("model.parameters", True),
        ("simd", True),
        ("data.contacts", True),
        ("api", False),
    ):
        monkeypatch.setattr(
            jit,
            "_read_source",
            lambda name, edited_module=edited_module: read_source(name) + "#" * name.endswith(edited_module),
        )
        assert (compute_fingerprint("hermes_pl.mcmc.updates.sweep") != original_fingerprint) == is_dependency


def test_garbage_collector_is_enabled_after_failed_compilation():
    with pytest.raises(numba.TypingError):
        numba.njit(lambda x: x.missing_attribute, pipeline_class=KernelCompiler)(1)
    assert gc.isenabled()


def test_device_function_is_callable_from_njit_after_kernel_compilation():
    def call_device_function(times, step):
        return is_infectious(times, step)

    times = History(2.0, 5.0)
    kernel = numba.njit(call_device_function, _nrt=False, no_cfunc_wrapper=True, pipeline_class=KernelCompiler)
    for function in (kernel, numba.njit(call_device_function)):
        assert [function(times, step) for step in (1.0, 2.0, 5.0)] == [False, True, False]


def double_value(value):
    return 2 * value


@pytest.fixture
def compile_double(tmp_path, monkeypatch):
    """Return a function that builds a new dispatcher over one cache directory, as each process does."""
    monkeypatch.setattr(numba.config, "CACHE_DIR", str(tmp_path))
    return lambda: guard_cache(numba.njit(cache=True)(double_value))


@pytest.mark.parametrize("suffix", ["nbi", "nbc"])
@pytest.mark.parametrize("corruption", ["empty", "truncated", "flipped"])
def test_corrupt_cache_file_is_recompiled_and_replaced(compile_double, tmp_path, suffix, corruption):
    assert compile_double()(2) == 4
    (path,) = tmp_path.rglob(f"*.{suffix}")
    content = path.read_bytes()
    first_half = content[: len(content) // 2]
    flipped = (
        first_half + bytes(255 - byte for byte in content[len(first_half) :][:16]) + content[len(first_half) + 16 :]
    )
    path.write_bytes({"empty": b"", "truncated": first_half, "flipped": flipped}[corruption])
    for expected_hit_count in (0, 1):
        dispatcher = compile_double()
        assert dispatcher(2) == 4 and len(dispatcher.stats.cache_hits) == expected_hit_count


def test_swapped_cache_files_are_recompiled(compile_double, tmp_path):
    assert (compile_double()(2), compile_double()(0.25)) == (4, 0.5)
    first, second = tmp_path.rglob("*.nbc")
    first_content = first.read_bytes()
    first.write_bytes(second.read_bytes())
    second.write_bytes(first_content)
    dispatcher = compile_double()
    assert (dispatcher(2), dispatcher(0.25)) == (4, 0.5) and not dispatcher.stats.cache_hits


def test_cache_write_error_is_not_fatal(compile_double, monkeypatch):
    def raise_disk_full(*arguments):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(IndexDataCacheFile, "_open_for_write", raise_disk_full)
    assert compile_double()(2) == 4


def test_concurrent_writers_keep_every_cache_entry(tmp_path, monkeypatch):
    save_index = IndexDataCacheFile._save_index
    monkeypatch.setattr(
        IndexDataCacheFile, "_save_index", lambda *arguments: time.sleep(0.02) or save_index(*arguments)
    )

    def open_cache():
        return VerifiedCacheFile(IndexDataCacheFile(str(tmp_path), "kernel", source_stamp=0))

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda key: open_cache().save(key, f"code {key}"), range(4)))
    assert [open_cache().load(key) for key in range(4)] == [f"code {key}" for key in range(4)]
