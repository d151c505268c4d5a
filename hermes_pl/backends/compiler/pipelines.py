"""Numba compiler pipelines that optimize a kernel and its inlined functions once, as a single LLVM module.

By default, Numba optimizes each inlined function together with its callees, generates machine code for it that never
runs, and passes each of the hundreds of fields of `ModelData` as a separate argument in every call. That accounts for
most of the latency of a first run.
"""

import gc
import logging
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any

from llvmlite import binding
from numba import types
from numba.core import ir
from numba.core.codegen import JITCodeLibrary
from numba.core.compiler import CompilerBase, DefaultPassBuilder, Flags
from numba.core.compiler_machinery import register_pass
from numba.core.datamodel import ArgPacker, models
from numba.core.lowering import Lower
from numba.core.typed_passes import NativeLowering, NopythonRewrites
from numba.core.untyped_passes import InlineClosureLikes, InlineInlinables, WithLifting

_UNUSED_PASSES = InlineClosureLikes, InlineInlinables, NopythonRewrites, WithLifting
"""The passes for closures, Numba-level inlining, array expressions and `with` blocks, none of which kernels use."""


class _BaseLibrary(JITCodeLibrary):
    """A code library that skips Numba's per-function optimization passes."""

    def _optimize_functions(self, module: Any) -> None:
        module.data_layout = self.codegen._data_layout


class _InlinedFunctionLibrary(_BaseLibrary):
    """The IR of one inlined function and a list of its dependencies. The calling kernel links and compiles them."""

    def finalize(self) -> None:
        self._finalized = True


class _KernelLibrary(_BaseLibrary):
    """The code of a kernel, linked with every function that it inlines."""

    def _optimize_final_module(self) -> None:
        """Optimize the linked module in a single run, which suffices because there are no reference counts to prune."""
        options = binding.create_pipeline_tuning_options(speed_level=2)
        # Loops over the feasible times of an event are too short to benefit from unrolling.
        options.loop_unrolling = options.loop_interleaving = False
        passes = binding.create_pass_builder(self.codegen._tm, options)
        passes.getModulePassManager().run(self._final_module, passes)

    def add_linking_library(self, library: Any) -> None:
        """Link `library` once and, if it is an inlined function, its dependencies recursively."""
        if library not in self._linking_libraries:
            super().add_linking_library(library)
            for dependency in library._linking_libraries if isinstance(library, _InlinedFunctionLibrary) else ():
                self.add_linking_library(dependency)


class _NamedTupleModelManager:
    """Wraps a data model manager so that a named tuple is passed as one argument instead of one per field."""

    def __init__(self, manager: Any) -> None:
        self.manager = manager

    def lookup(self, numba_type: Any) -> Any:
        model = self.manager.lookup(numba_type)
        if isinstance(numba_type, types.BaseNamedTuple):
            return models.PrimitiveModel(self.manager, numba_type, model.get_value_type())
        return model


class _EntryBlockLower(Lower):
    """Lowering without stack slots for variables, such as arguments, whose only assignment is in the entry block."""

    def init(self) -> None:
        super().init()
        assignment_counts = Counter(
            assignment.target.name for block in self.blocks.values() for assignment in block.find_insts(ir.Assign)
        )
        entry_assignments = self.blocks[min(self.blocks)].find_insts(ir.Assign)
        self._singly_assigned_vars |= {
            assignment.target.name for assignment in entry_assignments if assignment_counts[assignment.target.name] == 1
        }


@register_pass(mutates_CFG=True, analysis_only=False)
class _LoweringPass(NativeLowering):
    _name = "hermes_pl_lowering"
    lowering_class = _EntryBlockLower


class _Flags(Flags):
    """Compiler flags with a faster `values`.

    Type inference hashes and compares the caller's flags at every call, and Numba reads them one property at a time.
    """

    _DEFAULTS = Flags().values()

    def values(self) -> dict[str, Any]:
        return self._DEFAULTS | self._values


class _BaseCompiler(CompilerBase):
    """Numba's nopython pipeline without `_UNUSED_PASSES`, with this module's flags, argument packing and lowering."""

    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        self.state.flags = _Flags(self.state.flags)

    def define_pipelines(self) -> list[Any]:
        data_models = _NamedTupleModelManager(self.state.targetctx.data_model_manager)
        self.state.targetctx = self.state.targetctx.subtarget(
            get_arg_packer=lambda argument_types: ArgPacker(data_models, argument_types)
        )
        pipeline = DefaultPassBuilder.define_nopython_pipeline(self.state)
        passes = [
            (pass_class, description) for pass_class, description in pipeline.passes if pass_class not in _UNUSED_PASSES
        ]
        pipeline.passes = [
            (_LoweringPass if pass_class is NativeLowering else pass_class, description)
            for pass_class, description in passes
        ]
        pipeline.finalize()
        return [pipeline]


class InlinedFunctionCompiler(_BaseCompiler):
    """Compiles a function that only kernels call to LLVM IR, without generating machine code."""

    def compile_extra(self, function: Any) -> Any:
        self.state.library = _InlinedFunctionLibrary(self.state.targetctx.codegen(), function.__qualname__)
        # Numba identifies a function by its entry point, which must be a unique builtin object. This is never called.
        self.state.targetctx = self.state.targetctx.subtarget(get_executable=lambda *_: [].copy)
        return super().compile_extra(function)


class KernelCompiler(_BaseCompiler):
    """Compiles a kernel and the functions that it inlines to cacheable machine code."""

    def compile_extra(self, function: Any) -> Any:
        self.state.library = _KernelLibrary(self.state.targetctx.codegen(), function.__qualname__)
        self.state.library.enable_object_caching()
        log_compilation_notice()
        with disable_garbage_collection():
            return super().compile_extra(function)


@contextmanager
def disable_garbage_collection() -> Iterator[None]:
    """Disable garbage collection in the block. During compilation it would repeatedly traverse all PyTorch objects."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


@cache
def log_compilation_notice() -> None:
    """Log that compilation has started, once per process. The message goes to stderr unless logging is configured."""
    logging.getLogger("hermes_pl").warning("Compiling for this machine. Later runs will not have to wait for it.")
