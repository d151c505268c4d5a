"""The decorators that compile kernels and device functions, and the key of their on-disk cache."""

import re
import zlib
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any

import numba
from numba.core.targetconfig import ConfigStack
from numba.extending import overload

from hermes_pl.backends.compiler.cache import guard_cache
from hermes_pl.backends.compiler.pipelines import InlinedFunctionCompiler, KernelCompiler
from hermes_pl.backends.compiler.specialization import specialize

_SOURCE_ROOT = Path(__file__).parents[3]
_IMPORT = re.compile(r"^from (hermes_pl[\w.]*) import (\([^)]*|.*)|^import (hermes_pl[\w.]*)", re.MULTILINE)

KERNEL_OPTIONS = {
    "nogil": True,
    "error_model": "numpy",
    "_nrt": False,  # Kernels allocate no arrays, so they need no reference counting.
    "no_cfunc_wrapper": True,
    "pipeline_class": KernelCompiler,
}


def cache_on_disk(jit: Callable[..., Any], **options: Any) -> Callable[[Callable[..., Any]], Any]:
    """Return a decorator that compiles a function with `jit` on first use, and caches the machine code.

    The function may be a closure over module-level device functions.
    """

    def decorate(function: Callable[..., Any]) -> Any:
        # Numba's cache watches only the function's own file, but its key includes the name. So a name with the
        # fingerprints of all that the function inlines invalidates it.
        parts = [function, *(cell.cell_contents for cell in function.__closure__ or ())]
        function.__qualname__ = "_".join(
            f"{part.__name__}_{compute_fingerprint(part.__module__):08x}" for part in parts
        )
        try:
            return guard_cache(jit(cache=True, **options)(function))
        except RuntimeError:  # Neither the package's directory nor the user's cache is writable.
            return jit(**options)(function)

    return decorate


kernel = cache_on_disk(numba.njit, **KERNEL_OPTIONS)
"""Compiles a serial CPU function that Python can call. It releases the GIL, and cannot allocate arrays."""


def device_function(function: Callable[..., Any]) -> Callable[..., Any]:
    """Let CPU and CUDA kernels inline `function`, specialized by its static flags. It remains a Python function."""
    return register_inline(function, lambda *argument_types: specialize(function, argument_types))


def register_inline(function: Callable[..., Any], select: Callable[..., Callable[..., Any]]) -> Callable[..., Any]:
    """Make kernels inline `select(*argument_types)` wherever they call `function`, and return `function`."""

    def select_for_kernel(*argument_types: Any) -> Callable[..., Any] | None:
        # Only a `kernel` can link unoptimized code. Any other caller gets the second overload, a complete function.
        caller = ConfigStack.top_or_none()
        return select(*argument_types) if caller and caller.no_cfunc_wrapper and not caller.nrt else None

    options = {"forceinline": True, "no_cfunc_wrapper": True, "pipeline_class": InlinedFunctionCompiler}
    overload(function, strict=False, target="cpu", jit_options=options)(select_for_kernel)
    overload(function, strict=False, jit_options={"forceinline": True})(select)
    return function


@cache
def compute_fingerprint(module: str) -> int:
    """Return a checksum of the source of `module` and of its transitive imports from this package."""
    visited = set()
    pending = [module]
    while pending:
        if (name := pending.pop()) not in visited:
            visited.add(name)
            pending += _list_imports(name)
    return zlib.crc32("".join(map(_read_source, sorted(visited))).encode())


@cache
def _list_imports(module: str) -> list[str]:
    """Return the names that `module` imports from this package. Not all of them are modules."""
    imports = []
    for package, names, imported_module in _IMPORT.findall(_read_source(module)):
        imports += [package or imported_module, *(f"{package}.{name}" for name in re.findall(r"\w+", names))]
    return imports


@cache
def _read_source(module: str) -> str:
    """Return the source of `module`, or an empty string if there is no such module."""
    stem = _SOURCE_ROOT.joinpath(*module.split("."))
    paths = filter(Path.is_file, (stem.with_suffix(".py"), stem / "__init__.py"))
    return "".join(path.read_text(encoding="utf-8") for path in paths)
