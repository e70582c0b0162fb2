"""Reading what users pass: tables of numbers, labels, counts and seeds."""

from __future__ import annotations

import math
import random
from collections import Counter
from collections.abc import Hashable, Iterable, Iterator, Sequence
from decimal import Decimal
from numbers import Integral
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from microgrid.operation import NUMBER

Seed: TypeAlias = "int | np.random.Generator | None"
Name: TypeAlias = str | int  # of a column
Table: TypeAlias = ArrayLike | Iterable[object]  # rows as lists, an array or a data frame
REAL = (*NUMBER, Decimal)


def generator(seed: Seed) -> np.random.Generator:
    """Return a NumPy random generator. With no seed, it is seeded from Python's `random`."""
    try:
        return np.random.default_rng(random.getrandbits(128) if seed is None else seed)
    except (TypeError, ValueError):
        raise ValueError(f"seed must be a whole number from 0 up, or None, not {seed!r}") from None


def count(name: str, number: object) -> int:
    """Check that the argument `name` is a whole number from 1 up, and return it as an int."""
    if isinstance(number, bool) or not isinstance(number, Integral) or number < 1:
        raise ValueError(f"{name} must be a whole number, at least 1, not {number!r:.60}")
    return int(number)


def as_table(data: Any, name: str) -> np.ndarray:
    """Convert lists, an array or a data frame to an array, without turning numbers into text."""
    is_polars_frame = hasattr(type(data), "rows") and hasattr(data, "dtypes")
    if isinstance(data, Iterator):
        data = list(data)
    elif isinstance(data, np.ma.MaskedArray) and np.ma.is_masked(data):
        data = data.tolist()  # with None for each masked entry
    elif is_polars_frame and not all(kind.is_numeric() for kind in data.dtypes):
        data = np.array(data.rows(), object)  # NumPy alone would turn its dates into numbers
    try:
        array = np.asarray(data)
    except ValueError:
        lengths = [len(row) if hasattr(row, "__len__") else 1 for row in data]
        fault = "it has lists in cells"
        if odd := np.not_equal(lengths, lengths[0]).argmax():
            fault = f"row 0 has {lengths[0]} entries and row {odd} has {lengths[odd]}"
        raise ValueError(f"{name} is not a table: {fault}") from None
    if array.size == 0:
        raise ValueError(f"{name} is empty: pass at least one sample")
    if array.ndim == 1 and isinstance(array[0], list | np.ndarray):
        return as_table(array.tolist(), name)  # a frame's column with a whole row in each cell
    return np.array(data, object) if array.dtype.kind in "US" else array


def holds_numbers(array: np.ndarray) -> bool:
    """Return whether every entry of an array is a real number."""
    if array.dtype != object:
        return array.dtype.kind in "biuf"
    return all(issubclass(kind, REAL) for kind in set(map(type, array.flat)))


def copy_numbers(
    table: np.ndarray, name: str, out: np.ndarray, columns: Sequence[Name] | None = None
) -> np.ndarray:
    """Copy a table into `out` and return `out`, if every entry is a finite number.

    Otherwise raise a ValueError that gives the table's `name`, and the first bad row and column.
    """
    if holds_numbers(table):
        with np.errstate(over="ignore"):
            out[...] = table
        if (is_finite := np.isfinite(out)).all():
            return out
        worst = int(is_finite.argmin())
    else:
        # One "?" in a CSV file turns its whole column into text. The "?" is what to point at.
        # So look first for an entry that spells no number, and then for one that is only text.
        grades = [(reads_as_number(x), isinstance(x, REAL)) for x in table.flat]
        worst = grades.index(min(grades))
    row, column = divmod(worst, table.shape[1])
    entry = table[row, column] if table.dtype.kind in "mM" else table.item(row, column)
    place = f"row {row}"
    if table.shape[1] > 1:
        place += f", column {columns[column] if columns else column!r}"
    raise ValueError(
        f"{name} has {entry!r:.60} in {place} (rows count from 0), where a finite {out.dtype} "
        "number is needed: fill it in, turn it into a number or drop the row"
    )


def reads_as_number(entry: object) -> bool:
    """Return whether `entry` is a finite number, or text that spells one."""
    try:
        return isinstance(entry, (str, *REAL)) and math.isfinite(float(entry))
    except (TypeError, ValueError):
        return False


def column_names(table: Any) -> tuple[Name, ...] | None:
    """Return a data frame's column names, as text or whole numbers. None for any other table."""
    return _names(table.columns) if hasattr(table, "columns") and hasattr(table, "dtypes") else None


def _names(index: Iterable[object]) -> tuple[Name, ...]:
    return tuple(int(name) if isinstance(name, Integral) else str(name) for name in index)


def noted_names(model: object, note: str = "features") -> Sequence[Name] | None:
    """Return the column names that `fit` stored in the model's attribute `note`, or None.

    A user's model may have another use for that attribute, so anything but a list or tuple of names
    gives None.
    """
    names = getattr(model, note, None)
    return names if is_list_of(names, Name) else None


def is_list_of(items: object, kinds: Any) -> bool:
    """Return whether `items` is a list or tuple, and holds only things of these kinds."""
    return isinstance(items, tuple | list) and all(isinstance(x, kinds) for x in items)


def by_name(table: Any, wanted: Sequence[Name] | None, name: str = "X") -> Any:
    """Return the `wanted` columns of a data frame, or entries of one of its rows, in that order.

    If the table has no names, or none are wanted, it is returned unchanged. A missing or repeated
    name is a ValueError.
    """
    if not wanted or not (names := _names_in(table, wanted)) or names == tuple(wanted):
        return table
    if names == tuple(range(len(names))) and all(isinstance(each, str) for each in wanted):
        return table  # made from an array, so it has no names but pandas' numbering
    counts = Counter(names)
    if missing := [each for each in wanted if not counts[each]]:
        raise ValueError(
            f"{name} lacks the column(s) {some(missing)} that the model was trained on. Name its "
            f"columns {some(wanted)}, or pass an array in that order"
        )
    if repeated := [each for each in wanted if counts[each] > 1]:
        raise ValueError(f"{name} has several columns named {repeated[0]!r}: rename or drop some")
    places = indices_in(wanted, names)
    return table.take(places, axis=table.ndim - 1) if hasattr(table, "iloc") else table[:, places]


def _names_in(table: Any, wanted: Sequence[Name]) -> Sequence[Name] | None:
    """Return the column names that a data frame or a Series has, or None if it has none.

    A Series is one row if several names are `wanted`, or if its index has the one that is.
    Otherwise it is one column.
    """
    if hasattr(table, "columns"):
        return column_names(table)
    index, first = _index(table), wanted[0]
    if index is not None and (len(wanted) > 1 or (isinstance(first, str) and first in index)):
        return _names(index)
    title = getattr(table, "name", None)
    return (title,) if len(wanted) == 1 and isinstance(title, str) and title else None


def some(items: Sequence[object]) -> str:
    """Return the first ten items as comma-separated text, with "…" if there are more."""
    return ", ".join(map(repr, items[:10])) + (", …" if len(items) > 10 else "")


class Samples:
    """The user's X, checked and copied into `rows`. Each row ends in a 1, which the bias
    multiplies.

    `nin` is the number of inputs, or None for a user's own model, whose samples may have any one
    `shape`.
    """

    def __init__(
        self,
        X: Table,
        nin: int | None,
        features: Sequence[Name] | None = None,
        dtype: DTypeLike = float,
        name: str = "X",
    ) -> None:
        X = by_name(X, features, name)
        columns = column_names(X)
        self.features = features or columns
        self._index = _index(X)
        table = as_table(X, name)
        # For such a model whole numbers stay whole, since they may index an embedding.
        self.kind = int if nin is None and table.dtype.kind in "iu" else float
        self.shape = (table.shape[1:] or (1,)) if nin is None else (nin,)
        if nin is None:
            table = table.reshape(-1, nin := math.prod(self.shape))
        self.single = table.ndim == (0 if nin == 1 else 1)  # one sample, not a list of them
        if table.shape[1:] != (nin,) and not (table.ndim < 2 and nin in (1, table.size)):
            got = f"shape {table.shape}" if table.ndim else f"type {type(X).__name__}"
            if columns:
                got += f", with the columns {some(columns)}"
            raise ValueError(
                f"the model takes {nin} input(s), so {name} needs a row of {nin} number(s) for "
                f"each sample, and it has {got}"
            )
        self.rows = np.empty((table.size // nin, nin + 1), dtype)
        self.rows[:, nin] = 1
        copy_numbers(table.reshape(-1, nin), name, self.rows[:, :nin], columns)

    def as_given(self, row: np.ndarray) -> Any:
        """Convert one of `rows` to a model's argument: a list, or an array for several axes."""
        sample = row[:-1].astype(self.kind).reshape(self.shape)
        return sample.tolist() if sample.ndim == 1 else sample

    def column(self, y: Table, names: Sequence[Name] | None = None, name: str = "y") -> np.ndarray:
        """Check that y has a row for each sample, and return it: flat if it has one column.

        `names` are the columns of the y that the model was trained on, if that had several.
        """
        if self.single or column_names(y):
            y = by_name(y, names, name)
        array = as_table(y, name)
        if array.ndim == 0 or (array.ndim == 1 and self.single):
            array = array[np.newaxis]
        if len(array) != len(self.rows):
            raise ValueError(
                f"there are {len(self.rows)} sample(s) and {name} has {len(array)} row(s): "
                "give one target for each sample"
            )
        ours, its = self._index, _index(y)
        are_indexed = not (self.single or ours is None or its is None)
        if are_indexed and not (ours.equals(its) or [*ours] == [*its]):
            fault = "another index than the samples"
            if set(ours) == set(its):
                fault = "the index of the samples, but in another order"
            raise ValueError(
                f"{name} has {fault}. To pair them by index, pass y.loc[X.index]; by position, "
                "y.to_numpy()"
            )
        if array.ndim > 2:
            raise ValueError(f"{name} must be a column or a table, not of shape {array.shape}")
        return array[:, 0] if array.shape[1:] == (1,) else array


def _index(table: Any) -> Any:
    """Return the index of a pandas frame or series, or None for any other table."""
    return table.index if hasattr(table, "iloc") else None


def distinct_labels(y: np.ndarray, name: str) -> tuple[list[Any], np.ndarray]:
    """Return y's sorted distinct labels, and each sample's index among them.

    A missing label raises ValueError, in whose message y is called `name`.
    """
    if y.dtype != object:
        distinct, codes = np.unique(y, return_inverse=True)
        labels = distinct.tolist() if holds_numbers(y) else list(distinct)
    else:
        entries = [x.item() if isinstance(x, np.generic) else x for x in y]
        labels = list(dict.fromkeys(entries))
        try:
            labels.sort()
        except TypeError:
            labels.sort(key=repr)
        codes = indices_in(entries, labels)
    for place, label in enumerate(labels):
        same = label == label  # NaN is not itself, and pandas' NA will not even say so
        if label is None or not isinstance(same, bool | np.bool_) or not same:
            row = np.argmax(codes == place)
            raise ValueError(f"{name} has {label!r} in row {row}: give it a label or drop the row")
    return labels, codes


def label_array(classes: Sequence[Any]) -> np.ndarray:
    """Return labels as an array, of objects if NumPy would otherwise change their types."""
    alike = len(set(map(type, classes))) == 1 and np.isscalar(classes[0])
    return np.array(classes) if alike else np.fromiter(classes, object)


def choose_classes(labels: Sequence[Any], outputs: int) -> tuple[Any, ...]:
    """Return a tuple of the model's classes, given the sorted labels that occur in y.

    Labels that are all valid indices give every index, even those absent from y. For one output,
    labels within (0, 1) or (−1, 1) give that pair. Other labels are returned as they are.
    """
    kind = type(labels[0])
    if kind in (int, float) or (kind is bool and outputs <= 2):
        for usual in [range(outputs)] if outputs > 1 else [(0, 1), (-1, 1)]:
            if set(labels) <= set(usual):
                return tuple(map(kind, usual))
    return tuple(labels)


def class_indices(y: np.ndarray, classes: Sequence[Any], name: str = "y") -> np.ndarray:
    """Return the index in `classes` of each sample's label, or raise for an unknown label."""
    labels, codes = distinct_labels(y, name)
    indices = indices_in(labels, classes).take(codes)
    if indices[row := indices.argmin()] < 0:
        raise ValueError(
            f"{name} has the unseen label {labels[codes[row]]!r} in row {row}; the model's classes "
            f"are {some(list(classes))}. Correct it, or set model.classes"
        )
    return indices


def indices_in(items: Iterable[Hashable], among: Sequence[Hashable]) -> np.ndarray:
    """Return the first index in `among` of each of `items`, or −1 where it is absent."""
    index_of = dict(zip(reversed(among), range(len(among) - 1, -1, -1)))
    return np.array([index_of.get(item, -1) for item in items])
