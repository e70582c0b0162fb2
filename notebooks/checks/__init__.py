"""Marks the course's exercises. The key is in `key.py`, so read that last."""

import textwrap

from checks.key import KEY
from checks.marking import UNANSWERED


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
        fault = UNANSWERED if answers[name] is ... else marker(answers[name])
        if fault is UNANSWERED:
            blank.append(name)
        elif fault:
            faults.append(textwrap.fill(f"✗ {name}: {fault}", 95, subsequent_indent="  "))
    if blank:
        faults.append(f"Still to answer: {', '.join(blank)}.")
    print("\n".join(faults) or "✓ Right.")
