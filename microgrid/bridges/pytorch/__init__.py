"""PyTorch under `record`: each call is repeated on Arrays, and the views draw those.

`mirror` sees the calls, `table` says how each is written on Arrays, and `autograd` reads PyTorch's
own graph, to check every row and to stand in for those that are missing. They import PyTorch, so
they are loaded only once the user's program has imported it.
"""

from typing import Any

from microgrid.bridges.translation import Translation
from microgrid.recorder import tensors


def translate_tensor(output: Any) -> Translation | None:
    """Return a `Translation` of a tensor's recorded graph, or None if `output` is no tensor.

    Raise ValueError if the tensor was not recorded, or its gradients could not be followed.
    """
    if not tensors.is_tensor(output):
        return None
    mirror = getattr(output.grad_fn, "metadata", {}).get("microgrid")
    if mirror is None:
        raise ValueError(
            "this tensor has no recorded graph. Import torch first, and compute it inside "
            "`with mg.record():`, from tensors with requires_grad=True and outside no_grad"
        )
    mirror.require_true_gradients(output)
    return Translation(mirror.counterpart(output), mirror.counterpart, can_show_stored=False)
