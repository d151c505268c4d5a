"""Saving a result to a directory, and loading it."""

import json
import shutil
import zipfile
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from filelock import FileLock

from hermes_pl.backends.compiler.threads import count_cores
from hermes_pl.errors import InputError
from hermes_pl.results.archive import read_archive, write_archive
from hermes_pl.results.manifest import (
    ARCHIVE,
    CUT_SHORT,
    FILES,
    LOCK,
    REPORT,
    STAGING,
    SUMMARY,
    TABLES,
    compute_checksum,
    list_replaceable_files,
    matches_archive,
    read_summary,
    was_interrupted,
)
from hermes_pl.results.result import Result
from hermes_pl.results.schema import FORMAT_VERSION, validate_summary
from hermes_pl.results.tables import write_table
from hermes_pl.system.atomic import add_path_to_os_error

ReportRenderer = Callable[[Result, Path], str]
"""Returns the HTML report of a result, given the directory in which the report will be stored."""


def save_result(result: Result, directory: Path, render_report: ReportRenderer | None) -> Path:
    """Save `result`, replacing any previous result, and return the directory that contains it.

    A file lock serializes concurrent saves to one directory, and the last one wins.

    Args:
        result: The result to save. If its run was interrupted and `directory` contains an uninterrupted result, it is
            saved to the subdirectory `CUT_SHORT` instead.
        directory: The output directory, which is created if necessary.
        render_report: The report's renderer, or None to omit the report.
    """
    list_replaceable_files(directory)  # Raises before anything is created if saving would overwrite a user's file.
    directory.mkdir(parents=True, exist_ok=True)
    with FileLock(directory / LOCK), add_path_to_os_error(directory):
        if result.posterior.cut_short and was_interrupted(directory) is False:
            return save_result(result, directory / CUT_SHORT, render_report)
        _replace_result(result, directory, render_report)
        if was_interrupted(directory / CUT_SHORT):
            _remove_result(directory / CUT_SHORT)
    return directory


def _replace_result(result: Result, directory: Path, render_report: ReportRenderer | None) -> None:
    """Write all files to a staging directory, delete the previous result's files, and then move the new ones in.

    In this order, `directory` never contains files from two results.
    """
    previous_files = list_replaceable_files(directory)
    staging_directory = directory / STAGING
    file_names = [name for name in FILES if render_report or name != REPORT]
    staging_directory.mkdir(exist_ok=True)
    try:
        _write_files(result, staging_directory, file_names, render_report)
    except BaseException:
        # Files without a summary remain from an interrupted save. The staged summary is their only manifest, so it
        # must be kept in that case.
        if not previous_files or read_summary(directory):
            shutil.rmtree(staging_directory)
        raise
    for path in reversed(previous_files):
        path.unlink()
    for name in file_names:
        (staging_directory / name).replace(directory / name)
    shutil.rmtree(staging_directory)


def _remove_result(directory: Path) -> None:
    """Delete a result's files, and also `directory` unless the user has added files to it."""
    with suppress(InputError, OSError):
        for path in (*reversed(list_replaceable_files(directory)), directory / LOCK):
            path.unlink(missing_ok=True)
        directory.rmdir()


def _write_files(
    result: Result, staging_directory: Path, file_names: list[str], render_report: ReportRenderer | None
) -> None:
    """Write the result's files to `staging_directory`, ending with the summary, which contains their checksums.

    Worker threads write each file while the calling thread computes the contents of the next.
    """
    executor = ThreadPoolExecutor(count_cores())
    checksum_futures = dict[str, Future[str]]()

    def submit_write(name: str, write_file: Callable[[Path], object]) -> None:
        checksum_futures[name] = executor.submit(_write_and_hash_file, write_file, staging_directory / name)

    try:
        submit_write("probabilities.npz", partial(np.savez, probabilities=result.probabilities))
        for name in TABLES:
            submit_write(f"{name}.csv", partial(_write_rounded_table, getattr(result, name), name != "transmissions"))
        summary = result.summary | {"format_version": FORMAT_VERSION, "files": file_names}
        submit_write(ARCHIVE, partial(_write_archive_with_summary, result, summary))
        if render_report:
            submit_write(
                REPORT, partial(Path.write_text, data=render_report(result, staging_directory.parent), encoding="utf-8")
            )
        checksums = {name: checksum_futures[name].result() for name in file_names if name != SUMMARY}
    finally:
        executor.shutdown(cancel_futures=True)
    (staging_directory / SUMMARY).write_text(json.dumps(summary | {"checksums": checksums}, indent=2), encoding="utf-8")


def _write_and_hash_file(write_file: Callable[[Path], object], path: Path) -> str:
    write_file(path)
    return compute_checksum(path)


def _write_rounded_table(table: pd.DataFrame | pd.Series, include_index: bool, path: Path) -> None:
    """Write `table` as CSV, rounding all float columns except those that contain node labels."""
    table = pd.DataFrame(table)
    write_table(table, path, include_index, [name for name in table if name not in ("infector", "infectee")])


def _write_archive_with_summary(result: Result, summary: dict[str, Any], path: Path) -> None:
    write_archive(result, path)
    with zipfile.ZipFile(path, "a") as archive:
        archive.writestr(zipfile.ZipInfo(SUMMARY), json.dumps(summary))


def load_result[R: Result](result_class: type[R], directory: Path) -> R:
    """Load the result in `directory` as a `result_class`.

    Raises:
        InputError: If the result is missing or corrupt, or its format is newer than `FORMAT_VERSION`.
    """
    summary = read_summary(directory)
    if summary is None:
        raise InputError(f"{directory} holds no complete result: its {SUMMARY} is missing, damaged or not ours.")
    if summary["format_version"] > FORMAT_VERSION:
        raise InputError(
            f"{directory} has result format {summary['format_version']}, "
            f"and this release reads up to {FORMAT_VERSION}. Upgrade hermes_pl."
        )
    hint = "Copy the folder again, or run anew."
    validate_summary(summary, directory / SUMMARY, hint)
    try:
        result = read_archive(
            result_class,
            directory / ARCHIVE,
            {key: value for key, value in summary.items() if key not in ("files", "checksums")},
        )
    except (OSError, ValueError, KeyError, EOFError, zipfile.BadZipFile) as error:
        raise InputError(f"{directory / ARCHIVE} is missing or damaged. {hint}") from error
    if summary["format_version"] > 1 and not matches_archive(directory, summary):
        raise InputError(f"{directory / SUMMARY} is damaged, or is not from the same run as {ARCHIVE}. {hint}")
    return result
