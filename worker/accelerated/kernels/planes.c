/* Layers on small planes, for many states at once. Each lane of a vector is another state, so that no number of
   channels wastes any. planes.py says what the arguments are. */

#include "planes.h"

enum { WEIGHTS_AHEAD = 1024 };

int group(void) { return GROUP; }

typedef struct {
    int64_t count, size;
    float *states, *blocks;
} Batch;

void planes_into_blocks(const Batch *b) {
    for (int64_t first = 0, size = b->size; first < b->count; first += LANES)
        lay_out(transposed(rows_of(b->states + first * size, size)), size, least(LANES, b->count - first),
                b->blocks + first * size, LANES);
}

void planes_out_of_blocks(const Batch *b) {
    for (int64_t first = 0, size = b->size; first < b->count; first += LANES)
        lay_out(transposed(rows_of(b->blocks + first * size, LANES)), least(LANES, b->count - first), size,
                b->states + first * size, size);
}

/* For each cell of the results, the sum of W x over its links. The weights lie as [tap][group][input][GROUP]. */
INLINE void mix_blocks(int count, const Layer *l, const Floats *x, int64_t x_stride, Floats *y, int64_t y_stride) {
    int64_t inputs = l->inputs, outputs = l->outputs, padded = rounded_up(outputs, GROUP);
    for (int64_t cell = 0; cell < l->cells; cell++, y += outputs)
        for (int64_t first = 0; first < outputs; first += GROUP) {
            Floats sums[TOGETHER][GROUP];
            UNROLLED for (int j = 0; j < GROUP; j++) UNROLLED for (int b = 0; b < count; b++) sums[b][j] = all(0);
            for (const Link *link = l->links + l->starts[cell]; link < l->links + l->starts[cell + 1]; link++) {
                const float *weights = l->weights + (link->other * padded + first) * inputs;
                for (const Floats *at = x + link->source * inputs, *end = at + inputs; at < end; at++, weights += GROUP) {
                    __builtin_prefetch(weights + WEIGHTS_AHEAD);
                    UNROLLED for (int j = 0; j < GROUP; j++)
                        UNROLLED for (int b = 0; b < count; b++) sums[b][j] += weights[j] * at[b * x_stride];
                }
            }
            UNROLLED for (int j = 0; j < GROUP; j++)
                UNROLLED for (int b = 0; b < count; b++) if (first + j < outputs) y[b * y_stride + first + j] = sums[b][j];
        }
}

void planes_mix(int64_t count, const Layer *l, const Floats *x, int64_t x_stride, Floats *y, int64_t y_stride) {
    if (count == TOGETHER) mix_blocks(TOGETHER, l, x, x_stride, y, y_stride);
    else mix_blocks(1, l, x, x_stride, y, y_stride);
}

void planes_finish(const Layer *l, int64_t cells, Floats *y) {
    for (int64_t cell = 0; l->bias && cell < cells; cell++, y += l->outputs)
        for (int64_t j = 0; j < l->outputs; j++) y[j] = activated(l->activation, y[j] + l->bias[j]);
}

void planes_layer(const Layer *l) {
    int64_t from = l->sources * l->inputs, to = l->cells * l->outputs;
    for (int64_t block = 0; block < l->blocks; block += TOGETHER) {
        int64_t count = least(TOGETHER, l->blocks - block);
        planes_mix(count, l, l->x + block * from, from, l->y + block * to, to);
        planes_finish(l, count * l->cells, l->y + block * to);
    }
}

typedef struct {
    int64_t copies, size;
    const Floats *states, *gates;
    Floats *changes;
} Gated;

/* Each copy of the changes becomes elu(state + change · sigmoid(gate)). */
void planes_gated(const Gated *g) {
    for (int64_t first = 0; first < g->copies * g->size; first += g->size)
        for (int64_t at = 0; at < g->size; at++) {
            Floats *change = g->changes + first + at;
            *change = activated(ELU, g->states[at] + *change / (1 + exponential(-g->gates[first + at])));
        }
}
