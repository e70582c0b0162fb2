"""The datasets of a training run: `SampleList` for `train`, and `Rows` for `fit`."""

import itertools
from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import DTypeLike

from microgrid import trees
from microgrid.compiler.arguments import flatten
from microgrid.nn import noise
from microgrid.nn.data import Samples, Table, column_names, noted_names
from microgrid.nn.prediction import outputs_of
from microgrid.training.targets import Loss, Targets


@dataclass
class Word:
    """A string in a sample, encoded as two numbers that can be traced."""

    index: Any  # in the vocabulary
    length: Any


class FlatSamples(NamedTuple):
    """A dataset flattened for the compiler. Sample i's numbers begin at `numbers[starts[i]]`."""

    members: Mapping[Hashable, np.ndarray]  # the samples of each structure
    starts: np.ndarray  # with one more, for the end
    numbers: np.ndarray
    others: Iterable[object]  # the objects in them that are neither numbers nor containers
    words: Sequence[str] = ()  # all the text in them


class SampleList:
    """The dataset of `train`: a list of any samples. `training` and `held_out` index it."""

    usual_loss = 1.0  # the scale of the loss, for judging divergence
    targets = None  # the samples have no classes, so there is no accuracy

    def __init__(self, samples: Any, validation: Any, draws: np.random.Generator) -> None:
        given = [samples, validation] if isinstance(validation, Iterable) else [samples]
        self._given = [list(x) if isinstance(x, Iterator) else x for x in given]
        self._share: dict[int, Any] = {}  # the samples that are held out at random, by index
        self.refresh()
        if validation is not None and len(given) == 1:
            self.training, self.held_out = hold_out(validation, self._size, draws)
            self._share = {index: self[index] for index in self.held_out.tolist()}

    def refresh(self) -> None:
        """Read the user's lists of samples again, since a callback may have changed them."""
        samples, *more = map(_listed, self._given, ["samples", "validation"])
        are_kept = (i < len(samples) and samples[i] is old for i, old in self._share.items())
        if isinstance(self._given[0], list) and not all(are_kept):
            raise ValueError(
                "the callback moved or replaced samples that were held out for validation. "
                "Pass the validation samples as a list of their own"
            )
        self._size, self._samples = len(samples), [*itertools.chain(samples, *more)]
        self._has_text = str in map(type, trees.leaves(samples[0]))
        self.training = np.delete(np.arange(self._size), [*self._share])
        self.held_out = np.array([*self._share, *range(self._size, len(self._samples))], int)

    def __getitem__(self, index: int) -> Any:
        return self._samples[index]

    def coded(self, index: int) -> Any:
        """Return a sample with each string as a `Word`, so that different text shares a trace.

        If the first sample has no text, every sample is returned as it is.
        """

        def code(leaf: Any) -> Any:
            if type(leaf) is not str:
                return leaf
            return Word(self._words.setdefault(leaf, len(self._words)), len(leaf))

        sample = self._samples[index]
        return trees.map_leaves(code, sample) if self._has_text else sample

    def name(self, index: int) -> str:
        """Return what to call a sample in an error message."""
        is_given_apart = index >= self._size
        return f"validation sample {index - self._size}" if is_given_apart else f"sample {index}"

    def flat(self) -> FlatSamples:
        """Return all the samples as `FlatSamples`: one array of numbers, grouped by structure."""
        members, starts = defaultdict(list), [0]
        numbers: list[float] = []
        others: dict[int, object] = {}
        self._words: dict[str, int] = {}
        for index in range(len(self._samples)):
            members[flatten(self.coded(index), numbers, others)].append(index)
            starts.append(len(numbers))
        groups = {structure: np.array(indices) for structure, indices in members.items()}
        return FlatSamples(
            groups, np.array(starts), np.array(numbers, float), others.values(), [*self._words]
        )


class Rows:
    """The dataset of `fit`: the rows of X, followed by those of any validation X.

    A sample is a pair of a row and its target. `training` and `held_out` index the rows. `sizes`
    lists a plain MLP's numbers of inputs and neurons, and is None for any other model.
    """

    def __init__(
        self,
        model: Any,
        sizes: Sequence[int] | None,
        X: Table,
        y: Table,
        loss: Loss,
        dtype: DTypeLike = float,
        validation: Any = None,
        draws: Any = None,
    ) -> None:
        nin, dtype = (sizes[0], dtype) if sizes else (None, float)
        self.samples = samples = Samples(X, nin, noted_names(model), dtype)
        self.target_names = names = noted_names(model, "target_names") or column_names(y)
        self.rows, self._size, ys = samples.rows, len(samples.rows), {"y": samples.column(y, names)}
        if isinstance(validation, tuple | list) and len(validation) == 2:
            more = Samples(validation[0], nin, samples.features, dtype, "the validation X")
            ys["the validation y"] = more.column(validation[1], names, "the validation y")
            if more.shape != samples.shape:
                raise ValueError(
                    f"a sample of X has shape {samples.shape}, and one of the validation X "
                    f"{more.shape}"
                )
            samples.kind = more.kind if samples.kind is int else float
            self.rows, validation = np.vstack([self.rows, more.rows]), None
        self.training, self.held_out = np.arange(self._size), np.arange(self._size, len(self.rows))
        if validation is not None:
            self.training, self.held_out = hold_out(validation, self._size, draws)
        with noise.Stream(None, training=0.0):
            outputs = sizes[-1] if sizes else len(outputs_of(model, samples.as_given(self.rows[0])))
        self.targets = Targets(model, loss, ys, outputs, dtype)
        self.usual_loss = self.targets.mean_square / 2  # the squared error of predicting 0

    def refresh(self) -> None:
        """Do nothing: X was copied, so a callback cannot have changed the samples."""

    def __getitem__(self, index: int) -> Any:
        target = self.targets.table[:, index].reshape(self.targets.shape)
        return self.samples.as_given(self.rows[index]), target.tolist()

    coded = __getitem__

    def name(self, index: int) -> str:
        """Return what to call a sample in an error message."""
        is_in_x = index < self._size
        return f"row {index} of X" if is_in_x else f"row {index - self._size} of the validation X"

    def flat(self) -> FlatSamples:
        """Return the rows and their targets as `FlatSamples`, all of a single structure."""
        table = np.hstack([self.rows[:, :-1], self.targets.table.T], dtype=float)
        starts = np.arange(len(table) + 1) * table.shape[1]
        return FlatSamples({None: np.arange(len(table))}, starts, table.ravel(), ())


Dataset = SampleList | Rows


def hold_out(share: object, size: int, draws: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    """Hold out a random `share` of `size` samples. Return (training, validation) indices."""
    if not (isinstance(share, float | np.floating) and 0 < share < 1):
        raise ValueError(
            f"validation must be held-out data or a share between 0 and 1, not {share!r:.60}"
        )
    held = max(1, round(float(share) * size))
    if held >= size:
        raise ValueError(f"holding out {held} of {size} sample(s) leaves none to train on")
    order = draws.permutation(size)
    return order[held:], order[:held]


def _listed(samples: Iterable[Any], name: str) -> list[Any]:
    """Return the user's samples as a list, checking that they are a non-empty sequence."""
    is_table = hasattr(samples, "columns")  # a data frame would give its column names
    if is_table or isinstance(samples, str | Mapping) or not isinstance(samples, Iterable):
        raise TypeError(
            f"{name} must be a list with an entry for each sample, such as list(zip(X, y)) or a "
            f"data frame's .to_numpy(), not a {type(samples).__name__}"
        )
    if not (listed := list(samples)):
        raise ValueError(f"{name} is empty. For a loss that needs no data, pass [None]")
    return listed
