/* One convolution of the general core while it learns. convolution.py says what the arguments are. */

#include "tiles.h"

typedef struct {
    int64_t count, stride, height, width, channels, is_residual;
    const float *cells;
    const Floats *filters;
    Floats *biases;  /* Backwards, their gradient. */
    Floats *results; /* Backwards, the gradient of the cells. */
    const float *gradient;
    Floats *filter_gradient;
} Layer;

void convolution_forward(const Layer *l) {
    Grid g = grid_of(l->height, l->width, l->channels);
    int64_t size = g.height * g.width * g.vectors;
    Floats *planes = new_planes(g), *room = new_points(g);
    for (int64_t first = 0; first < l->count; first += g.together) {
        int64_t states = l->count - first < g.together ? l->count - first : g.together;
        load(g, states, l->cells + first * l->stride, l->stride, planes);
        convolve(g, states, l->is_residual, l->filters, l->biases, planes, room);
        EACH_VECTOR(g, states) l->results[(first + state) * size + plain] = planes[at];
    }
    free(planes), free(room);
}

/* The transpose of `gather_line`. */
INLINE void scatter_line(const Floats *d, int64_t from, Floats *to, int64_t step) {
    Floats a = d[0] + d[2 * from], b = d[from] + d[3 * from];
    Floats c = d[0] + 4 * d[2 * from], e = 2 * d[from] + 8 * d[3 * from];
    to[0] = d[0];
    to[step] = a + b;
    to[2 * step] = a - b;
    to[3 * step] = c + e;
    to[4 * step] = c - e;
    to[5 * step] = d[3 * from];
}

/* From the gradient of each tile to that of its products. */
static void scatter(Grid g, int64_t states, const Floats *planes, Floats *points) {
    EACH_TILE(g, states) {
        const Floats *cells = planes + cell_of(g, state, y, x) + v;
        Floats half[PATCH][TILE], *own = points + place_of(g, tile, v);
        UNROLLED for (int i = 0; i < TILE; i++) scatter_line(cells + i * g.row, g.vectors, &half[0][i], TILE);
        UNROLLED for (int j = 0; j < PATCH; j++) scatter_line(half[j], 1, own + j * g.point, PATCH * g.point);
    }
}

/* W += xᵀ d for one group. */
static __attribute__((noinline)) void add_outer(int64_t vectors, const Floats *x, const Floats *d, Floats *weights) {
    for (int64_t input = 0; input < vectors; input++)
        for (int64_t output = 0; output < vectors; output++) {
            Floats sums[LANES], *own = weights + input * LANES * vectors + output;
            const float *numbers = (const float *)(x + input * TILES);
            UNROLLED for (int lane = 0; lane < LANES; lane++) sums[lane] = own[lane * vectors];
            _Pragma("GCC unroll 2") for (int i = 0; i < TILES; i++)
                UNROLLED for (int lane = 0; lane < LANES; lane++) sums[lane] += numbers[i * LANES + lane] * d[output * TILES + i];
            UNROLLED for (int lane = 0; lane < LANES; lane++) own[lane * vectors] = sums[lane];
        }
}

/* The filters come turned round, so that the gradient of the cells is a convolution too. The sums start at 0. */
void convolution_backward(const Layer *l) {
    Grid g = grid_of(l->height, l->width, l->channels);
    int64_t size = g.height * g.width * g.vectors;
    Floats *inputs = new_planes(g), *planes = new_planes(g), *room = new_points(g), *scattered = new_points(g);
    for (int64_t first = 0; first < l->count; first += g.together) {
        int64_t states = l->count - first < g.together ? l->count - first : g.together;
        const Floats *gradient = (const Floats *)l->gradient + first * size;
        load(g, states, l->cells + first * l->stride, l->stride, inputs);
        load(g, states, (const float *)gradient, size * LANES, planes);
        EACH_VECTOR(g, states) l->biases[v] += planes[at];

        if (states < g.together) memset(scattered, 0, POINTS * g.point * sizeof(Floats));
        spread(g, states, l->is_residual, inputs, room);
        scatter(g, states, planes, scattered);
        for (int64_t at = 0; at < POINTS; at++)
            for (int64_t group = at * g.point; group < (at + 1) * g.point - 1; group += TILES * g.vectors)
                add_outer(g.vectors, room + group, scattered + group, l->filter_gradient + at * l->channels * g.vectors);

        convolve(g, states, 0, l->filters, NULL, planes, room);
        EACH_VECTOR(g, states) {
            Floats own = planes[at];
            if (l->is_residual) own = where(inputs[at] > 0, own, all(0)) + gradient[state * size + plain];
            l->results[(first + state) * size + plain] = own;
        }
    }
    free(inputs), free(planes), free(room), free(scattered);
}
