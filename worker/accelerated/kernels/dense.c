/* A stack of dense layers, forwards and backwards. dense.py says what the arguments are. */

#include "simd.h"

#ifdef __AVX512BF16__
#include <immintrin.h>
int has_bfloat16(void) { return 1; }
#else
int has_bfloat16(void) { return 0; }
#endif

int lanes(void) { return LANES; }

/* A tile of the result stays in registers: ROWS by VECTORS. */
enum { ROWS = 6, VECTORS = LANES == 16 ? 4 : 2, SMALLEST_FOR_BFLOAT16 = 64 };

typedef struct {
    const float *data;
    int64_t row, column; /* Strides. */
} Matrix;

INLINE Matrix rows_of(const float *data, int64_t width) { return (Matrix){data, width, 1}; }
INLINE Matrix transposed(Matrix m) { return (Matrix){m.data, m.column, m.row}; }

/* Two numbers as bfloat16, in the room of one float. */
INLINE float paired(float first, float second) {
    union { float number; uint32_t bits; } low = {first}, high = {second}, both;
    both.bits = (low.bits + 0x8000) >> 16 | ((high.bits + 0x8000) & 0xffff0000);
    return both.number;
}

/* Rows 2k and 2k + 1 become row k. The result lies in memory the way that the source does. */
static Matrix in_pairs(Matrix m, int64_t pairs, int64_t width, float *restrict room) {
    if (m.column == 1) {
        int64_t stride = width + LANES; /* A power of two would put a whole column into one set of the cache. */
        for (int64_t k = 0; k < pairs; k++)
            for (int64_t n = 0; n < width; n++)
                room[k * stride + n] = paired(m.data[2 * k * m.row + n], m.data[(2 * k + 1) * m.row + n]);
        return rows_of(room, stride);
    }
    int64_t stride = pairs + LANES;
    for (int64_t n = 0; n < width; n++)
        for (int64_t k = 0; k < pairs; k++)
            room[n * stride + k] = paired(m.data[n * m.column + 2 * k], m.data[n * m.column + 2 * k + 1]);
    return transposed(rows_of(room, stride));
}

INLINE Floats multiply_add(int is_paired, float a, Floats b, Floats sum) {
#ifdef __AVX512BF16__
    if (is_paired) return (Floats)_mm512_dpbf16_ps((__m512)sum, (__m512bh)all(a), (__m512bh)b);
#endif
    return sum + a * b;
}

/* The first `width` columns of c = a b + bias, at most `vectors` wide. */
INLINE void columns(int vectors, int is_paired, int64_t height, int64_t depth, int64_t width, Matrix a, Matrix b,
                    const float *bias, float *c, int64_t stride, float *restrict panel) {
    int64_t full = vectors * LANES;
    Floats first[VECTORS] = {0};
    if (bias) memcpy(first, bias, 4 * width);
    if (width < full) memset(panel, 0, 4 * depth * full);
    for (int64_t k = 0; k < depth; k++)
        if (b.column == 1 && width == full) memcpy(panel + k * full, b.data + k * b.row, 4 * full);
        else for (int64_t n = 0; n < width; n++) panel[k * full + n] = b.data[k * b.row + n * b.column];

    for (int64_t top = 0; top < height; top += ROWS) {
        const float *rows[ROWS];
        Floats sums[ROWS][VECTORS];
        UNROLLED for (int i = 0; i < ROWS; i++) {
            rows[i] = a.data + (top + i < height ? top + i : top) * a.row;
            UNROLLED for (int j = 0; j < vectors; j++) sums[i][j] = first[j];
        }
        for (int64_t k = 0; k < depth; k++)
            UNROLLED for (int i = 0; i < ROWS; i++)
                UNROLLED for (int j = 0; j < vectors; j++)
                    sums[i][j] = multiply_add(is_paired, rows[i][k * a.column], ((Floats *)panel)[k * vectors + j], sums[i][j]);
        UNROLLED for (int i = 0; i < ROWS; i++) {
            Floats narrow[VECTORS];
            Floats *row = width == full && top + i < height ? (Floats *)(c + (top + i) * stride) : narrow;
            UNROLLED for (int j = 0; j < vectors; j++) row[j] = sums[i][j];
            if (row == narrow && top + i < height) memcpy(c + (top + i) * stride, narrow, 4 * width);
        }
    }
}

/* c = a b + bias, where a is height × depth and b is depth × width. One stride of each is 1. */
static void product(int64_t height, int64_t depth, int64_t width, Matrix a, Matrix b, const float *bias, float *c,
                    int bfloat16) {
    int is_large = height >= SMALLEST_FOR_BFLOAT16 && depth >= SMALLEST_FOR_BFLOAT16 && width >= SMALLEST_FOR_BFLOAT16;
    int is_paired = bfloat16 && has_bfloat16() && is_large && depth % 2 == 0;
    int64_t of_panel = depth * VECTORS * LANES, of_a = (depth / 2 + LANES) * (height + LANES);
    float *room = floats(of_panel + (is_paired ? of_a + (depth / 2 + LANES) * (width + LANES) : 0));
    if (is_paired) {
        depth /= 2;
        a = transposed(in_pairs(transposed(a), depth, height, room + of_panel));
        b = in_pairs(b, depth, width, room + of_panel + of_a);
    }
    for (int64_t left = 0; left < width; left += VECTORS * LANES) {
        int64_t own = width - left < VECTORS * LANES ? width - left : VECTORS * LANES;
        Matrix part = {b.data + left * b.column, b.row, b.column};
        const float *own_bias = bias ? bias + left : NULL;
        if (is_paired) columns(VECTORS, 1, height, depth, own, a, part, own_bias, c + left, width, room);
        else if (own > LANES) columns(VECTORS, 0, height, depth, own, a, part, own_bias, c + left, width, room);
        else columns(1, 0, height, depth, own, a, part, own_bias, c + left, width, room);
    }
    free(room);
}

typedef struct {
    int64_t inputs, outputs;
    Matrix weight; /* inputs × outputs */
    const float *bias;
    float *weight_gradient, *bias_gradient;
} Layer;

typedef struct {
    const Layer *layers;
    int64_t count, activation, bfloat16, rows;
    const float *inputs;
    float *hidden;
    float *outputs; /* Backwards, their gradient. */
    float *input_gradient;
} Pass;

INLINE int64_t room_for(const Pass *pass, const Layer *layer) { return rounded_up(pass->rows * layer->outputs, 16); }

void dense_forward(const Pass *pass) {
    const float *x = pass->inputs;
    float *hidden = pass->hidden;
    for (const Layer *layer = pass->layers, *last = layer + pass->count - 1; layer <= last; layer++) {
        float *y = layer == last ? pass->outputs : hidden;
        product(pass->rows, layer->inputs, layer->outputs, rows_of(x, layer->inputs), layer->weight, layer->bias, y,
                pass->bfloat16);
        if (layer == last) break;
        hidden += room_for(pass, layer);
        for (Floats *each = (Floats *)y; each < (Floats *)hidden; each++) *each = activated(pass->activation, *each);
        x = y;
    }
}

static void weight_gradients(const Pass *pass, const Layer *layer, const float *inputs, const float *gradient) {
    Matrix x = rows_of(inputs, layer->inputs), d = rows_of(gradient, layer->outputs);
    float *restrict sums = layer->bias_gradient;
    if (layer->weight.row == 1) /* The gradient lies as the weight does. */
        product(layer->outputs, pass->rows, layer->inputs, transposed(d), x, NULL, layer->weight_gradient, pass->bfloat16);
    else
        product(layer->inputs, pass->rows, layer->outputs, transposed(x), d, NULL, layer->weight_gradient, pass->bfloat16);
    memset(sums, 0, 4 * layer->outputs);
    for (int64_t row = 0; row < pass->rows; row++)
        for (int64_t n = 0; n < layer->outputs; n++) sums[n] += gradient[row * layer->outputs + n];
}

void dense_backward(const Pass *pass) {
    const Layer *first = pass->layers, *layer = first + pass->count - 1;
    float *hidden = pass->hidden, *gradient = pass->outputs;
    for (const Layer *each = first; each < layer; each++) hidden += room_for(pass, each);
    for (; layer >= first; layer--) {
        int64_t room = layer > first ? room_for(pass, layer - 1) : 0;
        hidden -= room;
        if (layer->weight_gradient) weight_gradients(pass, layer, layer > first ? hidden : pass->inputs, gradient);
        float *earlier = layer > first ? floats(room) : pass->input_gradient;
        if (earlier)
            product(pass->rows, layer->outputs, layer->inputs, rows_of(gradient, layer->outputs),
                    transposed(layer->weight), NULL, earlier, pass->bfloat16);
        for (int64_t at = 0; at < room; at += LANES)
            *(Floats *)(earlier + at) *= slope(pass->activation, *(Floats *)(hidden + at));
        if (gradient != pass->outputs) free(gradient);
        gradient = earlier;
    }
}
