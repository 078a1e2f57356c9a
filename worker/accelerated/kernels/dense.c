/* A stack of dense layers, forwards and backwards. */

#include "dense.h"
#include "product.h"

int has_bfloat16(void) { return HAS_BFLOAT16; }
int lanes(void) { return LANES; }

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
    if (layer->weight.row == 1) /* The gradient lies as the weight does. */
        product(layer->outputs, pass->rows, layer->inputs, transposed(d), x, NULL, layer->weight_gradient, pass->bfloat16);
    else
        product(layer->inputs, pass->rows, layer->outputs, transposed(x), d, NULL, layer->weight_gradient, pass->bfloat16);
    for (int64_t n = 0; layer->bias_gradient && n < layer->outputs; n += PANEL) {
        Floats sums[VECTORS] = {0};
        for (int64_t row = 0; row < pass->rows; row++)
            UNROLLED for (int j = 0; j < VECTORS; j++)
                sums[j] += load_up_to(gradient + row * layer->outputs + n + j * LANES, layer->outputs - n - j * LANES);
        UNROLLED for (int j = 0; j < VECTORS; j++)
            if (n + j * LANES < layer->outputs) store_up_to(layer->bias_gradient + n + j * LANES, layer->outputs - n - j * LANES, sums[j]);
    }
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
        int64_t left = layer > first ? 0 : pass->first_input, width = layer > first ? layer->inputs : pass->wanted_inputs;
        if (earlier)
            product(pass->rows, layer->outputs, width, rows_of(gradient, layer->outputs),
                    from_column(transposed(layer->weight), left), NULL, earlier, pass->bfloat16);
        for (int64_t at = 0; at < room; at += LANES)
            *(Floats *)(earlier + at) *= slope(pass->activation, *(Floats *)(hidden + at));
        if (gradient != pass->outputs) free(gradient);
        gradient = earlier;
    }
}
