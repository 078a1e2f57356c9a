/* Matrices in either order of memory. */

#pragma once

#include "simd.h"

typedef struct {
    const float *data;
    int64_t row, column; /* Strides, of which one is 1. */
} Matrix;

INLINE Matrix rows_of(const float *data, int64_t width) { return (Matrix){data, width, 1}; }
INLINE Matrix transposed(Matrix m) { return (Matrix){m.data, m.column, m.row}; }
INLINE Matrix from_row(Matrix m, int64_t first) { return (Matrix){m.data + first * m.row, m.row, m.column}; }
INLINE Matrix from_column(Matrix m, int64_t first) { return (Matrix){m.data + first * m.column, m.row, m.column}; }

/* Interleaving the two halves of the rows, log₂ LANES times over, transposes a square. */
INLINE void transpose(Floats *square) {
    UNROLLED for (int round = 1; round < LANES; round *= 2) {
        Floats next[LANES];
        UNROLLED for (int i = 0; i < LANES / 2; i++) {
            next[2 * i] = INTERLEAVED(square[i], square[i + LANES / 2], 0);
            next[2 * i + 1] = INTERLEAVED(square[i], square[i + LANES / 2], LANES / 2);
        }
        UNROLLED for (int i = 0; i < LANES; i++) square[i] = next[i];
    }
}

/* Copies m row by row. Each row is filled up with zeros to whole vectors, or as far as the stride allows. */
static __attribute__((noinline)) void lay_out(Matrix m, int64_t height, int64_t width, float *restrict to, int64_t stride) {
    if (m.column == 1) {
        for (int64_t k = 0; k < height; k++)
            for (int64_t n = 0; n < width; n += LANES)
                store_up_to(to + k * stride + n, stride - n, load_up_to(m.data + k * m.row + n, width - n));
        return;
    }
    for (int64_t left = 0; left < width; left += LANES)
        for (int64_t top = 0; top < height; top += LANES) {
            Floats square[LANES];
            UNROLLED for (int n = 0; n < LANES; n++)
                square[n] = left + n < width ? load_up_to(m.data + (left + n) * m.column + top, height - top) : all(0);
            transpose(square);
            UNROLLED for (int k = 0; k < LANES; k++)
                if (top + k < height) store_up_to(to + (top + k) * stride + left, stride - left, square[k]);
        }
}
