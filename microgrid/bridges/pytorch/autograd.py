"""Read PyTorch's own graph, and leave it as it is.

`torch.autograd.grad` would run the user's hooks, fill `.grad` after `retain_grad`, and give total
derivatives where one input was made from another. So the graph's nodes are called here one by one.
"""

import re
from collections.abc import Callable
from itertools import compress
from typing import Any

import numpy as np
import torch


def edge_of(tensor: torch.Tensor) -> Any:
    """Return a tensor's edge in PyTorch's graph: (the node that made it, its output index)."""
    return torch.autograd.graph.get_gradient_edge(tensor)[:2]


def is_tracked(x: Any) -> Any:
    """Check whether x is a non-empty floating-point tensor that requires a gradient."""
    return torch.is_tensor(x) and x.requires_grad and x.is_floating_point() and x.numel()


def pull_back(waiting: dict[Any, Any], array_at: Callable[[Any], Any]) -> Any:
    """Backpropagate through PyTorch's graph from `waiting`, {edge: gradient}, which is emptied.

    Stop at each edge for which `array_at` gives an Array. Return the list of those Arrays, and
    their gradients joined into one flat NumPy array.
    """
    arrays, gradients = [], []
    while waiting:
        edge = node, _ = max(waiting, key=lambda edge: edge[0]._sequence_nr())  # the youngest
        if (array := array_at(edge)) is not None:
            arrays.append(array)
            gradients.append(waiting.pop(edge))
            continue
        has_effects = re.match("Checkpoint|Compiled|BackwardHook", node.name())
        if has_effects or torch._C._autograd._top_saved_tensors_default_hooks(True):
            raise ValueError("take out checkpointing, torch.compile and backward hooks")
        upstream = [
            waiting.pop((node, i), torch.zeros(())).to(x.dtype).expand(x.shape).contiguous()
            for i, x in enumerate(node._input_metadata)
        ]
        flows = (node.apply if hasattr(node, "apply") else node)(*upstream)
        flows = flows if isinstance(flows, tuple) else [flows]
        sources = [x for x, _ in node.next_functions]
        flows = compress(flows, getattr(node, "needs_input_grad", sources))
        for (source, i), flow in zip(compress(node.next_functions, sources), flows):
            if flow is not None:
                flow = flow.to_dense().sum_to_size(source._input_metadata[i].shape)
                waiting[source, i] = waiting.get((source, i), 0) + flow
    return arrays, np.concatenate(gradients, axis=None)


def has_hooked_node(node: Any) -> bool:
    """Check whether this autograd node, or any that it was computed from, has a backward hook.

    A node's hooks share one dict, so registering a temporary hook reveals the others.
    """
    nodes = [node]
    for node in nodes:
        for register in node.register_hook, node.register_prehook:
            with register(id) as trial:
                if len(trial.hooks_dict_ref()) > 1:
                    return True
        nodes += {x for x, _ in node.next_functions} - {None, *nodes}
    return False


def dropout_mask(result: torch.Tensor) -> Any:
    """Return the scaled random mask that dropout multiplied by on the way to `result`, in NumPy."""
    node = result.grad_fn
    while node.name() != "MulBackward0":
        node = node.next_functions[0][0]
    return node._saved_other.numpy()
