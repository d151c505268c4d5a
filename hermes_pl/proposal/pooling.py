"""Message aggregation and graph pooling. The sums avoid atomic additions, whose order on a GPU is nondeterministic."""

from typing import Any

import torch
from torch import Tensor
from torch.nn import functional


class NeighborSum(torch.autograd.Function):
    """Sums the rows of `x` over each node's neighbors. `offsets` holds each node's first index in `senders`.

    Messages pass in both directions along every edge, so the adjacency matrix is symmetric and the backward pass is the
    same sum. This holds only if the call covers the entire graph.
    """

    @staticmethod
    def forward(context: Any, x: Tensor, senders: Tensor, offsets: Tensor) -> Tensor:
        context.save_for_backward(senders, offsets)
        return functional.embedding_bag(senders, x.detach(), offsets, mode="sum")

    @staticmethod
    def backward(context: Any, *gradients: Tensor) -> tuple[Tensor, None, None]:
        senders, offsets = context.saved_tensors
        return functional.embedding_bag(senders, gradients[0].contiguous(), offsets, mode="sum"), None, None


class EdgeSum(torch.autograd.Function):
    """Sums (edge, channel) `messages`, sorted by receiver, for each receiver. `offsets` holds each one's first edge."""

    @staticmethod
    def forward(context: Any, messages: Tensor, receivers: Tensor, offsets: Tensor) -> Tensor:
        context.save_for_backward(receivers)
        edge_indices = torch.arange(len(messages), device=messages.device)
        return functional.embedding_bag(edge_indices, messages.detach(), offsets, mode="sum")

    @staticmethod
    def backward(context: Any, *gradients: Tensor) -> tuple[Tensor, None, None]:
        return gradients[0].index_select(0, context.saved_tensors[0]), None, None


def pool_mean_and_max(x: Tensor, batch: Tensor | None) -> Tensor:
    """Return the concatenated mean and maximum of (node, channel) `x` over each graph, as (graph, 2 * channel).

    `batch` holds each node's graph index, or is None for a single graph.
    """
    if batch is None:
        return torch.cat([x.mean(0), x.amax(0)])[None]
    # PyG takes seconds to import, so it is imported only for batches.
    from hermes_pl.system.pyg import global_max_pool, global_mean_pool

    return torch.cat([global_mean_pool(x, batch), global_max_pool(x, batch)], dim=1)
