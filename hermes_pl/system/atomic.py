"""Atomic file writes, and checks of output directories."""

import os
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from hermes_pl.errors import InputError


def require_writable(directory: str | os.PathLike[str], description: str) -> None:
    """Raise `InputError` if `directory` cannot be created or written to, so that a run fails before it starts.

    `description` names the output at the start of the error message, as in "The traces".
    """
    nearest_existing = next(
        path for path in (Path(directory), *Path(directory).absolute().parents) if os.path.lexists(path)
    )
    if not (nearest_existing.is_dir() and os.access(nearest_existing, os.W_OK)):
        raise InputError(
            f"{description} cannot be written to {directory}: {nearest_existing} is not a writable folder."
        )


@contextmanager
def add_path_to_os_error(path: str | os.PathLike[str]) -> Iterator[None]:
    """Set `path` as the `filename` of an `OSError` that has none, such as the error for a full disk."""
    try:
        yield
    except OSError as error:
        if error.errno and not error.filename:
            error.filename = str(path)
        raise


@contextmanager
def write_atomically(path: str | os.PathLike[str]) -> Iterator[Path]:
    """Yield a temporary path to write to. That file replaces `path` only if the block raises no exception."""
    path = Path(path)
    path.parent.mkdir(parents=True, exist_ok=True)
    temporary_path = path.with_name(f".draft-{uuid.uuid4().hex}-{path.name}")
    try:
        with add_path_to_os_error(path):
            yield temporary_path
            with temporary_path.open("rb+") as file:
                os.fsync(file.fileno())
        temporary_path.replace(path)
    finally:
        temporary_path.unlink(missing_ok=True)
