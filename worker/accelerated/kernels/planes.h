/* A layer on blocks of states. planes.py says what the fields are. */

#pragma once

#include "matrix.h"

/* The sums of so many outputs and blocks stay in registers. 11 wastes little of 32, 64 or 65 channels. */
enum { GROUP = 11, TOGETHER = LANES == 16 ? 2 : 1 };

typedef struct {
    int64_t source, other;
} Link;

typedef struct {
    int64_t blocks, sources, cells, inputs, outputs, activation;
    const int64_t *starts;
    const Link *links;
    float *weights, *bias;
    const Floats *x;
    Floats *y;
} Layer;

void planes_mix(int64_t count, const Layer *l, const Floats *x, int64_t x_stride, Floats *y, int64_t y_stride);
void planes_finish(const Layer *l, int64_t cells, Floats *y);
