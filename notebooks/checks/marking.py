"""Markers. Each takes an answer, and returns what is wrong with it in words, or None."""

import copy

import numpy as np

import microgrid as mg

UNANSWERED = object()


def has_blank(answer):
    """Whether an answer, or a part of it, is still `...`."""
    return answer is ... or (isinstance(answer, list | tuple) and any(map(has_blank, answer)))


def number(expected, hint, slips=None, within=0.01):
    """A number or an array. `slips` explains likely wrong numbers.

    Integers are exact. Any other number is right to a share `within`, or rounded to two digits.
    """
    is_exact = np.asarray(expected).dtype.kind == "i"

    def matches(given, target):
        if is_exact:
            return _close(given, target, 1e-9)
        unit = 10 ** (np.floor(np.log10(np.abs(target))) - 1)  # of the second digit
        in_units = given / unit
        is_rounding = np.isclose(in_units, in_units.round()) & (abs(given - target) < 0.501 * unit)
        return np.all(is_rounding | np.isclose(given, target, rtol=within))

    def marker(answer):
        if (given := _floats(answer)) is None:
            return f"this should be a number, or a list of numbers, and not {answer!r:.40}."
        if given.shape != np.shape(expected):
            return f"this should be {_kind(expected)}, and it is {_kind(given)}."
        if matches(given, expected):
            return None
        for slip, cause in (slips or {}).items():
            if matches(given, slip):
                return cause
        if matches(-given, expected):
            return f"the sign is wrong. {hint}"
        return f"it is not {_written(given)}. {hint}"

    return marker


def between(low, high, hint):
    """The result of an experiment, which depends a little on how it was run."""

    def marker(answer):
        given = _floats(answer)
        if given is None or given.ndim or np.isnan(given):
            return f"this should be one number, and not {answer!r:.40}."
        if given < low:
            return f"{_written(given)} is too small. {hint}"
        if given > high:
            return f"{_written(given)} is too large. {hint}"
        return None

    return marker


def choice(right, wrong):
    """One of a few words, or True or False. `wrong` says what is amiss with each of the others."""
    causes = {str(option).lower(): cause for option, cause in {right: None, **wrong}.items()}
    options = ", ".join(sorted(map(repr, [right, *wrong])))
    return lambda answer: causes.get(str(answer).strip().lower(), f"choose one of {options}.")


def function(reference, trials, hint):
    """A function that agrees with `reference` on each tuple of arguments in `trials`."""

    def marker(answer):
        for arguments in trials:
            with np.errstate(all="ignore"):
                result = answer(*copy.deepcopy(arguments))
            if has_blank(result):
                return UNANSWERED
            given, expected = _floats(result), reference(*arguments)
            if given is None:
                return f"it should return numbers, and it returns {result!r:.40}."
            if given.shape != np.shape(expected):
                return f"it should return {_kind(expected)}, and it returns {_kind(given)}. {hint}"
            if not _close(given, expected, 1e-6):
                at = ", ".join(map(_written, arguments))
                return f"at {at} it gives {_written(given)}, and not {_written(expected)}. {hint}"
        return None

    return _of_function(marker)


def op(reference, point, hint):
    """A function of Values, with the right value and a gradient that passes `gradcheck`."""

    def marker(answer):
        wrong_value = function(reference, [point], hint)(answer)
        return wrong_value or _notes(mg.gradcheck(answer, point, raise_exception=False))

    return marker


def backward_of(forward, inputs):
    """A backward pass in NumPy. `gradcheck` finds the words."""

    def marker(answer):
        result = answer(np.ones_like(forward(*inputs)), *copy.deepcopy(inputs))
        if has_blank(result):
            return UNANSWERED
        if len(inputs) > 1 and not (
            isinstance(result, list | tuple) and len(result) == len(inputs)
        ):
            return f"it should return {len(inputs)} gradients: one for each input, in their order."
        return _notes(mg.gradcheck(forward, inputs, backward=answer, raise_exception=False))

    return _of_function(marker)


def engine(*ops):
    """A Value class that has these ops, and in which `check_engine` finds no fault."""

    def marker(answer):
        if not isinstance(answer, type):
            return "pass the class itself, uncalled."
        report = mg.check_engine(answer, raise_exception=False)
        for fault in report.faults:
            program = fault.program.replace("\n", "; ")
            evidence = f" After {program}, {fault.quantity} should be {fault.expected}."
            return fault.explanation + evidence * bool(program)
        lacking = [op for op in ops if op not in report.working]
        return f"the class cannot work out {', '.join(lacking)} yet." if lacking else None

    return marker


def _of_function(marker):
    return lambda answer: marker(answer) if callable(answer) else "pass the function, uncalled."


def _notes(report):
    return None if report.passed else " ".join(report.notes) or str(report)


def _floats(answer):
    """As an array with no axis of length 1: a row or a column is as good as a vector."""
    if answer is None or isinstance(answer, str):
        return None
    if isinstance(answer, mg.Value | mg.Array):
        answer = answer.data
    try:
        return np.array(answer, dtype=float).squeeze()
    except (TypeError, ValueError):
        return None


def _close(given, expected, within):
    return np.allclose(given, expected, rtol=within, atol=1e-9)


def _kind(numbers):
    return f"an array of shape {np.shape(numbers)}" if np.ndim(numbers) else "one number"


def _written(numbers):
    if np.ndim(numbers):
        return f"[{', '.join(map(_written, numbers))}]"
    return f"{numbers:.6g}"
