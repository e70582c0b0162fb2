"""Marks the course's exercises. The key is in `key.py`, so read that last."""

import re
import textwrap

from checks.key import KEY
from checks.marking import UNANSWERED, has_blank


def check(exercise, **answers):
    """Print whether the answers are right, or what is wrong. `...` is an answer not yet given."""
    if exercise not in KEY:
        raise ValueError(f'there is no exercise {exercise!r}: its number is text, such as "1.1"')
    markers = KEY[exercise]
    if answers.keys() != markers.keys():
        wanted = ", ".join(f"{name}=..." for name in markers)
        raise TypeError(f'write check("{exercise}", {wanted})')

    faults, blank = [], []
    for name, marker in markers.items():
        fault = _fault(marker, answers[name])
        if fault is UNANSWERED:
            blank.append(name)
        elif fault:
            faults.append(textwrap.fill(f"✗ {name}: {fault}", 95, subsequent_indent="  "))
    if blank:
        faults.append(f"Still to answer: {', '.join(blank)}.")
    print("\n".join(faults) or "✓ Right.")


def _fault(marker, answer):
    if has_blank(answer):
        return UNANSWERED
    try:
        return marker(answer)
    except Exception as error:  # from the student's function, which may raise anything
        advice = " Print each array's .shape." if re.search("shape|dimension", str(error)) else ""
        return f"it stops with {type(error).__name__}: {str(error).strip().rstrip('.')}.{advice}"
