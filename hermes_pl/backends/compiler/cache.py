"""Error handling for Numba's on-disk cache, so that a cache failure only causes a recompilation.

This module depends on Numba's private API.
"""

import pickle
import zlib
from contextlib import suppress
from functools import partial
from typing import Any

from filelock import FileLock

LOCK_TIMEOUT_SECONDS = 10  # A writer that cannot acquire the lock in this time does not cache its entry.


class VerifiedCacheFile:
    """Wraps Numba's `IndexDataCacheFile`, an index of signatures with a numbered data file for each.

    Numba chooses the next unused file number without a lock, and writes the index before the data, so an index entry
    can point to another signature's code. Writers therefore acquire a lock, and each entry stores its key and a
    checksum. Files are replaced atomically, so readers need no lock.
    """

    def __init__(self, cache_file: Any) -> None:
        self._cache_file = cache_file

    def load(self, key: Any) -> Any:
        """Return the entry for `key`, or None if it is missing or corrupt, in which case Numba compiles it."""
        with suppress(Exception):  # Unpickling a corrupt file can raise any exception.
            checksum, payload = self._cache_file.load(key)
            if zlib.crc32(payload) == checksum:
                identity, data = pickle.loads(payload)
                if identity == self._get_identity(key):
                    return data
        return None

    def save(self, key: Any, data: Any) -> None:
        """Store `data` under `key`, with the checksum and the identity that `load` verifies."""
        payload = self._cache_file._dump((self._get_identity(key), data))
        with FileLock(f"{self._cache_file._index_path}.lock", timeout=LOCK_TIMEOUT_SECONDS):
            try:
                self._cache_file._load_index()
            except Exception:
                self._cache_file.flush()  # Replace a corrupt index with an empty one.
            self._cache_file.save(key, (zlib.crc32(payload), payload))

    def flush(self) -> None:
        self._cache_file.flush()

    def _get_identity(self, key: Any) -> tuple[Any, Any]:
        """Return the Numba version and `key`, which together identify an entry."""
        return self._cache_file._version, key


def guard_cache(dispatcher: Any) -> Any:
    """Return `dispatcher` with a verified cache that ignores I/O errors, such as a full disk or a lock timeout."""
    if cache := getattr(dispatcher, "_cache", None):  # The CUDA simulator's kernels have no cache.
        cache._cache_file = VerifiedCacheFile(cache._cache_file)
        cache._guard_against_spurious_io_errors = partial(suppress, OSError)
    return dispatcher
