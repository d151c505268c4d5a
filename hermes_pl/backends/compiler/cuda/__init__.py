"""Every use of numba-cuda: kernels, device arrays, graphs and the context. Importing a module here needs it."""
