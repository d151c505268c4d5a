"""Compiles a CUDA kernel for the CPU, from the same LLVM IR that Numba passes to NVVM."""

import ctypes
import ctypes.util
import re

from llvmlite import binding as llvm

TYPE_SIZES = {"i1": 1, "i8": 1, "i16": 2, "i32": 4, "float": 4, "i64": 8, "double": 8, "ptr": 8}  # In bytes.
llvm.initialize_native_target()
llvm.initialize_native_asmprinter()
llvm.load_library_permanently(ctypes.util.find_library("m"))


def _parse_for_host(code):
    """Parse NVVM IR, with its intrinsics replaced by functions of `stub_driver.c` and libdevice replaced by libm."""
    code = re.sub(r"^(target (triple|datalayout)|!nvvm|@\"?llvm\.used).*", "", code, flags=re.MULTILINE)
    code = re.sub(r"llvm\.nvvm\.read\.ptx\.sreg\.(\w+)\.(\w)", r"stub_\1_\2", code)
    return llvm.parse_assembly(code.replace("llvm.nvvm.barrier0", "stub_barrier").replace("__nv_", ""))


def _optimize_module(module, machine):
    """Run only the passes that avoid copying the hundreds of fields of `ModelData` at every call."""
    for function in module.functions:
        if not function.is_declaration and function.name != "start":
            function.linkage = "internal"
    passes = llvm.create_new_module_pass_manager()
    passes.add_sroa_pass()
    passes.add_instruction_combine_pass()
    passes.add_always_inliner_pass()
    passes.add_sroa_pass()
    passes.add_instruction_combine_pass()
    passes.add_aggressive_dce_pass()
    passes.add_global_dead_code_eliminate_pass()
    passes.run(module, llvm.create_pass_builder(machine, llvm.create_pipeline_tuning_options(speed_level=0)))


class HostKernel:
    """The kernel `name` of the LLVM IR strings `module_sources`, compiled for the CPU.

    Attributes:
        address: The address of a function that takes an array of pointers to the kernel's parameters.
        parameter_sizes: The size of each parameter, in bytes.
        has_barriers: Whether the kernel synchronizes the threads of a block.
    """

    def __init__(self, module_sources, name):
        module = _parse_for_host(module_sources[0])
        for source in module_sources[1:]:
            module.link_in(_parse_for_host(source))
        types = [str(argument.type) for argument in module.get_function(name).arguments]
        self.parameter_sizes = [TYPE_SIZES[type_name] for type_name in types]
        self.has_barriers = any("barrier0" in source for source in module_sources)
        loads = "\n".join(
            f"%s{index} = getelementptr ptr, ptr %all, i64 {index}\n"
            f"%p{index} = load ptr, ptr %s{index}\n"
            f"%v{index} = load {type_name}, ptr %p{index}"
            for index, type_name in enumerate(types)
        )
        arguments = ", ".join(f"{type_name} %v{index}" for index, type_name in enumerate(types))
        caller = f'define void @start(ptr %all) {{\n{loads}\ncall void @"{name}"({arguments})\nret void\n}}'
        module.link_in(llvm.parse_assembly(f'declare void @"{name}"({", ".join(types)})\n{caller}'))
        external_symbols = [
            function.name
            for function in module.functions
            if function.is_declaration and not function.name.startswith("llvm.")
        ]
        unresolved_symbols = [symbol for symbol in external_symbols if not llvm.address_of_symbol(symbol)]
        assert not unresolved_symbols, unresolved_symbols
        machine = llvm.Target.from_default_triple().create_target_machine(opt=0)
        _optimize_module(module, machine)
        self._engine = llvm.create_mcjit_compiler(module, machine)
        self._engine.finalize_object()
        self.address = ctypes.c_void_p(self._engine.get_function_address("start"))

    @property
    def parameter_bytes(self):
        """The total size of the parameters, with each aligned to its size."""
        total = 0
        for size in self.parameter_sizes:
            total += -total % size + size
        return total
