/* The gradients of a layer in planes.c with respect to its weights. */

#include "planes.h"

enum { FEW_INPUTS = 3, TERMS_OF_A_SUM = 96, MOST_BLOCKS = 8 };

typedef struct {
    int64_t cells, channels, activation;
    const Floats *outputs;
    Floats *gradient;
    float *bias_gradient;
} Activation;

/* Takes the gradient back through the activation, in place. */
void planes_before_activation(const Activation *a) {
    Floats *sums = memset(floats(a->channels * LANES), 0, a->channels * sizeof(Floats));
    for (int64_t at = 0; at < a->cells * a->channels; at += a->channels)
        for (int64_t j = 0; j < a->channels; j++) sums[j] += a->gradient[at + j] *= slope(a->activation, a->outputs[at + j]);
    for (int64_t j = 0; j < a->channels; j++) a->bias_gradient[j] = total(sums[j]);
    free(sums);
}

/* Adds xᵀ d of some blocks to a tile of one tap's gradient. In d, the lanes are channels, `width` vectors of them. */
INLINE void add_tile(int rows, int vectors, const Layer *l, int64_t tap, int64_t blocks, int64_t wanted_rows,
                     const Floats *x, const Floats *d, int64_t width, Floats *tile) {
    Floats sums[GROUP][TOGETHER];
    UNROLLED for (int i = 0; i < rows; i++) UNROLLED for (int j = 0; j < vectors; j++) sums[i][j] = all(0);
    for (int64_t block = 0; block < blocks; block++, x += l->sources * l->inputs, d += l->cells * LANES * width)
        for (const Link *link = l->links + l->starts[tap]; link < l->links + l->starts[tap + 1]; link++) {
            const float *numbers = (const float *)(x + link->source * l->inputs);
            const Floats *own = d + link->other * LANES * width;
            _Pragma("GCC unroll 1") for (int lane = 0; lane < LANES; lane++, numbers++, own += width)
                UNROLLED for (int i = 0; i < rows; i++)
                    UNROLLED for (int j = 0; j < vectors; j++) sums[i][j] += numbers[i * LANES] * own[j];
        }
    UNROLLED for (int i = 0; i < rows; i++)
        UNROLLED for (int j = 0; j < vectors; j++) if (i >= rows - wanted_rows) tile[i * width + j] += sums[i][j];
}

typedef struct {
    Layer layer; /* Its links are sorted by tap, y is the results' gradient, and the weights are [tap][input][output]. */
    int64_t taps;
} WeightGradient;

void planes_weight_gradient(const WeightGradient *g) {
    const Layer *l = &g->layer;
    int64_t width = rounded_up(l->outputs, LANES) / LANES, size = l->cells * LANES * width;
    int64_t at_once = least(MOST_BLOCKS, 1 + TERMS_OF_A_SUM * g->taps / (l->starts[g->taps] + 1));
    int64_t rows = l->inputs >= GROUP ? GROUP : l->inputs >= FEW_INPUTS ? FEW_INPUTS : 1;
    Floats *d = floats(at_once * size * LANES);
    for (int64_t block = 0; block < l->blocks; block += at_once) {
        int64_t blocks = least(at_once, l->blocks - block);
        for (int64_t cell = 0; cell < blocks * l->cells; cell++)
            lay_out(transposed(rows_of((float *)(l->y + (block * l->cells + cell) * l->outputs), LANES)), LANES,
                    l->outputs, (float *)(d + cell * LANES * width), width * LANES);
        for (int64_t tap = 0; tap < g->taps; tap++)
            for (int64_t left = 0; left < width; left += TOGETHER)
                for (int64_t top = 0; top < l->inputs; top += rows) {
                    /* The last tile overlaps the one before, so that it reads nothing past the inputs. */
                    int64_t first = least(top, l->inputs - rows), wanted = least(rows, l->inputs - top);
                    const Floats *x = l->x + block * l->sources * l->inputs + first;
                    Floats *tile = (Floats *)l->weights + (tap * l->inputs + first) * width + left;
#define ADD_TILE(count) \
    if (rows == count) \
        width - left >= TOGETHER ? add_tile(count, TOGETHER, l, tap, blocks, wanted, x, d + left, width, tile) \
                                 : add_tile(count, 1, l, tap, blocks, wanted, x, d + left, width, tile)
                    ADD_TILE(GROUP);
                    ADD_TILE(FEW_INPUTS);
                    ADD_TILE(1);
                }
    }
    free(d);
}
