"""Random numbers that compiled code can follow: `dropout` and `normal`.

In training, each visit to a sample has a key, and its k-th random number is a hash of the key and
k. So a tape can be handed the very numbers that the engine would draw.
"""

import math
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from microgrid.arrays import as_array
from microgrid.arrays.values import ValueList
from microgrid.core.tracing import tracer
from microgrid.engine import Value
from microgrid.nn.data import generator
from microgrid.operation import NUMBER

# The constants of SplitMix64 (Steele, Lea and Flood, 2014).
_STEP, _FACTORS = 0x9E3779B97F4A7C15, (0xBF58476D1CE4E5B9, 0x94D049BB133111EB)


def hashed(keys: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """Return 64 pseudo-random bits for each pair of a key and a count, by SplitMix64."""
    bits: np.ndarray = keys + counts.astype(np.uint64) * _STEP
    for shift, factor in zip((30, 27), _FACTORS):
        bits ^= bits >> shift
        bits *= factor
    bits ^= bits >> 31
    return bits


def uniform(keys: np.ndarray, start: int, stop: int) -> np.ndarray:
    """Return each key's random numbers from position `start` to `stop`, all within (0, 1)."""
    bits = hashed(keys[..., np.newaxis], np.arange(start, stop))
    numbers: np.ndarray = ((bits >> 12).view(np.int64) + 0.5) / 2**52
    return numbers


@dataclass
class Stream:
    """A context that supplies the random numbers of `dropout` and `normal`.

    They follow from `key`, or from Python's `random` if it is None. `training` is 1 while
    dropout is on and otherwise 0. While a loss is traced, it is a traced number.
    """

    key: np.ndarray | None
    training: Any
    used: int = 0  # how many numbers have been drawn

    def __enter__(self) -> Self:
        self._token = _stream.set(self)
        return self

    def __exit__(self, *_: object) -> None:
        _stream.reset(self._token)

    def draw(self, shape: tuple[int, ...]) -> Any:
        """Return the stream's next random numbers, uniform between 0 and 1, in this shape.

        Under a trace they become new inputs of the program, or stop the trace if there is no key.
        """
        trace, start = tracer.get(), self.used
        if self.key is None:
            if trace:
                trace.stop("draws random numbers, which only train and fit can compile")
            return 1 - generator(None).random(shape)
        self.used += math.prod(shape)
        numbers = uniform(self.key, start, self.used).reshape(shape)
        if trace and any(not branch.stop for branch in trace.branches):
            trace.note("draws random numbers in a branch of where. Draw them before it")
        return trace.new_input(numbers) if trace else numbers


_stream = ContextVar("stream", default=Stream(None, training=1.0))  # noqa: B039
current = _stream.get


def dropout(x: Any, p: float = 0.5, training: bool = True) -> Any:
    """Set each entry of x to 0 with probability p, and divide the others by 1 − p.

    x is a Value, a list or an array. It is returned unchanged in validation, in `predict` and
    `classify`, and with `training=False`. Under `train` and `fit` the draws follow from their
    `seed`.

    >>> sorted(set(dropout(np.ones(1000), 0.75).tolist()))
    [0.0, 4.0]
    """
    if not (isinstance(p, NUMBER) and 0 <= p <= 1):
        raise ValueError(f"dropout's p is the probability of a 0, from 0 to 1, not {p!r:.60}")
    is_on = current().training if training else 0.0
    if not p or not (isinstance(is_on, Value) or is_on):
        current().used += np.size(x) * bool(p and training)  # skip the draws that a tape makes
        return x
    scale = 1 + is_on * (p / (1 - p) if p < 1 else 0.0)
    mask = (current().draw((np.size(x),)) > p * is_on) * scale
    if isinstance(x, np.ndarray):
        return x * mask.reshape(x.shape)
    if not np.ndim(x):
        return x * mask[0]
    return ValueList((as_array(x) * mask.reshape(np.shape(x))).tolist())


def normal(shape: int | tuple[int, ...] = ()) -> Any:
    """Draw plain numbers of this shape from the standard normal distribution.

    Use it for noise inside a loss, such as the ε of z = μ + σε in a VAE. Unlike NumPy's
    generators it can be compiled by `train` and `fit`, and there it follows from their `seed`.

    >>> normal((2, 3)).shape
    (2, 3)
    """
    shape = np.broadcast_shapes(shape)
    u, v = current().draw((2, *shape))
    return np.sqrt(-2 * np.log(u)) * np.cos(2 * math.pi * v)  # Box and Muller's transform
