"""Read PyTorch's tensors for the recorder. `bridges.pytorch` makes the Arrays that mirror them.

Nothing here imports PyTorch, or runs unless the user's program has imported it.
"""

import sys
from contextvars import ContextVar
from typing import Any

import numpy as np

_LONGEST_LIST = 256  # of tensors

mirror: ContextVar[Any] = ContextVar("mirror", default=None)  # while one is recording


def is_tensor(thing: object) -> bool:
    return issubclass(type(thing), getattr(sys.modules.get("torch"), "Tensor", ()))


def numbers_of(tensor: Any) -> np.ndarray:
    """Copy a tensor to NumPy. A float32 that was typed as 0.1 becomes 0.1, not 0.10000000149."""
    numbers: np.ndarray = tensor.numpy(force=True)
    if numbers.dtype != np.float32:
        return numbers.copy()
    short = np.reshape([float(f"{x:.5g}") for x in numbers.ravel().tolist()], numbers.shape)
    return np.where(short.astype(np.float32) == numbers, short, numbers)


def as_arrays(thing: Any, most_plain: int = 0) -> Any:
    """Return the Array that mirrors a tensor, or a list of them for a list of tensors.

    A tensor that needs no gradient and has at most `most_plain` entries becomes plain numbers.
    Anything else is returned unchanged, as is everything while no mirror is recording.
    """
    if not mirror.get():
        return thing
    if type(thing) in (list, tuple) and 0 < len(thing) <= _LONGEST_LIST and is_tensor(thing[0]):
        return list(map(as_arrays, thing))
    if not is_tensor(thing):
        return thing
    with sys.modules["torch"]._C.DisableTorchFunction():  # or these would be recorded too
        try:
            is_plain = not thing.requires_grad and thing.numel() <= most_plain
            return numbers_of(thing)[()] if is_plain else mirror.get().counterpart(thing)
        except (RuntimeError, TypeError):  # it is sparse, say, and NumPy cannot hold it
            return thing


def steps_to(parameter: object, module: Any) -> tuple[str, ...]:
    """Return the path from a module to a parameter, such as (".blocks", "[0]", ".W"), or ()."""
    if issubclass(type(module), sys.modules["torch"].nn.Module):
        for name, x in module.named_parameters():
            if x is parameter:
                return tuple(f"[{x}]" if x.isdigit() else f".{x}" for x in name.split("."))
    return ()
