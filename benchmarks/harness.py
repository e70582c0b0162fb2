"""Timing and reporting, shared by the benchmarks."""

import gc
import time


def best_times(contenders, rounds=7, seconds=0.1):
    """Seconds a call for each contender: the mean over a stretch, in its best round.

    Rounds alternate between contenders, so that a busy moment does not fall on one alone. The
    garbage collector stays on, as it is for users.
    """
    best = dict.fromkeys(contenders, float("inf"))
    calls = {}
    for name, work in contenders.items():
        work()
        calls[name] = max(1, int(seconds / timed(work)))
    for _ in range(rounds):
        for name, work in contenders.items():
            gc.collect()
            best[name] = min(best[name], timed(work, calls[name]))
    return best


def timed(work, calls=1):
    start = time.perf_counter()
    for _ in range(calls):
        work()
    return (time.perf_counter() - start) / calls


def duration(seconds):
    for unit, size in (("s", 1), ("ms", 1e-3), ("µs", 1e-6)):
        if seconds >= size:
            return f"{seconds / size:.3g} {unit}"
    return f"{seconds * 1e9:.3g} ns"


def heading(title):
    print(f"\n## {title}\n\n| Work | Measured | Target | Met |\n|---|---|---|---|", flush=True)


def report(work, measured, target="", met=None):
    verdict = "" if met is None else "yes" if met else "**no**"
    print(f"| {work} | {measured} | {target} | {verdict} |", flush=True)


def report_race(work, times, against=(), ratio=None):
    """One row for a race. `ratio` is the target against the fastest of `against`."""
    ours = times["microgrid"]
    peers = [f"{n} {duration(t)} ({t / ours:.3g}×)" for n, t in times.items() if n != "microgrid"]
    measured = f"{duration(ours)}; {', '.join(peers)}"
    if ratio is None:
        report(work, measured)
    else:
        met = min(times[name] for name in against) / ours >= ratio
        report(work, measured, f"{ratio}× {' and '.join(against)}", met)
