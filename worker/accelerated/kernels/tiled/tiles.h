/* 3×3 convolution of planes of any size by Winograd's F(4×4, 3×3): a patch of 6×6 cells gives a tile of 4×4, with 36
   products and not 144. The lanes of a vector are channels. */

#include "../simd.h"

enum { TILE = 4, PATCH = 6, POINTS = PATCH * PATCH };
/* The sums of a group of so many tiles, two vectors each, stay in registers. */
enum { TILES = LANES == 16 ? 12 : 6 };

/* The planes of a few states, each within a border of zeros that reaches as far as its last patch. Sizes count vectors. */
typedef struct {
    int64_t height, width, vectors, tiles, row, size;
    int64_t together; /* So many states fill a group. */
    int64_t point;    /* The room of one of the POINTS, for all of their tiles. */
} Grid;

INLINE Grid grid_of(int64_t height, int64_t width, int64_t channels) {
    int64_t vectors = channels / LANES, down = (height + TILE - 1) / TILE, across = (width + TILE - 1) / TILE;
    int64_t tiles = down * across, row = (across * TILE + 2) * vectors, together = TILES > tiles ? TILES / tiles : 1;
    /* The odd vector keeps the points out of each other's sets of the cache. */
    int64_t point = rounded_up(together * tiles, TILES) * vectors + 1;
    return (Grid){height, width, vectors, tiles, row, (down * TILE + 2) * row, together, point};
}

INLINE Floats *zeros(int64_t vectors) { return memset(floats(vectors * LANES), 0, vectors * sizeof(Floats)); }
INLINE Floats *new_planes(Grid g) { return zeros(g.together * g.size); }
INLINE Floats *new_points(Grid g) { return zeros((POINTS + 1) * g.point); }

INLINE int64_t cell_of(Grid g, int64_t state, int64_t y, int64_t x) {
    return state * g.size + (y + 1) * g.row + (x + 1) * g.vectors;
}

/* Within a point, which lies as [group][vector of channels][TILES]. */
INLINE int64_t place_of(Grid g, int64_t tile, int64_t v) { return (tile / TILES * g.vectors + v) * TILES + tile % TILES; }

/* `at` is a vector's place in a grid's planes, and `plain` that within one state without a border. */
#define EACH_VECTOR(g, states)                                                                                         \
    for (int64_t state = 0; state < (states); state++)                                                                 \
        for (int64_t y = 0, plain = 0; y < g.height; y++)                                                              \
            for (int64_t x = 0, at = cell_of(g, state, y, 0); x < g.width; x++)                                        \
                for (int64_t v = 0; v < g.vectors; v++, at++, plain++)

#define EACH_TILE(g, states)                                                                                           \
    for (int64_t state = 0, tile = 0; state < (states); state++)                                                       \
        for (int64_t y = 0; y < g.height; y += TILE)                                                                   \
            for (int64_t x = 0; x < g.width; x += TILE, tile++)                                                        \
                for (int64_t v = 0; v < g.vectors; v++)

INLINE void load(Grid g, int64_t states, const float *cells, int64_t stride, Floats *planes) {
    EACH_VECTOR(g, states) planes[at] = ((const Floats *)(cells + state * stride))[plain];
}

INLINE void spread_line(const Floats d[PATCH], Floats *to, int64_t step) {
    Floats a = d[4] - 4 * d[2], b = d[3] - 4 * d[1], c = d[4] - d[2], e = d[3] - d[1];
    to[0] = 4 * (d[0] - d[2]) + c;
    to[step] = a + b;
    to[2 * step] = a - b;
    to[3 * step] = c + 2 * e;
    to[4 * step] = c - 2 * e;
    to[5 * step] = (d[5] - d[3]) - 4 * e;
}

INLINE void gather_line(const Floats *m, int64_t step, Floats to[TILE]) {
    Floats a = m[step] + m[2 * step], b = m[step] - m[2 * step];
    Floats c = m[3 * step] + m[4 * step], e = m[3 * step] - m[4 * step];
    to[0] = m[0] + a + c;
    to[1] = b + 2 * e;
    to[2] = a + 4 * c;
    to[3] = b + 8 * e + m[5 * step];
}

/* From each patch of the planes, after a ReLU if `is_rectified`, to its points. */
INLINE void spread(Grid g, int64_t states, int is_rectified, const Floats *planes, Floats *points) {
    Floats floor = all(is_rectified ? 0 : -__builtin_inff());
    EACH_TILE(g, states) {
        const Floats *patch = planes + cell_of(g, state, y - 1, x - 1) + v;
        Floats half[PATCH][PATCH], line[PATCH], *own = points + place_of(g, tile, v);
        UNROLLED for (int i = 0; i < PATCH; i++) {
            UNROLLED for (int j = 0; j < PATCH; j++) {
                Floats cell = patch[i * g.row + j * g.vectors];
                line[j] = where(cell < floor, floor, cell);
            }
            spread_line(line, &half[0][i], PATCH);
        }
        UNROLLED for (int j = 0; j < PATCH; j++) spread_line(half[j], own + j * g.point, PATCH * g.point);
    }
}

/* y = x W for one group, and for the `wide` vectors of the outputs where `weights` and `y` start. */
INLINE void mix(int wide, int64_t vectors, const float *x, const Floats *weights, Floats *y) {
    Floats sums[2][TILES];
    UNROLLED for (int i = 0; i < TILES; i++) sums[0][i] = sums[1][i] = all(0);
    for (int64_t v = 0; v < vectors; v++, x += (TILES - 1) * LANES)
        _Pragma("GCC unroll 2") for (int lane = 0; lane < LANES; lane++, x++, weights += vectors)
            UNROLLED for (int i = 0; i < TILES; i++)
                UNROLLED for (int j = 0; j < wide; j++) sums[j][i] += x[i * LANES] * weights[j];
    UNROLLED for (int j = 0; j < wide; j++)
        UNROLLED for (int i = 0; i < TILES; i++) y[j * TILES + i] = sums[j][i];
}

/* Inlined, it would share its registers with the transforms. */
static __attribute__((noinline)) void product(int64_t vectors, const Floats *x, const Floats *weights, Floats *y) {
    int64_t v = 0;
    for (; v + 1 < vectors; v += 2) mix(2, vectors, (const float *)x, weights + v, y + v * TILES);
    if (v < vectors) mix(1, vectors, (const float *)x, weights + v, y + v * TILES);
}

/* In place: layer(planes), or planes + layer(relu(planes)). The filters lie as [POINTS][inputs][outputs]. */
INLINE void convolve(Grid g, int64_t states, int is_residual, const Floats *filters, const Floats *biases, Floats *planes,
                     Floats *room) {
    /* Each point's product overwrites the input of the point before. */
    Floats *products = room, *points = room + g.point;
    spread(g, states, is_residual, planes, points);
    for (int64_t at = 0; at < POINTS * g.point; at += g.point, filters += g.vectors * LANES * g.vectors)
        for (int64_t group = at; group < at + g.point - 1; group += TILES * g.vectors)
            product(g.vectors, points + group, filters, products + group);
    EACH_TILE(g, states) {
        Floats half[PATCH][TILE], line[TILE], *own = products + place_of(g, tile, v), bias = biases ? biases[v] : all(0);
        UNROLLED for (int j = 0; j < PATCH; j++) gather_line(own + j * g.point, PATCH * g.point, half[j]);
        UNROLLED for (int i = 0; i < TILE; i++) {
            gather_line(&half[0][i], TILE, line);
            Floats *cells = planes + cell_of(g, state, y + i, x) + v;
            UNROLLED for (int j = 0; j < TILE; j++)
                if (y + i < g.height && x + j < g.width)
                    cells[j * g.vectors] = line[j] + bias + (is_residual ? cells[j * g.vectors] : all(0));
        }
    }
}
