/* Norms of each row, forwards and backwards. norms.py says what the arguments are. */

#include "simd.h"

#define EACH_VECTOR for (int64_t n = 0; n < width; n += LANES)
#define OF(row) load_up_to(row + n, width - n)

static const float LEAST_SIZE = 1e-8f, LEAST_VARIANCE = 1e-5f;

typedef struct {
    int64_t rows, width;
    float *values, *factors, *gradient;
} MeanSize;

void unit_size_forward(const MeanSize *norm) {
    for (int64_t row = 0, width = norm->width; row < norm->rows; row++) {
        float *x = norm->values + row * width;
        Floats sizes = {0};
        EACH_VECTOR sizes += (Floats)((Ints)OF(x) & INT32_MAX);
        float size = total(sizes) / width, factor = norm->factors[row] = 1 / (size < LEAST_SIZE ? LEAST_SIZE : size);
        EACH_VECTOR store_up_to(x + n, width - n, OF(x) * factor);
    }
}

/* With y = x / mean |x|:   ∂x = (∂y − sign y · mean(y ∂y)) / mean |x| */
void unit_size_backward(const MeanSize *norm) {
    for (int64_t row = 0, width = norm->width; row < norm->rows; row++) {
        float *y = norm->values + row * width, *d = norm->gradient + row * width, factor = norm->factors[row];
        Floats products = {0};
        EACH_VECTOR products += OF(y) * OF(d);
        Floats along = all(factor < 1 / LEAST_SIZE ? total(products) / width : 0);
        EACH_VECTOR store_up_to(d + n, width - n, (OF(d) - where(OF(y) < 0, -along, where(OF(y) > 0, along, all(0)))) * factor);
    }
}

typedef struct {
    int64_t rows, width, activation;
    const float *gain, *bias;
    float *values, *outputs, *factors;
    float *gradient, *gain_gradient, *bias_gradient;
} LayerNorm;

/* Of values + outputs. It leaves the standardised sum in `values`. */
void layer_norm_forward(const LayerNorm *norm) {
    for (int64_t row = 0, width = norm->width; row < norm->rows; row++) {
        float *x = norm->values + row * width, *y = norm->outputs + row * width;
        Floats sums = {0}, squares = {0};
        EACH_VECTOR sums += OF(x) + OF(y);
        float mean = total(sums) / width;
        EACH_VECTOR store_up_to(x + n, width - n, OF(x) + OF(y) - mean);
        EACH_VECTOR squares += OF(x) * OF(x);
        float factor = norm->factors[row] = 1 / __builtin_sqrtf(total(squares) / width + LEAST_VARIANCE);
        EACH_VECTOR {
            Floats standard = OF(x) * factor;
            store_up_to(x + n, width - n, standard);
            store_up_to(y + n, width - n, activated(norm->activation, standard * OF(norm->gain) + OF(norm->bias)));
        }
    }
}

/* With z standardised:   ∂x = (∂z − mean ∂z − z · mean(z ∂z)) / σ */
void layer_norm_backward(const LayerNorm *norm) {
    int64_t width = norm->width;
    float *of_gain = norm->gain_gradient, *of_bias = norm->bias_gradient;
    if (of_gain) memset(of_gain, 0, 4 * width), memset(of_bias, 0, 4 * width);
    for (int64_t row = 0; row < norm->rows; row++) {
        float *z = norm->values + row * width, *y = norm->outputs + row * width, *d = norm->gradient + row * width;
        Floats sums = {0}, products = {0};
        EACH_VECTOR {
            Floats own = OF(d) * slope(norm->activation, OF(y));
            if (of_gain) store_up_to(of_gain + n, width - n, OF(of_gain) + own * OF(z));
            if (of_bias) store_up_to(of_bias + n, width - n, OF(of_bias) + own);
            own *= OF(norm->gain);
            store_up_to(d + n, width - n, own);
            sums += own, products += own * OF(z);
        }
        float mean = total(sums) / width, along = total(products) / width;
        EACH_VECTOR store_up_to(d + n, width - n, (OF(d) - mean - OF(z) * along) * norm->factors[row]);
    }
}
