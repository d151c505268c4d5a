"""A stub of the CUDA driver, on which numba-cuda's dispatcher, compiler and linker run unmodified without a GPU.

Device memory is host memory, kernels run on the CPU through `host_code`, and calls and transferred bytes are counted.
It returns an error for what would fail on a GPU: a copy outside an allocation, too many bytes of kernel parameters, or
use of the default stream during a graph capture. Import this module before `numba.cuda`.
"""

import ctypes
import gc
import subprocess
import tempfile
import traceback
from collections import Counter
from ctypes import c_int, c_uint64
from pathlib import Path

import numpy as np
from host_code import HostKernel, llvm

MAX_PARAMETER_BYTES = 4096  # The limit of older GPUs.
MEMORY_BYTES = 16 << 30
CONTEXT_HANDLE = 0x1000
CUDA_ERROR_UNKNOWN = 999
# By CUdevice_attribute: the maximum threads per block, and the major and minor compute capability.
DEVICE_ATTRIBUTES = {1: 1024, 75: 8, 76: 0}
DriverFunction = ctypes.CFUNCTYPE(c_int, *[c_uint64] * 8)


def write_value(address, value, c_type=c_uint64):
    c_type.from_address(address).value = value


class Driver:
    """The driver's state. Each `cu*` method implements that API function, without unused trailing arguments."""

    def __init__(self):
        self.call_counts = Counter()
        self.transferred_bytes = 0  # Between host and device, in both directions.
        self.peak_bytes = 0
        self.reverses_threads = False
        self.allocations = {}  # By address.
        self.objects = {}  # By handle.
        self.kernels = {}  # By entry name.
        self.capture = None  # During a graph capture, the stream and the list of its launches.
        self.contexts = []
        self._functions = {}  # Keeps the ctypes callbacks alive.

    def resolve_symbol(self, name):
        """Return the address of a C callback that counts a call and dispatches it to the method `name`."""
        name = name.decode()

        def call(*arguments):
            self.call_counts[name] += 1
            try:
                method = getattr(self, name)
                return method(*arguments[: method.__code__.co_argcount - 1]) or 0
            except Exception:
                traceback.print_exc()
                return CUDA_ERROR_UNKNOWN

        return ctypes.cast(self._functions.setdefault(name, DriverFunction(call)), ctypes.c_void_p).value

    def _create_handle(self, address, value=None):
        handle = 0x2000 + 16 * len(self.objects)
        self.objects[handle] = value
        write_value(address, handle)

    def _no_op(self):
        pass

    cuInit = cuStreamDestroy = cuGraphDestroy = cuGraphExecDestroy = cuLibraryUnload = _no_op
    cuDevicePrimaryCtxRelease = _no_op

    def cuDriverGetVersion(self, out):
        write_value(out, 13050, c_int)

    def cuDeviceGetCount(self, out):
        write_value(out, 1, c_int)

    def cuDeviceGet(self, out):
        write_value(out, 0, c_int)

    cuCtxGetDevice = cuDeviceGet

    def cuDeviceGetAttribute(self, out, attribute):
        write_value(out, DEVICE_ATTRIBUTES.get(attribute & 0xFFFF, 0), c_int)

    def cuKernelGetAttribute(self, out):
        write_value(out, 0, c_int)

    def cuDeviceGetName(self, out):
        ctypes.memmove(out, b"stub\0", 5)

    def cuDeviceGetUuid(self, out):
        ctypes.memset(out, 1, 16)

    def cuDevicePrimaryCtxRetain(self, out):
        write_value(out, CONTEXT_HANDLE)

    def cuCtxGetCurrent(self, out):
        write_value(out, self.contexts[-1] if self.contexts else 0)

    def cuCtxSetCurrent(self, context):
        self.contexts[-1:] = [context] if context else []

    def cuCtxPushCurrent(self, context):
        self.contexts.append(context)

    def cuCtxPopCurrent(self, out):
        context = self.contexts.pop()
        if out:
            write_value(out, context)

    def cuCtxSynchronize(self):
        assert self.capture is None

    def cuMemGetInfo(self, free, total):
        write_value(free, MEMORY_BYTES)
        write_value(total, MEMORY_BYTES)

    def cuMemAlloc(self, out, size):
        allocation = np.full(size, 0xFF, np.uint8)  # NaN, so that a read of uninitialized memory is detected.
        self.allocations[allocation.ctypes.data] = allocation
        self.peak_bytes = max(self.peak_bytes, sum(map(len, self.allocations.values())))
        write_value(out, allocation.ctypes.data)

    def cuMemFree(self, address):
        assert self.capture is None
        del self.allocations[address]

    def _copy(self, target, source, size, *device_addresses):
        assert self.capture is None and all(size <= len(self.allocations[address]) for address in device_addresses)
        ctypes.memmove(target, source, size)

    def cuMemcpyHtoD(self, target, source, size):
        self.transferred_bytes += size
        self._copy(target, source, size, target)

    def cuMemcpyDtoH(self, target, source, size):
        self.transferred_bytes += size
        self._copy(target, source, size, source)

    def cuMemcpyDtoD(self, target, source, size):
        self._copy(target, source, size, target, source)

    def cuLibraryLoadData(self, out, image):
        assert self.capture is None and ctypes.string_at(image, 4) == b"\x7fELF"
        self._create_handle(out)

    def cuLibraryGetKernel(self, out, library, name):
        self._create_handle(out, ctypes.string_at(name).decode())

    def cuStreamCreate(self, out, flags):
        self._create_handle(out, flags & 1)

    def cuStreamBeginCapture(self, stream):
        assert self.capture is None and self.objects[stream], (
            "a capture needs a non-blocking stream, and cannot be nested"
        )
        self.capture = stream, []

    def cuStreamEndCapture(self, stream, out):
        _, launches = self.capture
        self.capture = None
        self._create_handle(out, launches)

    def cuGraphInstantiateWithFlags(self, out, graph):
        self._create_handle(out, self.objects[graph])

    def cuGraphLaunch(self, graph, stream):
        assert stream == 0 and self.capture is None, "graphs must run on the default stream, in order with copies"
        for launch in self.objects[graph]:
            self._run_kernel(*launch)

    def cuLaunchKernelEx(self, config, handle, parameters):
        grid_x, grid_y, _, block_x, block_y, _ = (ctypes.c_uint32 * 6).from_address(config)
        stream = c_uint64.from_address(config + 32).value
        kernel = self._get_host_kernel(self.objects[handle])
        assert kernel.parameter_bytes <= MAX_PARAMETER_BYTES, (self.objects[handle][:80], kernel.parameter_bytes)
        assert min(grid_x, grid_y) > 0 and block_x * block_y <= DEVICE_ATTRIBUTES[1]
        assert stream == self.capture[0] if self.capture else stream in (0, 1)
        addresses = (c_uint64 * len(kernel.parameter_sizes)).from_address(parameters)
        values = b"".join(
            ctypes.string_at(address, size).ljust(8)
            for address, size in zip(addresses, kernel.parameter_sizes, strict=True)
        )
        launch = kernel, np.frombuffer(values, np.uint64), (c_int * 4)(grid_x, grid_y, block_x, block_y)
        if self.capture:
            self.capture[1].append(launch)
        else:
            self._run_kernel(*launch)

    def _run_kernel(self, kernel, values, shape):
        addresses = values.ctypes.data + 8 * np.arange(len(values))
        early_exit_count = library.run_grid(
            kernel.address, ctypes.c_void_p(addresses.ctypes.data), shape, kernel.has_barriers, self.reverses_threads
        )
        assert not early_exit_count, "some threads missed a barrier"

    def _get_host_kernel(self, name):
        if name not in self.kernels:
            (compiled,) = (kernel for _, kernel in get_compiled_kernels() if kernel.entry_name == name)
            self.kernels[name] = HostKernel([*dict.fromkeys(compiled.library.llvm_strs)], name)
        return self.kernels[name]


def get_dispatchers():
    """Return the package's CUDA kernels by name. An executor's name is prefixed by that of its phase function."""
    kernels = [kernel for kernel in _kernels if kernel.py_func.__module__.startswith("hermes_pl.")]
    return {
        " ".join([*(cell.cell_contents.__name__ for cell in kernel.py_func.__closure__ or ()), kernel.__name__]): kernel
        for kernel in kernels
    }


def _register_kernels(jit):
    """Return a wrapper of `cuda.jit` that appends each kernel to `_kernels`."""

    def decorate(**options):
        def compile_lazily(function):
            kernel = jit(**options)(function)
            if not options.get("device"):
                _kernels.append(kernel)
            return kernel

        return compile_lazily

    return decorate


def get_compiled_kernels():
    return [
        (name, kernel) for name, dispatcher in get_dispatchers().items() for kernel in dispatcher.overloads.values()
    ]


def reset_peak_memory():
    """Free unreferenced device arrays, and reset the peak to 0."""
    gc.collect()
    gc.freeze()  # Otherwise each collection would traverse all of the compiler's objects.
    cuda.current_context().memory_manager.deallocations.clear()
    driver.peak_bytes = 0


with tempfile.TemporaryDirectory() as build_directory:
    path = str(Path(build_directory, "libcuda.so.1"))
    source = Path(__file__).with_suffix(".c")
    subprocess.run(["cc", "-O1", "-shared", "-fPIC", "-Wl,-soname,libcuda.so.1", "-o", path, source], check=True)
    library = ctypes.CDLL(path)
    llvm.load_library_permanently(path)
driver = Driver()
_resolve_symbol_callback = ctypes.CFUNCTYPE(ctypes.c_void_p, ctypes.c_char_p)(driver.resolve_symbol)
ctypes.c_void_p.in_dll(library, "resolve_symbol").value = ctypes.cast(_resolve_symbol_callback, ctypes.c_void_p).value

from numba import cuda  # noqa: E402

_kernels = []
cuda.jit = _register_kernels(cuda.jit)
