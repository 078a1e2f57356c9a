/* The convolutions of the general core, from the first to the pooling, on a few states at a time so that they stay in
   the cache. tower.py says what the arguments are. */

#include "tiles.h"

typedef struct {
    int64_t count, copies, stride, height, width, channels, layers;
    const float *cells;
    const Floats *filters, *biases, *shifts;
    Floats *pooled;
    const Floats *gains, *change, *change_bias; /* From here on, only for a step of the dynamics. */
    float *next_cells;
} Tower;

/* The means and then the maxima of one state's channels, after a ReLU. */
INLINE void pool(Grid g, const Floats *planes, Floats *pooled) {
    for (int64_t v = 0; v < g.vectors; v++) {
        Floats sum = {0}, largest = {0};
        for (int64_t y = 0; y < g.height; y++)
            for (int64_t x = 0; x < g.width; x++) {
                Floats cell = activated(RELU, planes[cell_of(g, 0, y, x) + v]);
                sum += cell;
                largest = where(cell > largest, cell, largest);
            }
        pooled[v] = sum / (float)(g.height * g.width);
        pooled[g.vectors + v] = largest;
    }
}

/* next = cells + change(relu(planes)) for one state. Its cells take the place of tiles in the products. */
INLINE void add_change(Grid g, const Tower *t, const Floats *planes, const Floats *cells, Floats *next, Floats *room) {
    int64_t group = TILES * g.vectors;
    Floats *changes = room, *inputs = room + group;
    EACH_VECTOR(g, 1) inputs[place_of(g, y * g.width + x, v)] = activated(RELU, planes[at]);
    for (int64_t first = 0; first < g.height * g.width * g.vectors; first += group)
        product(g.vectors, inputs + first, t->change, changes + first);
    EACH_VECTOR(g, 1) next[plain] = cells[plain] + changes[place_of(g, y * g.width + x, v)] + t->change_bias[v];
}

INLINE void run(Grid g, const Tower *t) {
    Floats *shared = new_planes(g), *hidden = new_planes(g), *room = new_points(g);
    for (int64_t first = 0; first < t->count; first += g.together) {
        int64_t states = t->count - first < g.together ? t->count - first : g.together;
        const float *cells = t->cells + first * t->stride;
        load(g, states, cells, t->stride, shared);
        convolve(g, states, 0, t->filters, t->biases, shared, room);
        for (int64_t output = first; output < t->copies * t->count; output += t->count) {
            EACH_VECTOR(g, states) {
                int64_t own = (output + state) * g.vectors + v;
                hidden[at] = shared[at] * (t->gains ? t->gains[own] : all(1)) + t->shifts[own];
            }
            for (int64_t at = g.vectors; at < t->layers * g.vectors; at += g.vectors)
                convolve(g, states, 1, t->filters + at * POINTS * t->channels, t->biases + at, hidden, room);
            for (int64_t state = 0; state < states; state++) {
                pool(g, hidden + state * g.size, t->pooled + (output + state) * 2 * g.vectors);
                if (t->next_cells)
                    add_change(g, t, hidden + state * g.size, (const Floats *)(cells + state * t->stride),
                               (Floats *)(t->next_cells + (output + state) * t->stride), room);
            }
        }
    }
    free(shared), free(hidden), free(room);
}

/* Sizes that the compiler knows save a fifth of the time. These are the usual ones for 10×10 cells. */
void tower_forward(const Tower *t) {
    if (t->height == 10 && t->width == 10 && t->channels == 16) run(grid_of(10, 10, 16), t);
    else run(grid_of(t->height, t->width, t->channels), t);
}
