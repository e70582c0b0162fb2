"""The cases that take whole vectors. `cases` describes their arguments, and `layout` their fields.

They only move and sum numbers: which one is a local gradient was settled by the table's rules.
"""

from collections.abc import MutableSequence, Sequence
from typing import TypeAlias

from microgrid.compiler.tape.intrinsics import add_to, entry, load, multiply_add, zeros
from microgrid.compiler.tape.layout import TILE_COLUMNS, TILE_ROWS

Memory: TypeAlias = MutableSequence[float]
Program: TypeAlias = Sequence[int]


def spread(memory: Memory, half: int, lanes: int, program: Program, at: int) -> int:
    out, count = program[at], program[at + 1]
    for i in range(count):
        number = memory[program[at + 2 + i]]
        for lane in range(lanes):
            memory[out + i * lanes + lane] = number
    return at + 2 + count


def spread_backward(memory: Memory, half: int, lanes: int, program: Program, at: int) -> int:
    out, count = program[at], program[at + 1]
    for i in range(count):
        sums = zeros()
        for lane in range(0, lanes, TILE_COLUMNS):
            sums = multiply_add(sums, 1.0, load(memory, half + out + i * lanes + lane))
        for lane in range(TILE_COLUMNS):
            memory[half + program[at + 2 + i]] += entry(sums, lane)
    return at + 2 + count


def pick(memory: Memory, half: int, lanes: int, program: Program, at: int) -> int:
    out, count = program[at], program[at + 1]
    at += 2
    for i in range(count):
        index, step, options = program[at], program[at + 1], program[at + 2]
        for lane in range(lanes):
            chosen = memory[index + lane]
            if not ((chosen >= 0) & (chosen < options)) or chosen != int(chosen):
                return -1
            memory[out + i * lanes + lane] = memory[program[at + 3 + int(chosen)] + step * lane]
        at += 3 + options
    return at


def pick_backward(memory: Memory, half: int, lanes: int, program: Program, at: int) -> int:
    out, count = program[at], program[at + 1]
    at += 2
    for i in range(count):
        index, step, options = program[at], program[at + 1], program[at + 2]
        for lane in range(lanes):
            chosen = program[at + 3 + int(memory[index + lane])] + step * lane
            memory[half + chosen] += memory[half + out + i * lanes + lane]
        at += 3 + options
    return at


def linear(memory: Memory, half: int, lanes: int, program: Program, at: int) -> int:
    out, count = program[at], program[at + 1]
    at += 2
    for i in range(count):
        end = at + 1 + 2 * program[at]
        if lanes == 1:
            total = 0.0
            for pair in range(at + 1, end, 2):
                total += memory[program[pair]] * memory[program[pair + 1]]
            memory[out + i] = total
        else:
            for lane in range(0, lanes, TILE_COLUMNS):
                sums = zeros()
                for pair in range(at + 1, end, 2):
                    a, b = program[pair] + lane, program[pair + 1] + lane
                    sums = multiply_add(sums, load(memory, a), load(memory, b))
                add_to(memory, out + i * lanes + lane, sums, False)
        at = end
    return at


def linear_backward(memory: Memory, half: int, lanes: int, program: Program, at: int) -> int:
    out, count = half + program[at], program[at + 1]
    at += 2
    for i in range(count):
        end = at + 1 + 2 * program[at]
        for pair in range(at + 1, end, 2):
            x, local = half + program[pair], program[pair + 1]
            if lanes == 1:
                memory[x] += memory[out + i] * memory[local]
                continue
            for lane in range(0, lanes, TILE_COLUMNS):
                upstream = load(memory, out + i * lanes + lane)
                flow = multiply_add(zeros(), upstream, load(memory, local + lane))
                add_to(memory, x + lane, flow, True)
        at = end
    return at


def multiply(memory: Memory, half: int, lanes: int, program: Program, at: int) -> int:
    """C = AB, or for a gradient C += AB. Rows and columns past the edge are worked and dropped."""
    adds = program[at] == 1
    c, c_down = half * program[at] + program[at + 1], program[at + 2]
    a, a_down, a_across = half * program[at + 3] + program[at + 4], program[at + 5], program[at + 6]
    b, b_down = half * program[at + 7] + program[at + 8], program[at + 9] + 0
    b_across, spare = program[at + 10], program[at + 14]
    rows, length, columns = program[at + 11], program[at + 12], program[at + 13]
    if spare:
        for k in range(length):
            for j in range(columns):
                memory[spare + k * columns + j] = memory[b + k * b_down + j * b_across]
        b, b_down = spare, columns
    for i in range(0, rows, TILE_ROWS):
        height = min(rows - i, TILE_ROWS)
        a0 = a + i * a_down
        a1, a2 = a0 + a_down * (height > 1), a0 + 2 * a_down * (height > 2)
        a3 = a0 + 3 * a_down * (height > 3)
        for j in range(0, columns, TILE_COLUMNS):
            s0 = s1 = s2 = s3 = zeros()
            for k in range(length):
                row = load(memory, b + k * b_down + j)
                s0 = multiply_add(s0, memory[a0 + k * a_across], row)
                s1 = multiply_add(s1, memory[a1 + k * a_across], row)
                s2 = multiply_add(s2, memory[a2 + k * a_across], row)
                s3 = multiply_add(s3, memory[a3 + k * a_across], row)
            for r in range(height):
                out = c + (i + r) * c_down + j
                if columns - j >= TILE_COLUMNS:
                    add_to(memory, out, s0, adds)
                else:
                    for n in range(columns - j):
                        memory[out + n] = entry(s0, n) + (memory[out + n] if adds else 0.0)
                s0, s1, s2 = s1, s2, s3
    return at + 15
