"""The output manifest: which files in a directory belong to a result, and whether their checksums match.

This module has no slow imports, so that an output directory can be validated at startup.
"""

import hashlib
import json
import zipfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

from hermes_pl.errors import InputError
from hermes_pl.system.atomic import require_writable

SUMMARY = "summary.json"  # Also the manifest: it lists the result's files and their checksums.
ARCHIVE = "reconstruction.npz"
REPORT = "report.html"
STAGING = ".hermes-pl-saving"  # Subdirectory in which files are written before they are moved to the output directory.
LOCK = ".hermes-pl.lock"
CUT_SHORT = "cut-short"  # Subdirectory for an interrupted result, if the directory contains an uninterrupted one.
TABLES = ("nodes", "history", "transmissions", "onward_infections", "curves")
FILES = (*(f"{name}.csv" for name in TABLES), "probabilities.npz", ARCHIVE, REPORT, SUMMARY)
"""In the order in which they leave `STAGING`. The summary is last, so its presence marks a complete save."""


def read_summary(directory: Path) -> dict[str, Any] | None:
    """Return the summary of the result in `directory`, or None if it is missing or invalid."""
    return _parse_summary((directory / SUMMARY).read_bytes)


def read_archived_summary(directory: Path) -> dict[str, Any] | None:
    """Return the archive's copy of the summary, or None. The copy exists from format 2 and lacks only the checksums."""
    return _parse_summary(lambda: zipfile.Path(directory / ARCHIVE, SUMMARY).read_bytes())


def _parse_summary(read_bytes: Callable[[], bytes]) -> dict[str, Any] | None:
    """Parse the JSON from `read_bytes`. Return None if it cannot be read or is not a result's summary."""
    try:
        summary = json.loads(read_bytes())
    except OSError, ValueError, KeyError, zipfile.BadZipFile:
        return None
    match summary:
        case {"format_version": int(), "files": list()}:
            return summary
    return None


def matches_archive(directory: Path, summary: dict[str, Any]) -> bool:
    """Return whether `summary` equals the archive's copy in every key of that copy."""
    archived = read_archived_summary(directory)
    return archived is not None and all(summary.get(key) == value for key, value in archived.items())


def compute_checksums(directory: Path, file_names: list[str]) -> dict[str, str]:
    """Return the checksum of each file in `file_names` that exists, except the summary, which stores them."""
    return {
        name: compute_checksum(directory / name)
        for name in file_names
        if name != SUMMARY and (directory / name).is_file()
    }


def compute_checksum(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def read_verified_summary(directory: Path) -> dict[str, Any] | None:
    """Return the summary if it matches the archive and every file matches its checksum, and otherwise None."""
    summary = read_summary(directory)
    if summary is None or not matches_archive(directory, summary):
        return None
    return summary if summary.get("checksums") == compute_checksums(directory, summary["files"]) else None


def was_interrupted(directory: Path) -> bool | None:
    """Return whether the result in `directory` is from an interrupted run, or None if there is no result."""
    match read_summary(directory) or read_archived_summary(directory):
        case {"diagnostics": {"cut_short": bool(cut_short)}}:
            return cut_short
    return None


def list_replaceable_files(directory: Path) -> list[Path]:
    """Return the files of a previous result in `directory`, in the order of `FILES`.

    Raises:
        InputError: If `directory` is not writable, or saving would overwrite a file that no manifest lists.
    """
    require_writable(directory, "The result")
    existing_paths = [directory / name for name in FILES if (directory / name).exists()]
    # The staged summary is the manifest of a save that is in progress or was interrupted. It is read first so that a
    # concurrent save cannot move it between the two reads without being seen.
    summaries = read_summary(directory / STAGING), read_summary(directory) or read_archived_summary(directory)
    manifest_names = [name for summary in summaries if summary for name in summary["files"]]
    for path in existing_paths:
        if path.name not in manifest_names:
            raise InputError(
                f"{path} was not written by hermes_pl, or the {SUMMARY} that says so is damaged, and saving would "
                "replace it. Give another folder."
            )
    return existing_paths
