"""The interface to the compilers. No other package imports Numba, llvmlite, numba-cuda or the CUDA bindings.

Kernels use `jit`, `specialization`, `lanes` and `rng`. The CPU back end adds `threads` and `native_calls`, and the CUDA
back end the package `cuda`.
"""
