/* The product of two matrices, in float32 or bfloat16. */

#include "sparse.h"

#ifdef __AVX512BF16__
#define HAS_BFLOAT16 1
#else
#define HAS_BFLOAT16 0
#endif

/* A tile of the result stays in registers: ROWS by VECTORS. */
enum { ROWS = 6, VECTORS = LANES == 16 ? 4 : 2, PANEL = VECTORS * LANES, SMALLEST_FOR_BFLOAT16 = 64 };

/* A power of two would put a whole column into one set of the cache. */
INLINE int64_t padded(int64_t width) { return rounded_up(width, LANES) | LANES; }

#if HAS_BFLOAT16
/* Rows 2k and 2k + 1 become row k, two bfloat16 in the room of a float. The result lies in memory as the source does. */
static Matrix in_pairs(Matrix m, int64_t height, int64_t width, float *restrict room) {
    if (m.column == 1) {
        int64_t stride = padded(width);
        for (int64_t k = 0; k < height; k += 2)
            for (int64_t n = 0; n < width; n += LANES) {
                const float *at = m.data + k * m.row + n;
                Floats even = load_up_to(at, width - n), odd = k + 1 < height ? load_up_to(at + m.row, width - n) : all(0);
                __m512bh both = _mm512_cvtne2ps_pbh(INTERLEAVED(even, odd, LANES / 2), INTERLEAVED(even, odd, 0));
                *(Floats *)(room + k / 2 * stride + n) = (Floats)both;
            }
        return rows_of(room, stride);
    }
    int64_t stride = padded((height + 1) / 2);
    for (int64_t n = 0; n < width; n++)
        for (int64_t k = 0; k < height; k += 2 * LANES) {
            const float *at = m.data + n * m.column + k;
            __m512bh both = _mm512_cvtne2ps_pbh(load_up_to(at + LANES, height - k - LANES), load_up_to(at, height - k));
            *(Floats *)(room + n * stride + k / 2) = (Floats)both;
        }
    return transposed(rows_of(room, stride));
}
#endif

INLINE Floats multiply_add(int is_paired, float a, Floats b, Floats sum) {
#if HAS_BFLOAT16
    if (is_paired) { /* With the intrinsic, GCC 12 writes every sum to memory after each step. */
        __asm__("vdpbf16ps %2, %1, %0" : "+v"(sum) : "v"(all(a)), "v"(b));
        return sum;
    }
#endif
    return sum + a * b;
}

/* c = a b + bias, for a panel of b that is `width` wide and fills that many `vectors`. */
INLINE void columns(int vectors, int is_paired, int64_t height, int64_t depth, int64_t width, Matrix a,
                    const Floats *panel, const float *bias, float *c, int64_t stride) {
    for (int64_t top = 0; top < height; top += ROWS) {
        const float *rows[ROWS];
        Floats sums[ROWS][VECTORS];
        UNROLLED for (int i = 0; i < ROWS; i++) rows[i] = a.data + (top + i < height ? top + i : top) * a.row;
        UNROLLED for (int j = 0; j < vectors; j++) {
            Floats first = bias ? load_up_to(bias + j * LANES, width - j * LANES) : all(0);
            UNROLLED for (int i = 0; i < ROWS; i++) sums[i][j] = first;
        }
        for (int64_t k = 0; k < depth; k++)
            UNROLLED for (int i = 0; i < ROWS; i++)
                UNROLLED for (int j = 0; j < vectors; j++)
                    sums[i][j] = multiply_add(is_paired, rows[i][k * a.column], panel[k * vectors + j], sums[i][j]);
        UNROLLED for (int i = 0; i < ROWS; i++)
            UNROLLED for (int j = 0; j < vectors; j++)
                if (top + i < height)
                    store_up_to(c + (top + i) * stride + j * LANES, j + 1 < vectors ? LANES : width - j * LANES, sums[i][j]);
    }
}

/* c = a b + bias, where a is height × depth and b is depth × width. */
static void product(int64_t height, int64_t depth, int64_t width, Matrix a, Matrix b, const float *bias, float *c,
                    int bfloat16) {
    int is_large = height >= SMALLEST_FOR_BFLOAT16 && depth >= SMALLEST_FOR_BFLOAT16 && width >= SMALLEST_FOR_BFLOAT16;
    int is_paired = HAS_BFLOAT16 && bfloat16 && is_large;
    int64_t of_panel = depth * PANEL, of_a = padded(depth) * padded(height);
    float *panel = floats(of_panel + (is_large ? of_a + padded(depth) * padded(width) : 0));
#if HAS_BFLOAT16
    if (is_paired) {
        a = transposed(in_pairs(transposed(a), depth, height, panel + of_panel));
        b = in_pairs(b, depth, width, panel + of_panel + of_a);
        depth = (depth + 1) / 2;
    }
#endif
    if (!is_paired && is_large && a.column > PANEL) {
        lay_out(a, height, depth, panel + of_panel, padded(depth));
        a = rows_of(panel + of_panel, padded(depth));
    }
    int64_t done = is_large && !is_paired ? sparse_columns(height, depth, width, a, b, bias, c) : 0;
    for (int64_t left = done, own; left < width; left += own) {
        int64_t rest = width - left, vectors = rest > PANEL - LANES ? VECTORS : rest > LANES ? 2 : 1;
        own = rest < vectors * LANES ? rest : vectors * LANES;
        lay_out(from_column(b, left), depth, own, panel, vectors * LANES);
#define COLUMNS(count, paired) \
    columns(count, paired, height, depth, own, a, (Floats *)panel, bias ? bias + left : NULL, c + left, width)
        if (vectors == VECTORS) is_paired ? COLUMNS(VECTORS, 1) : COLUMNS(VECTORS, 0);
        else if (vectors == 2) is_paired ? COLUMNS(2, 1) : COLUMNS(2, 0);
        else is_paired ? COLUMNS(1, 1) : COLUMNS(1, 0);
    }
    free(panel);
}
