"""BERT's forward pass with int8 linear layers, on unpadded tokens, as one kernel that threads share."""

from typing import Any, NamedTuple

import numpy as np
from numpy import float32, int32, uint8

from ..simd.lanes import (
    LANES,
    convert,
    fill,
    highest,
    load,
    lowest,
    maximum,
    minimum,
    multiply_add,
    reinterpret,
    store,
    total,
)
from ..simd.memory import at, fetch_increment, read_counter, scratch
from ..simd.target import kernel, routine
from ..simd.tile import PREFETCH_STEP, ROWS, TILE, WORD, multiply_tile

QKV, ATTENTION_OUT, EXPAND, CONTRACT = range(4)
STEPS_PER_LAYER = 9  # quantise and multiply for each of the four linear layers, and attention
FINISHED = -1
NO_TICKET = -2
ROW_BLOCK = 128  # this many quantised rows stay in the second-level cache while the weights stream past
SPINS = 400_000  # about a tenth of a millisecond, after which a waiting thread gives way
LARGEST_BYTE = 255
LOG2_E = 1.4426950408889634


class Linear(NamedTuple):
    """One of the four linear layers, stacked over the model's depth."""

    weights: np.ndarray  # int8 (layer, panel, word, 32, 4)
    inputs: np.ndarray  # (layer, 2, depth): what to subtract from each input channel, then multiply it by
    outputs: np.ndarray  # (layer, 3, width): each column's scale, sum of weights and bias


class Weights(NamedTuple):
    linears: tuple[Linear, ...]
    norms: np.ndarray  # (2 * layers + 1, 2, hidden): gain and bias, starting with the embeddings'
    projection: np.ndarray  # float32 panels
    heads: int
    epsilon: float


class Work(NamedTuple):
    """One batch. Sequence `i` is tokens `bounds[i]:bounds[i + 1]`, and attends to its first `attended[i]`."""

    bounds: np.ndarray
    attended: np.ndarray
    hidden: np.ndarray  # (tokens, hidden): summed embeddings on entry, then the residual stream
    wide: np.ndarray  # query, key and value, or the feed-forward activations
    context: np.ndarray
    quantised: np.ndarray
    ranges: np.ndarray  # (tokens, 2): each quantised row's step and lowest value
    attention_space: np.ndarray  # (parts, enough for one head of the longest sequence)
    output: np.ndarray
    counters: np.ndarray  # tasks claimed at [0], tasks done at [-1]: a cache line apart


@routine
def _exp2(x: Any) -> Any:
    """2 ** x, within a few parts in 100,000."""
    x = minimum(maximum(x, -100.0), 100.0)
    shifted = x + 12582912.0  # 1.5 * 2 ** 23 rounds to a whole number, left in the low bits
    fraction = x - (shifted - 12582912.0)
    power = multiply_add(fraction, 0.00967077, 0.05587551)
    power = multiply_add(multiply_add(multiply_add(power, fraction, 0.24022212), fraction, 0.69312728), fraction, 1.0)
    return reinterpret(reinterpret(power, int32) + (reinterpret(shifted, int32) << 23), float32)


@routine
def _normalise(row: Any, width: int, norm: Any, epsilon: float) -> None:
    sums = squares = fill(0, float32)
    for i in range(0, width, LANES):
        sums += load(row, i)
    mean = total(sums) / width
    for i in range(0, width, LANES):
        centred = load(row, i) - mean
        squares = multiply_add(centred, centred, squares)
    scale = 1 / np.sqrt(total(squares) / width + epsilon)
    for i in range(0, width, LANES):
        store(row, i, multiply_add((load(row, i) - mean) * scale, load(norm, i), load(norm, width + i)))


@routine
def _quantise(row: Any, width: int, channels: Any, out: Any, out_range: Any) -> None:
    low, high = fill(np.inf, float32), fill(-np.inf, float32)
    for i in range(0, width, LANES):
        value = (load(row, i) - load(channels, i)) * load(channels, width + i)
        low, high = minimum(low, value), maximum(high, value)
    start = lowest(low)
    step = max(highest(high) - start, 1e-20) / LARGEST_BYTE
    for i in range(0, width, LANES):
        value = (load(row, i) - load(channels, i)) * load(channels, width + i)
        store(out, i, convert(multiply_add(value - start, 1 / step, 0.5), uint8))
    out_range[0], out_range[1] = step, start


@routine
def _multiply(
    rows: Any,
    ranges: Any,
    tokens: int,
    linear: Linear,
    layer: int,
    role: int,
    part: int,
    parts: int,
    out: Any,
) -> None:
    _, panels, words, _, _ = linear.weights.shape
    depth, width = words * WORD, panels * LANES
    columns, sums = at(linear.outputs, layer * 3 * width), scratch(TILE, int32)
    for block in range(0, tokens, ROW_BLOCK):
        for panel in range(panels * part // parts, panels * (part + 1) // parts):
            weights, column = at(linear.weights, (layer * panels + panel) * depth * LANES), panel * LANES
            for first in range(block, min(block + ROW_BLOCK, tokens), ROWS):
                count = min(ROWS, tokens - first)
                upcoming = at(weights, depth * LANES + first // ROWS % WORD * words * PREFETCH_STEP)
                multiply_tile(at(rows, first * depth), depth, count, weights, words, sums, upcoming)
                for token in range(first, first + count):
                    x = multiply_add(
                        load(columns, width + column),
                        ranges[2 * token + 1],
                        load(columns, 2 * width + column),
                    )
                    scale = load(columns, column) * ranges[2 * token]
                    x = multiply_add(convert(load(sums, (token - first) * LANES), float32), scale, x)
                    if role == EXPAND:
                        # GELU as x * sigmoid(an odd polynomial), fitted to the error function within 3e-5.
                        square = minimum(x * x, 50.0)
                        slope = multiply_add(multiply_add(square, 0.00101426, -0.10677573), square, -2.30112134)
                        x = x / (_exp2(x * slope) + 1.0)
                    elif role != QKV:
                        x += load(out, token * width + column)
                    store(out, token * width + column, x)


@routine
def _attend(qkv: Any, hidden: int, size: int, length: int, attended: int, space: Any, out: Any) -> None:
    """One head of one sequence. The query weights already hold the scale and the change to base 2."""
    stride, padded = 3 * hidden, (attended + LANES - 1) // LANES * LANES
    keys, values, scores = space, at(space, padded * size), at(space, 2 * padded * size)
    tile, shares = scratch(TILE, float32), scratch(ROWS, float32)
    for token in range(padded):
        source = at(qkv, min(token, attended - 1) * stride + hidden)  # a repeated key cannot raise the maximum
        column = at(keys, token // LANES * LANES * size + token % LANES)
        for i in range(size):
            column[i * LANES] = source[i]
        for i in range(0, size, LANES):
            store(values, i * padded + token * LANES, load(source, hidden + i))
    for i in range(LANES):
        tile[i] = padded - LANES + i < attended
    real_in_last_panel = load(tile, 0)
    for first in range(0, length, ROWS):
        count = min(ROWS, length - first)
        for i in range(0, padded, LANES):
            multiply_tile(at(qkv, first * stride), stride, count, at(keys, i * size), size, tile, None)
            for row in range(ROWS):
                store(scores, row * padded + i, load(tile, row * LANES))
        for row in range(count):
            line, peaks, sums = at(scores, row * padded), fill(-np.inf, float32), fill(0, float32)
            for i in range(0, padded, LANES):
                peaks = maximum(peaks, load(line, i))
            peak = highest(peaks)
            for i in range(0, padded, LANES):
                weight = _exp2(maximum(load(line, i) - peak, -60.0))  # far from subnormals, which are slow
                store(line, i, weight)
                sums += weight * real_in_last_panel if i + LANES == padded else weight
            shares[row] = 1 / total(sums)
        for i in range(0, size, LANES):
            multiply_tile(scores, padded, count, at(values, i * padded), attended, tile, None)
            for row in range(count):
                store(out, (first + row) * hidden + i, load(tile, row * LANES) * shares[row])


@kernel
def forward(weights: Weights, work: Work, ticket: int) -> int:
    """Do tasks until none is left. Any number of threads may call this on the same work.

    A step is split into parts, and a part starts once every earlier step is done. Returns FINISHED,
    or a ticket whose turn is slow to come: the caller lets other threads run, then passes it back.
    """
    tokens, hidden = work.hidden.shape
    parts, space = work.attention_space.shape
    last_step = len(weights.norms) // 2 * STEPS_PER_LAYER
    done, tile = len(work.counters) - 1, scratch(TILE, float32)
    stream, wide, context = at(work.hidden, 0), at(work.wide, 0), at(work.context, 0)
    while True:
        if ticket == NO_TICKET:
            ticket = fetch_increment(work.counters, 0)
        step, part, spins = min(ticket // parts, last_step + 1), ticket % parts, 0
        while read_counter(work.counters, done) < step * parts:
            spins += 1
            if spins > SPINS:
                return ticket
        if step > last_step:
            return FINISHED
        layer, stage = step // STEPS_PER_LAYER, step % STEPS_PER_LAYER
        role = (stage - (stage > 2)) // 2
        linear = weights.linears[role]
        start, stop = tokens * part // parts, tokens * (part + 1) // parts
        if stage == 0 or stage == 5:
            norm = at(weights.norms, (2 * layer + (stage == 5)) * 2 * hidden)
            for token in range(start, stop):
                _normalise(at(stream, token * hidden), hidden, norm, weights.epsilon)
        if step == last_step:
            width = work.output.shape[1]
            for first in range(start, stop, ROWS):
                count = min(ROWS, stop - first)
                for i in range(0, width, LANES):
                    panel = at(weights.projection, i * hidden)
                    multiply_tile(at(stream, first * hidden), hidden, count, panel, hidden, tile, None)
                    for row in range(count):
                        store(work.output, (first + row) * width + i, load(tile, row * LANES))
        elif stage == 2:
            size, jobs = hidden // weights.heads, len(work.attended) * weights.heads
            for job in range(jobs * part // parts, jobs * (part + 1) // parts):
                sequence, column = job // weights.heads, job % weights.heads * size
                first = at(work.bounds, sequence)[0]
                length, attended = at(work.bounds, sequence)[1] - first, at(work.attended, sequence)[0]
                qkv, out = at(wide, first * 3 * hidden + column), at(context, first * hidden + column)
                _attend(qkv, hidden, size, length, attended, at(work.attention_space, part * space), out)
        elif stage == 0 or (stage > 2 and stage % 2 == 1):
            depth = linear.inputs.shape[2]
            source = context if role == ATTENTION_OUT else wide if role == CONTRACT else stream
            channels = at(linear.inputs, layer * 2 * depth)
            for token in range(start, stop):
                row_bytes, row_range = at(work.quantised, token * depth), at(work.ranges, 2 * token)
                _quantise(at(source, token * depth), depth, channels, row_bytes, row_range)
        else:
            out = stream if role % 2 else wide
            _multiply(at(work.quantised, 0), at(work.ranges, 0), tokens, linear, layer, role, part, parts, out)
        fetch_increment(work.counters, done)
        ticket = NO_TICKET
