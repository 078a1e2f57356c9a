/* A pass through a stack of dense layers. dense.py says what the fields are. */

#include "matrix.h"

typedef struct {
    int64_t inputs, outputs;
    Matrix weight; /* inputs × outputs */
    const float *bias;
    float *weight_gradient, *bias_gradient;
} Layer;

typedef struct {
    const Layer *layers;
    int64_t count, activation, bfloat16, rows;
    const float *inputs;
    float *hidden;
    float *outputs; /* Backwards, their gradient. */
    float *input_gradient;
    int64_t first_input, wanted_inputs; /* The columns that it has. */
} Pass;

void dense_forward(const Pass *pass);
void dense_backward(const Pass *pass);
