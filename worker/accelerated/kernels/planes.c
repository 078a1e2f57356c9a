/* Layers on small planes, for many states at once. Each lane of a vector is another state, so that no number of
   channels wastes any. planes.py says what the arguments are. */

#include "simd.h"

/* Outputs whose sums stay in registers. With the input and a weight, they fit into the 16 that AVX2 has. */
enum { GROUP = 13, LONGEST_SIDE = 8 };

int group(void) { return GROUP; }

/* y = W x. The weights lie as [outputs / GROUP][inputs][GROUP]. */
INLINE void mix(int64_t inputs, int64_t outputs, const float *weights, const Floats *x, Floats *y) {
    for (int64_t first = 0; first < outputs; first += GROUP) {
        Floats sums[GROUP] = {0};
        for (int64_t k = 0; k < inputs; k++, weights += GROUP)
            UNROLLED for (int j = 0; j < GROUP; j++) sums[j] += weights[j] * x[k];
        UNROLLED for (int j = 0; j < GROUP; j++) if (first + j < outputs) y[first + j] = sums[j];
    }
}

typedef struct {
    int64_t count, inputs, outputs, activation;
    const float *weights, *bias;
    const Floats *x;
    Floats *y;
} Dense;

void planes_dense(const Dense *d) {
    for (int64_t index = 0; index < d->count; index++) {
        Floats *y = d->y + index * d->outputs;
        mix(d->inputs, d->outputs, d->weights, d->x + index * d->inputs, y);
        for (int64_t j = 0; j < d->outputs; j++) y[j] = activated(d->activation, y[j] + d->bias[j]);
    }
}

/* y = M x Mᵀ for each channel, where M is `to` × `from`. Both lie as [row][column][channel]. */
INLINE void transform(int from, int to, const float *matrix, int64_t channels, const Floats *x, Floats *y) {
    for (int64_t channel = 0; channel < channels; channel++) {
        Floats half[LONGEST_SIDE][LONGEST_SIDE];
        for (int row = 0; row < from; row++)
            UNROLLED for (int i = 0; i < to; i++) {
                Floats sum = {0};
                UNROLLED for (int k = 0; k < from; k++) sum += matrix[i * from + k] * x[(row * from + k) * channels + channel];
                half[i][row] = sum;
            }
        for (int column = 0; column < to; column++)
            UNROLLED for (int i = 0; i < to; i++) {
                Floats sum = {0};
                UNROLLED for (int k = 0; k < from; k++) sum += matrix[i * from + k] * half[column][k];
                y[(i * to + column) * channels + channel] = sum;
            }
    }
}

typedef struct {
    int64_t blocks, side, channels, activation;
    const float *spread, *gather, *filters, *bias;
    const Floats *x;
    Floats *y;
} Convolution;

INLINE void convolve(int side, const Convolution *c) {
    int64_t channels = c->channels, points = (side + 2) * (side + 2), size = side * side * channels;
    int64_t per_point = channels * rounded_up(channels, GROUP);
    /* Each point's product overwrites the input of the point before, which halves what the cache must hold. */
    Floats *products = floats((points + 1) * channels * LANES), *tiles = products + channels;
    for (int64_t block = 0; block < c->blocks; block++) {
        Floats *y = c->y + block * size;
        transform(side, side + 2, c->spread, channels, c->x + block * size, tiles);
        for (int64_t at = 0; at < points; at++)
            mix(channels, channels, c->filters + at * per_point, tiles + at * channels, products + at * channels);
        transform(side + 2, side, c->gather, channels, products, y);
        for (Floats *cell = y; cell < y + size; cell += channels)
            for (int64_t j = 0; j < channels; j++) cell[j] = activated(c->activation, cell[j] + c->bias[j]);
    }
    free(products);
}

/* Winograd's 3×3 convolution, as in winograd.py. A side that the compiler knows lets it unroll the transforms. */
void planes_convolve(const Convolution *c) {
    switch (c->side) {
    case 4: return convolve(4, c);
    case 5: return convolve(5, c);
    case 6: return convolve(6, c);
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
