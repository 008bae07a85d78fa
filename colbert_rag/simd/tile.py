"""The one matrix product under the encoder and the search: 8 rows by 32 columns, held in registers.

Rows are uint8 against int8 columns, giving exact int32 sums, or float32 against float32.
Both are walked in 4-byte words, so they share one loop and one layout (see `pack_columns`).
"""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from .lanes import LANES, repeat, shuffle
from .memory import BYTES, I32, aligned, call_llvm, emit_prefetch, round_up
from .target import instruction_set

ROWS = 8
TILE = ROWS * LANES
WORD = 4
# AVX2 adds pairs of byte products in 16 bits, which overflows if a row's byte is larger than this.
PORTABLE_BYTE = 127
# Bytes prefetched per word: four tiles, which is one query, fetch one whole panel between them.
PREFETCH_STEP = LANES

# Lanes in a register, then the rows and registers of columns whose sums fit in registers together.
_BLOCKING = {"avx512": (16, 8, 2), "avxvnni": (8, 4, 2), "avx2": (8, 4, 2), "generic": (4, 4, 2)}


def largest_row_byte() -> int:
    return PORTABLE_BYTE if instruction_set() == "avx2" else 255


def pack_columns(matrix: np.ndarray, depth: int | None = None) -> np.ndarray:
    """Lay out (columns, depth) as (panel, word, 32 columns, the values of a word), padded with zeros."""
    per_word = WORD // matrix.itemsize
    padded = np.zeros((round_up(len(matrix), LANES), round_up(depth or matrix.shape[1], per_word)), matrix.dtype)
    padded[: len(matrix), : matrix.shape[1]] = matrix
    panels = padded.reshape(len(padded) // LANES, LANES, -1, per_word).transpose(0, 2, 1, 3)
    packed = aligned(panels.shape, matrix.dtype)
    packed[...] = panels
    return packed


def _add_byte_products(builder: Any, sums: Any, row: Any, columns: Any) -> Any:
    width, target = sums.type.count, instruction_set()
    if target in ("avx512", "avxvnni"):
        return call_llvm(builder, f"llvm.x86.avx512.vpdpbusd.{width * 32}", sums.type, [sums, row, columns])
    row, columns = (builder.bitcast(v, ir.VectorType(ir.IntType(8), width * WORD)) for v in (row, columns))
    if target == "avx2":
        shorts = ir.VectorType(ir.IntType(16), width * 2)
        pairs = call_llvm(builder, "llvm.x86.avx2.pmadd.ub.sw", shorts, [row, columns])
        ones = ir.Constant(shorts, [1] * shorts.count)
        return builder.add(sums, call_llvm(builder, "llvm.x86.avx2.pmadd.wd", sums.type, [pairs, ones]))
    wide = ir.VectorType(I32, width * WORD)
    products = builder.mul(builder.zext(row, wide), builder.sext(columns, wide))
    for byte in range(WORD):
        sums = builder.add(sums, shuffle(builder, products, range(byte, wide.count, WORD)))
    return sums


def _add_float_products(builder: Any, sums: Any, row: Any, columns: Any) -> Any:
    return call_llvm(builder, f"llvm.fmuladd.v{sums.type.count}f32", sums.type, [row, columns, sums])


@intrinsic
def multiply_tile(
    typing: Any, rows: Any, stride: Any, count: Any, panel: Any, words: Any, out: Any, upcoming: Any
) -> Any:
    """Write the (8, 32) products of rows `stride` elements apart and one panel of columns to `out`.

    With a `count` under 8 the last row is repeated, so nothing past it is read.
    `upcoming` is None, or a pointer to memory that is prefetched along the way.
    """
    is_float = rows.dtype == types.float32
    word = ir.FloatType() if is_float else I32
    add_products = _add_float_products if is_float else _add_byte_products

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        first_row, row_stride, row_count, columns, word_count, result, ahead = args
        width, block_rows, block_registers = _BLOCKING[instruction_set()]
        vector, index = ir.VectorType(word, width), row_stride.type
        columns, result = (builder.bitcast(pointer, vector.as_pointer()) for pointer in (columns, result))
        registers = LANES // width

        def row_pointer(row: int) -> Any:
            present = builder.icmp_signed("<", index(row), row_count)
            clamped = builder.select(present, index(row), builder.sub(row_count, index(1)))
            return builder.bitcast(builder.gep(first_row, [builder.mul(clamped, row_stride)]), word.as_pointer())

        def emit_block(row_range: range, register_range: range) -> None:
            pointers = {row: row_pointer(row) for row in row_range}
            sums = {(r, c): cgutils.alloca_once_value(builder, vector(None)) for r in row_range for c in register_range}
            with cgutils.for_range(builder, word_count) as loop:
                if upcoming != types.none and row_range.start == register_range.start == 0:
                    offset = builder.mul(loop.index, index(PREFETCH_STEP))
                    emit_prefetch(builder, builder.gep(builder.bitcast(ahead, BYTES), [offset]))
                line = builder.gep(columns, [builder.mul(loop.index, index(registers))])
                loaded = {c: builder.load(builder.gep(line, [index(c)]), align=1) for c in register_range}
                for r in row_range:
                    value = repeat(builder, builder.load(builder.gep(pointers[r], [loop.index]), align=1), width)
                    for c in register_range:
                        builder.store(add_products(builder, builder.load(sums[r, c]), value, loaded[c]), sums[r, c])
            for (r, c), slot in sums.items():
                builder.store(builder.load(slot), builder.gep(result, [index(r * registers + c)]), align=1)

        for row in range(0, ROWS, block_rows):
            for register in range(0, registers, block_registers):
                emit_block(range(row, row + block_rows), range(register, register + block_registers))

    return types.void(rows, types.intp, types.intp, panel, types.intp, out, upcoming), emit
