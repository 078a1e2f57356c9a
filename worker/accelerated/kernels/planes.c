/* Layers on small planes, for many states at once. Each lane of a vector is another state, so that no number of
   channels wastes any. planes.py says what the arguments are. */

#include "planes.h"

enum { LONGEST_SIDE = 8, PAIRED_POINTS = 6, WEIGHTS_AHEAD = 1024 };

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

static __attribute__((noinline)) void mix(int64_t count, const Layer *l, const Floats *x, int64_t x_stride, Floats *y,
                                          int64_t y_stride) {
    if (count == TOGETHER) mix_blocks(TOGETHER, l, x, x_stride, y, y_stride);
    else mix_blocks(1, l, x, x_stride, y, y_stride);
}

static void finish(const Layer *l, int64_t cells, Floats *y) {
    for (int64_t cell = 0; l->bias && cell < cells; cell++, y += l->outputs)
        for (int64_t j = 0; j < l->outputs; j++) y[j] = activated(l->activation, y[j] + l->bias[j]);
}

void planes_layer(const Layer *l) {
    int64_t from = l->sources * l->inputs, to = l->cells * l->outputs;
    for (int64_t block = 0; block < l->blocks; block += TOGETHER) {
        int64_t count = least(TOGETHER, l->blocks - block);
        mix(count, l, l->x + block * from, from, l->y + block * to, to);
        finish(l, count * l->cells, l->y + block * to);
    }
}

/* y = M x, where M is `to` × `from`. Each pair of points shares its products, as winograd.py explains. */
INLINE void transform_line(int from, int to, const float *matrix, const Floats *x, int64_t x_step, Floats *y, int64_t y_step) {
    Floats in[LONGEST_SIDE];
    UNROLLED for (int k = 0; k < from; k++) in[k] = x[k * x_step];
    if (to > from) {
        UNROLLED for (int i = 0; i < to; i += i < PAIRED_POINTS ? 2 : 1) {
            Floats parts[2] = {matrix[i * from] * in[0], matrix[i * from + 1] * in[1]};
            UNROLLED for (int k = 2; k < from; k++) parts[k % 2] += matrix[i * from + k] * in[k];
            y[i * y_step] = parts[0] + parts[1];
            if (i < PAIRED_POINTS) y[(i + 1) * y_step] = parts[0] - parts[1];
        }
        return;
    }
    UNROLLED for (int k = 0; k < PAIRED_POINTS; k += 2) {
        Floats first = in[k];
        in[k] = first + in[k + 1], in[k + 1] = first - in[k + 1];
    }
    UNROLLED for (int i = 0; i < to; i++) {
        Floats sum = in[i % 2]; /* The first point is 1. */
        UNROLLED for (int k = 2; k < PAIRED_POINTS; k += 2) sum += matrix[i * from + k] * in[k + i % 2];
        if (from > PAIRED_POINTS && i == 0) sum += in[PAIRED_POINTS];              /* At 0. */
        if (from > PAIRED_POINTS + 1 && i == to - 1) sum += in[PAIRED_POINTS + 1]; /* At infinity. */
        y[i * y_step] = sum;
    }
}

/* y = M x Mᵀ for each channel. Both lie as [row][column][channel]. */
INLINE void transform(int from, int to, const float *matrix, int64_t channels, const Floats *x, Floats *y) {
    float own[LONGEST_SIDE * LONGEST_SIDE]; /* Unlike the original, the compiler may keep it in registers. */
    memcpy(own, matrix, 4 * from * to);
    for (int64_t channel = 0; channel < channels; channel++) {
        Floats half[LONGEST_SIDE][LONGEST_SIDE];
        for (int row = 0; row < from; row++)
            transform_line(from, to, own, x + row * from * channels + channel, channels, &half[0][row], LONGEST_SIDE);
        for (int column = 0; column < to; column++)
            transform_line(from, to, own, half[column], 1, y + column * channels + channel, to * channels);
    }
}

/* Sides that the compiler knows let it unroll the transform. */
static void transform_sides(int64_t from, int64_t to, const float *matrix, int64_t channels, const Floats *x, Floats *y) {
#define SIDE(side) \
    if (from == side && to == side + 2) transform(side, side + 2, matrix, channels, x, y); \
    if (from == side + 2 && to == side) transform(side + 2, side, matrix, channels, x, y);
    SIDE(4) SIDE(5) SIDE(6)
}

typedef struct {
    int64_t blocks, side, channels;
    const float *matrix;
    const Floats *x;
    Floats *y;
} Spread;

void planes_spread(const Spread *s) {
    int64_t side = s->side, from = side * side * s->channels, to = (side + 2) * (side + 2) * s->channels;
    for (int64_t block = 0; block < s->blocks; block++)
        transform_sides(side, side + 2, s->matrix, s->channels, s->x + block * from, s->y + block * to);
}

typedef struct {
    Layer layer; /* Its cells are the points, but x and y are planes. */
    int64_t side;
    const float *spread, *gather;
} Winograd;

/* A 3×3 convolution, as in winograd.py. */
void planes_winograd(const Winograd *w) {
    const Layer *l = &w->layer;
    int64_t side = w->side, channels = l->inputs, size = side * side * channels, room = (l->cells + 1) * channels;
    /* Each point's product overwrites the input of the point before, which halves what the cache must hold. */
    Floats *products = floats(TOGETHER * room * LANES), *tiles = products + channels;
    for (int64_t block = 0; block < l->blocks; block += TOGETHER) {
        int64_t count = least(TOGETHER, l->blocks - block);
        for (int64_t b = 0; b < count; b++)
            transform_sides(side, side + 2, w->spread, channels, l->x + (block + b) * size, tiles + b * room);
        mix(count, l, tiles, room, products, room);
        for (int64_t b = 0; b < count; b++) {
            transform_sides(side + 2, side, w->gather, channels, products + b * room, l->y + (block + b) * size);
            finish(l, side * side, l->y + (block + b) * size);
        }
    }
    free(products);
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
