"""Running the parts of a benchmark, each in a fresh process so that its peak memory is its own."""

import csv
import logging
import multiprocessing
import os
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from importlib import import_module
from pathlib import Path
from typing import Any

import torch

from hermes_pl.backends.compiler.threads import limit_threads
from hermes_pl.errors import InputError
from hermes_pl.system.atomic import write_atomically

Rows = Iterator[tuple[str, float, str]]
"""What was measured, its value, and the unit."""

ComparisonRows = Iterator[tuple[str, float, float, str]]
"""The same with two values, which the suite's `COLUMNS` name. NaN is a value that was not measured."""


def run_parts(suite: str, folder: Path, device: str, only: list[str] | None, show: Callable[[str], None]) -> None:
    """Writes one CSV file a part."""
    names = list(_get_parts(suite))
    for name in sorted(set(only or []) - set(names)):
        raise InputError(f"{suite} has no part {name!r}. Its parts are {', '.join(names)}.")
    columns = getattr(import_module(f"hermes_pl.benchmark.{suite}"), "COLUMNS", ("value",))
    for name in only or names:
        show(f"{name:60}" + "".join(f" {column:>10}" for column in columns))
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
            try:
                rows = pool.submit(_measure_part, suite, name, device).result()
            except InputError as error:
                if only:
                    raise
                show(f"  left out: {error}")
                continue
        with write_atomically(folder / f"{name}.csv") as draft, draft.open("w", newline="", encoding="utf-8") as file:
            csv.writer(file).writerows([("measure", *columns, "unit"), *rows])
        for measure, *values, unit in rows:
            show(f"  {measure:58}" + "".join(f" {value:10.4g}" for value in values) + f" {unit}")


def _get_parts(suite: str) -> dict[str, Callable[[str], Rows | ComparisonRows]]:
    return import_module(f"hermes_pl.benchmark.{suite}").PARTS


def _measure_part(suite: str, name: str, device: str) -> list[tuple[Any, ...]]:
    logging.getLogger("pytorch_lightning.utilities.rank_zero").setLevel(logging.WARNING)
    return list(_get_parts(suite)[name](device))


def use_cores(count: int) -> None:
    """Limit the kernels and PyTorch to `count` threads."""
    limit_threads(count)
    torch.set_num_threads(count)


def seconds(work: Callable[[], Any], repeats: int = 1) -> float:
    """The least wall time of `repeats` calls."""
    times = []
    for _ in range(repeats):
        began = time.perf_counter()
        work()
        times.append(time.perf_counter() - began)
    return min(times)


def time_command(arguments: str, folder: str, repeats: int = 1, **environment: str) -> float:
    """Of Python with these arguments in `folder`, from start to exit."""
    command, variables = [sys.executable, *arguments.split()], os.environ | environment
    return seconds(
        partial(subprocess.run, command, check=True, capture_output=True, cwd=folder, env=variables), repeats
    )
