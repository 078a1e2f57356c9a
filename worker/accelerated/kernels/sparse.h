/* A product that skips the zeros of its left factor. Behind a ReLU, those are half or more. */

#include "matrix.h"

/* A block of the right factor stays in the first cache, and a row of it fills that many vectors. */
enum { BLOCK_ROWS = 64, BLOCK_VECTORS = 8, BLOCK_WIDTH = BLOCK_VECTORS * LANES };

/* With more numbers than this that are not zero, the dense product is faster. */
#define MOST_DENSITY 0.65

/* A bit for each lane that is not zero, as NaN is not. */
INLINE uint64_t nonzero_lanes(Floats x) {
#if LANES == 16
    return _mm512_cmpneq_ps_mask(x, all(0));
#elif LANES == 8
    return _mm256_movemask_ps((Floats)(x != 0));
#else
    return (x[0] != 0) | (x[1] != 0) << 1 | (x[2] != 0) << 2 | (x[3] != 0) << 3;
#endif
}

/* Gives each row of `a` a word of `marks` for each block, and counts what they mark. */
static int64_t mark_nonzeros(int64_t height, int64_t depth, Matrix a, uint64_t *marks) {
    int64_t count = 0;
    for (int64_t row = 0; row < height; row++)
        for (int64_t first = 0; first < depth; first += BLOCK_ROWS) {
            uint64_t word = 0;
            UNROLLED for (int k = 0; k < BLOCK_ROWS; k += LANES)
                word |= nonzero_lanes(load_up_to(a.data + row * a.row + first + k, depth - first - k)) << k;
            marks[first / BLOCK_ROWS * height + row] = word;
            count += __builtin_popcountll(word);
        }
    return count;
}

/* c = a block + start, where `start` is c itself, one row for all, or NULL. */
INLINE void add_block(int64_t height, Matrix a, const uint64_t *marks, const Floats *block, Matrix start, float *c,
                      int64_t stride) {
    for (int64_t row = 0; row < height; row++) {
        Floats sums[BLOCK_VECTORS];
        UNROLLED for (int j = 0; j < BLOCK_VECTORS; j++)
            sums[j] = start.data ? ((const Floats *)(start.data + row * start.row))[j] : all(0);
        for (uint64_t word = marks[row]; word; word &= word - 1) {
            int64_t k = __builtin_ctzll(word);
            UNROLLED for (int j = 0; j < BLOCK_VECTORS; j++)
                sums[j] += a.data[row * a.row + k] * block[k * BLOCK_VECTORS + j];
        }
        UNROLLED for (int j = 0; j < BLOCK_VECTORS; j++) ((Floats *)(c + row * stride))[j] = sums[j];
    }
}

/* As `product`, for as many columns as fill whole blocks. It returns their number, which is 0 if `a` is too dense.
   The terms are summed in the same order, so the choice does not change a result. */
static int64_t sparse_columns(int64_t height, int64_t depth, int64_t width, Matrix a, Matrix b, const float *bias,
                              float *c) {
    if (width < BLOCK_WIDTH || a.column != 1) return 0;
    float *block = floats(BLOCK_ROWS * BLOCK_WIDTH);
    uint64_t *marks = floats(2 * height * (depth / BLOCK_ROWS + 1));
    int is_sparse = mark_nonzeros(height, depth, a, marks) <= MOST_DENSITY * height * depth;
    int64_t left = 0;
    for (; is_sparse && left + BLOCK_WIDTH <= width; left += BLOCK_WIDTH)
        for (int64_t first = 0; first < depth; first += BLOCK_ROWS) {
            lay_out(from_row(from_column(b, left), first), least(BLOCK_ROWS, depth - first), BLOCK_WIDTH, block, BLOCK_WIDTH);
            Matrix start = first ? rows_of(c + left, width) : rows_of(bias ? bias + left : NULL, 0);
            add_block(height, from_column(a, first), marks + first / BLOCK_ROWS * height, (Floats *)block, start, c + left, width);
        }
    free(block);
    free(marks);
    return left;
}
