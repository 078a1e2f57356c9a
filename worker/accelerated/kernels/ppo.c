/* PPO's minibatches, each from its rows to Adam's step. ppo_loss.py has the same derivatives, with their formulas. */

#include <math.h>

#include "dense.h"

enum { POLICY, VALUE, ENTROPY, KL, CLIPS, NORM };
static const float EXCLUDED = -1e9f, LOG_SQRT_2_PI = 0.918938533f;

typedef struct {
    Pass actor, critic; /* With room for the largest minibatch. They share their inputs. */
    int64_t minibatches;
    const int64_t *bounds, *places; /* Minibatch n has the steps from places[bounds[n]] on. */
    const float *inputs;
    const void *actions;
    const uint8_t *legal;
    const float *old_log_probabilities, *advantages, *returns;
    const float *log_std; /* NULL for a choice. */
    float *log_std_gradient;
    int64_t size, count; /* Of the weights, and of the optimiser's earlier steps. */
    float *weights, *gradient, *average, *square_average;
    const float *factors;
    const struct Options {
        double clip_range, value_coef, entropy_coef, max_grad_norm, lr, beta1, beta2, eps;
    } *options;
    double *totals;
} Epoch;

/* Returns ∂loss/∂log π(a). */
INLINE float surrogate(const Epoch *e, int64_t place, float log_probability) {
    float log_ratio = log_probability - e->old_log_probabilities[place], ratio = expf(log_ratio);
    float low = 1 - e->options->clip_range, high = 1 + e->options->clip_range;
    float clipped = ratio < low ? low : ratio > high ? high : ratio;
    float gain = ratio * e->advantages[place], clipped_gain = clipped * e->advantages[place];
    e->totals[POLICY] -= gain > clipped_gain ? clipped_gain : gain;
    e->totals[KL] += ratio - 1 - log_ratio;
    e->totals[CLIPS] += ratio != clipped;
    return -gain * (gain <= clipped_gain);
}

/* These two replace the actor's outputs by their gradient. */
static void gaussian(const Epoch *e, const int64_t *places, int64_t rows, int64_t width) {
    float *inverse_std = floats(width), log_scale = width * LOG_SQRT_2_PI;
    for (int64_t n = 0; n < width; n++) {
        inverse_std[n] = expf(-e->log_std[n]), log_scale += e->log_std[n];
        e->log_std_gradient[n] = -e->options->entropy_coef * rows;
    }
    for (int64_t row = 0; row < rows; row++) {
        const float *action = (const float *)e->actions + places[row] * width;
        float *z = e->actor.outputs + row * width, squares = 0;
        for (int64_t n = 0; n < width; n++) z[n] = (action[n] - z[n]) * inverse_std[n], squares += z[n] * z[n];
        float weight = surrogate(e, places[row], -squares / 2 - log_scale);
        for (int64_t n = 0; n < width; n++)
            e->log_std_gradient[n] += weight * (z[n] * z[n] - 1), z[n] *= weight * inverse_std[n];
    }
    e->totals[ENTROPY] += rows * (log_scale + width / 2.0);
    free(inverse_std);
}

static void categorical(const Epoch *e, const int64_t *places, int64_t rows, int64_t width) {
    float *shares = floats(width), entropy_coef = e->options->entropy_coef;
    for (int64_t row = 0; row < rows; row++) {
        int64_t action = ((const int64_t *)e->actions)[places[row]];
        float *logs = e->actor.outputs + row * width, largest = -INFINITY, sum = 0, entropy = 0;
        for (int64_t n = 0; n < width; n++) {
            if (e->legal && !e->legal[places[row] * width + n]) logs[n] = EXCLUDED;
            largest = logs[n] > largest ? logs[n] : largest;
        }
        for (int64_t n = 0; n < width; n++) sum += shares[n] = expf(logs[n] -= largest);
        float log_sum = logf(sum);
        for (int64_t n = 0; n < width; n++) entropy -= (shares[n] /= sum) * (logs[n] -= log_sum);
        float weight = surrogate(e, places[row], logs[action]);
        for (int64_t n = 0; n < width; n++) logs[n] = shares[n] * (entropy_coef * (logs[n] + entropy) - weight);
        logs[action] += weight;
        e->totals[ENTROPY] += entropy;
    }
    free(shares);
}

static void adam(const Epoch *e, float scale, int64_t count) {
    const struct Options *o = e->options;
    float *restrict weights = e->weights, *restrict average = e->average, *restrict squares = e->square_average;
    float rate = o->lr / (1 - pow(o->beta1, count)), correction = 1 / sqrt(1 - pow(o->beta2, count));
    float share1 = 1 - o->beta1, share2 = 1 - o->beta2, eps = o->eps;
    for (int64_t n = 0; n < e->size; n++) {
        float gradient = scale * e->gradient[n];
        average[n] += share1 * (gradient - average[n]);
        squares[n] += share2 * (gradient * gradient - squares[n]);
        weights[n] -= rate * e->factors[n] * average[n] / (sqrtf(squares[n]) * correction + eps);
    }
}

/* It stops at a gradient that is not finite, which shows in the total of the norms. */
void ppo_minibatches(const Epoch *e) {
    Pass actor = e->actor, critic = e->critic;
    int64_t inputs = actor.layers[0].inputs, width = actor.layers[actor.count - 1].outputs;
    for (int64_t index = 0; index < e->minibatches; index++) {
        const int64_t *places = e->places + e->bounds[index], rows = e->bounds[index + 1] - e->bounds[index];
        actor.rows = critic.rows = rows;
        for (int64_t row = 0; row < rows; row++)
            memcpy((float *)actor.inputs + row * inputs, e->inputs + places[row] * inputs, 4 * inputs);

        dense_forward(&actor);
        (e->log_std ? gaussian : categorical)(e, places, rows, width);
        dense_backward(&actor);
        dense_forward(&critic);
        for (int64_t row = 0; row < rows; row++) {
            float error = critic.outputs[row] - e->returns[places[row]];
            e->totals[VALUE] += error * error;
            critic.outputs[row] = 2 * e->options->value_coef * error;
        }
        dense_backward(&critic);

        Floats squares = {0};
        for (int64_t n = 0; n < e->size; n += LANES) {
            Floats part = load_up_to(e->gradient + n, e->size - n);
            squares += part * part;
        }
        double norm = sqrt(total(squares)) / rows;
        e->totals[NORM] += norm * rows;
        if (!isfinite(norm)) return;
        adam(e, fmin(1, e->options->max_grad_norm / (norm + 1e-12)) / rows, e->count + index + 1);
    }
}
