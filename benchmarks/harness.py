"""Timing and reporting, shared by the benchmarks."""

import gc
import multiprocessing
import time
from concurrent.futures import ProcessPoolExecutor


def best_times(contenders, rounds=7, seconds=0.1):
    """Seconds a call for each contender: the mean over a stretch, in its best round.

    Rounds alternate between contenders, so that a busy moment does not fall on one alone. The
    garbage collector stays on, as it is for users.
    """
    best = dict.fromkeys(contenders, float("inf"))
    calls = {}
    for name, work in contenders.items():
        work()
        calls[name] = max(1, int(seconds / min(timed(work), timed(work))))
    for _ in range(rounds):
        for name, work in contenders.items():
            gc.collect()
            best[name] = min(best[name], timed(work, calls[name]))
    return best


def in_clean_process(function, *arguments):
    """Call a top-level function in a new interpreter, which imports only what its script does.

    Each full garbage collection visits every object in the process, other contenders' included.
    """
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()


def mean_time(work, seconds):
    """Processor seconds a call, over one stretch: long enough, it takes in full collections."""
    start, calls = time.process_time(), 0
    while (spent := time.process_time() - start) < seconds:
        batch = 1 + calls // 100  # the clock is slow to read
        for _ in range(batch):
            work()
        calls += batch
    return spent / calls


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


def span(figures, show=lambda ratio: f"{ratio:.3g}×"):
    """The range of some figures, which are ratios unless `show` says otherwise."""
    low, high = show(min(figures)), show(max(figures))
    return low if low == high else f"{low} to {high}"


def heading(title):
    print(f"\n## {title}\n\n| Work | Measured | Target | Met |\n|---|---|---|---|", flush=True)


def report(work, measured, target="", met=None):
    verdict = "" if met is None else "yes" if met else "**no**"
    print(f"| {work} | {measured} | {target} | {verdict} |", flush=True)


def report_race(work, times, against=(), ratio=None):
    """One row for a race. `ratio` is the target against the fastest of `against`.

    `against` may instead give a ratio for each peer.
    """
    ours = times["microgrid"]
    peers = [f"{n} {duration(t)} ({t / ours:.3g}×)" for n, t in times.items() if n != "microgrid"]
    measured = f"{duration(ours)}; {', '.join(peers)}"
    if isinstance(against, dict):
        met = all(times[name] / ours >= least for name, least in against.items())
        report(work, measured, ", ".join(f"{x}× {name}" for name, x in against.items()), met)
    elif ratio is None:
        report(work, measured)
    else:
        met = min(times[name] for name in against) / ours >= ratio
        report(work, measured, f"{ratio}× {' and '.join(against)}", met)
