"""Read PyTorch's own graph, and leave it as it is.

`torch.autograd.grad` would run the user's hooks, fill `.grad` after `retain_grad`, and give total
derivatives where one input was made from another. So the graph's nodes are called here one by one.
"""

from collections.abc import Callable
from itertools import compress
from typing import Any

import numpy as np
import torch

_WITH_EFFECTS = ("Checkpoint", "Compiled", "BackwardHook")  # nodes that must run only once

Edge = tuple[Any, int]  # a tensor, to autograd: the node that made it, and which output it is
Flows = list[tuple[Any, Any]]  # Arrays, each with its gradient


def edge_of(tensor: torch.Tensor) -> Edge:
    return torch.autograd.graph.get_gradient_edge(tensor)[:2]


def is_tracked(thing: object) -> bool:
    """Whether it is a real tensor that a gradient flows back through."""
    return torch.is_tensor(thing) and thing.requires_grad and thing.is_floating_point()


def pull_back(waiting: dict[Edge, Any], array_at: Callable[[Edge], Any]) -> Flows:
    """Send these gradients back from their edges, as far as the first edges that have Arrays."""
    reached = []
    while waiting:
        edge = node, _ = max(waiting, key=lambda edge: edge[0]._sequence_nr())  # the youngest
        if (array := array_at(edge)) is not None:
            reached.append((array, waiting.pop(edge).numpy()))
            continue
        may_recompute = torch._C._autograd._top_saved_tensors_default_hooks(True)
        if may_recompute or node.name().startswith(_WITH_EFFECTS):
            raise ValueError("take out checkpointing, torch.compile and backward hooks")
        upstream = [
            waiting.pop((node, i), torch.zeros(())).to(x.dtype).expand(x.shape).contiguous()
            for i, x in enumerate(node._input_metadata)
        ]
        flows = getattr(node, "apply", node)(*upstream)
        flows = flows if isinstance(flows, tuple) else [flows]
        sources = [x for x, _ in node.next_functions]
        flows = compress(flows, getattr(node, "needs_input_grad", sources))
        for (source, i), flow in zip(compress(node.next_functions, sources), flows):
            if flow is not None:
                flow = flow.to_dense().sum_to_size(source._input_metadata[i].shape)
                waiting[source, i] = waiting.get((source, i), 0) + flow
    return reached


def dropout_mask(result: torch.Tensor) -> np.ndarray:
    """The factors that dropout drew on the way to this result."""
    node = result.grad_fn
    while node.name() != "MulBackward0":
        node = node.next_functions[0][0]
    return node._saved_other.numpy()
