"""Re-exports the PyTorch Geometric names that the package uses.

Importing PyTorch Geometric triggers a TorchScript deprecation warning that users cannot act on, so it is suppressed.
"""

import warnings

with warnings.catch_warnings():
    warnings.filterwarnings("ignore", "`torch.jit.script`")
    from torch_geometric.data import Batch, Data, Dataset
    from torch_geometric.data.data import DataEdgeAttr, DataTensorAttr
    from torch_geometric.data.storage import GlobalStorage
    from torch_geometric.nn import global_max_pool, global_mean_pool

__all__ = [
    "Batch",
    "Data",
    "DataEdgeAttr",
    "DataTensorAttr",
    "Dataset",
    "GlobalStorage",
    "global_max_pool",
    "global_mean_pool",
]
