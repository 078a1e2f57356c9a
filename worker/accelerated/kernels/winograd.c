/* 3×3 convolutions on blocks of states, with the matrices of winograd.py. */

#include "planes.h"

enum { LONGEST_SIDE = 8, PAIRED_POINTS = 6 };

/* y = M x, where M is `to` × `from`. Each pair of points shares its products. */
INLINE void spread_line(int from, int to, const float *matrix, const Floats *x, Floats *y, int64_t step) {
    UNROLLED for (int i = 0; i < to; i += i < PAIRED_POINTS ? 2 : 1) {
        Floats parts[2] = {matrix[i * from] * x[0], matrix[i * from + 1] * x[1]};
        UNROLLED for (int k = 2; k < from; k++) parts[k % 2] += matrix[i * from + k] * x[k];
        y[i * step] = parts[0] + parts[1];
        if (i < PAIRED_POINTS) y[(i + 1) * step] = from == to ? parts[1] - parts[0] : parts[0] - parts[1];
    }
}

INLINE void gather_line(int from, int to, const float *matrix, const Floats *x, Floats *y, int64_t step) {
    Floats pairs[PAIRED_POINTS];
    UNROLLED for (int k = 0; k < PAIRED_POINTS; k += 2) pairs[k] = x[k] + x[k + 1], pairs[k + 1] = x[k] - x[k + 1];
    UNROLLED for (int i = 0; i < to; i++) {
        Floats sum = pairs[i % 2]; /* The first point is 1. */
        UNROLLED for (int k = 2; k < PAIRED_POINTS; k += 2) sum += matrix[i * from + k] * pairs[k + i % 2];
        if (from > PAIRED_POINTS && i == 0) sum += x[PAIRED_POINTS];              /* At 0. */
        if (from > PAIRED_POINTS + 1 && i == to - 1) sum += x[PAIRED_POINTS + 1]; /* At infinity. */
        y[i * step] = sum;
    }
}

/* A square within a plane that lies as [row][column][channel]. Only its outermost cells may be outside. */
typedef struct {
    Floats *plane;
    int64_t width, top, left;
} Square;

/* y = M x Mᵀ for each channel. */
INLINE void transform_square(int from, int to, const float *matrix, int64_t channels, Square x, Square y) {
#define LINE(...) (from <= to ? spread_line(from, to, matrix, __VA_ARGS__) : gather_line(from, to, matrix, __VA_ARGS__))
#define IS_OUTSIDE(k, first) (from == to && (k == 0 ? first < 0 : k == from - 1 && first + k >= x.width))
    for (int64_t channel = 0; channel < channels; channel++) {
        Floats half[LONGEST_SIDE][LONGEST_SIDE], line[LONGEST_SIDE];
        for (int row = 0; row < from; row++) {
            int64_t first = ((x.top + row) * x.width + x.left) * channels + channel;
            UNROLLED for (int k = 0; k < from; k++)
                line[k] = IS_OUTSIDE(row, x.top) || IS_OUTSIDE(k, x.left) ? all(0) : x.plane[first + k * channels];
            LINE(line, &half[0][row], LONGEST_SIDE);
        }
        for (int column = 0; column < to; column++)
            LINE(half[column], y.plane + (y.top * y.width + y.left + column) * channels + channel, y.width * channels);
    }
}

/* Sides that the compiler knows let it unroll the transform. */
static void transform(int64_t from, int64_t to, const float *restrict matrix, int64_t channels, Square x, Square y) {
#define SIDES(first, second) if (from == first && to == second) transform_square(first, second, matrix, channels, x, y);
    SIDES(4, 6) SIDES(6, 4) SIDES(5, 7) SIDES(7, 5) SIDES(7, 7) SIDES(6, 8) SIDES(8, 6)
}

/* The n-th tile of a plane, or the patch of `size` cells around it. */
INLINE Square square(const Floats *plane, int64_t width, int64_t tile, int64_t n, int64_t size) {
    int64_t across = width / tile, margin = (size - tile) / 2;
    return (Square){(Floats *)plane, width, n / across * tile - margin, n % across * tile - margin};
}

typedef struct {
    int64_t blocks, channels, width, tile, patch;
    const float *matrix;
    const Floats *x;
    Floats *y; /* The points of each block's tiles. */
} Spread;

void winograd_spread(const Spread *s) {
    int64_t cells = s->width * s->width, tiles = cells / s->tile / s->tile, side = s->tile + 2;
    for (int64_t n = 0; n < s->blocks * tiles; n++)
        transform(s->patch, side, s->matrix, s->channels,
                  square(s->x + n / tiles * cells * s->channels, s->width, s->tile, n % tiles, s->patch),
                  (Square){s->y + n * side * side * s->channels, side});
}

typedef struct {
    Layer layer; /* Its cells are a tile's points, but x and y are planes. */
    int64_t width, tile, patch;
    const float *spread, *gather;
} Winograd;

void winograd_convolve(const Winograd *w) {
    const Layer *l = &w->layer;
    int64_t width = w->width, tile = w->tile, side = tile + 2, channels = l->inputs;
    int64_t size = width * width * channels, room = (l->cells + 1) * channels;
    /* Each point's product overwrites the input of the point before, which halves what the cache must hold. */
    Floats *products = floats(TOGETHER * room * LANES), *points = products + channels;
    for (int64_t block = 0; block < l->blocks; block += TOGETHER) {
        int64_t count = least(TOGETHER, l->blocks - block);
        for (int64_t n = 0; n < width * width / tile / tile; n++) {
            for (int64_t b = 0; b < count; b++)
                transform(w->patch, side, w->spread, channels, square(l->x + (block + b) * size, width, tile, n, w->patch),
                          (Square){points + b * room, side});
            planes_mix(count, l, points, room, products, room);
            for (int64_t b = 0; b < count; b++)
                transform(side, tile, w->gather, channels, (Square){products + b * room, side},
                          square(l->y + (block + b) * size, width, tile, n, tile));
        }
        planes_finish(l, count * width * width, l->y + block * size);
    }
    free(products);
}
