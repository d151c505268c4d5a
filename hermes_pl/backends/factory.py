"""Creating the back end of a device."""

from hermes_pl.backends.cpu.backend import CpuBackend
from hermes_pl.backends.cuda.placement import get_gpu_index
from hermes_pl.backends.protocol import Backend
from hermes_pl.data.model_data import ModelData
from hermes_pl.model.state import State


def create_backend(device: str, data: ModelData, state: State) -> Backend:
    """Return a back end on `device`, which is "cpu" or "cuda:N", that holds the host arrays `state`."""
    if device == "cpu":
        return CpuBackend(data, state)
    from hermes_pl.backends.cuda.backend import CudaBackend  # It imports numba-cuda, which is optional.

    return CudaBackend.from_host(data, state, get_gpu_index(device))
