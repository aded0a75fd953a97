#include "rules/precision/unit_scale.h"

#include <math.h>

#include "rules/precision/range.h"
#include "rules/precision/weights.h"
#include "weights/survey.h"

/* The gain is the root mean square of the result, for inputs of variance 1. */
#define LEAST_GAIN (1.0 / 256)
#define LARGEST_BIAS 32.0 /* times the gain */
#define WIDEST_SPREAD 32.0

typedef struct {
    double gain;
    double spread; /* between the channels of the longest and the shortest weights, zeros apart */
} Gauge;

static Gauge gauge_of(Match *m, const Tensor *matrix, int axis)
{
    const uintptr_t key[] = {(uintptr_t)matrix, (uintptr_t)axis};
    const Gauge *known = MEMO_FIND(m->job_memo, Gauge, key);
    if (known)
        return *known;
    const float *squares = survey_means(tensor_cast(matrix, DT_FLOAT), axis, true);
    double total = 0, least = INFINITY, most = 0;
    for (int64_t i = 0; i < matrix->dims[axis]; i++) {
        total += squares[i];
        least = squares[i] > 0 ? MIN(least, squares[i]) : least;
        most = MAX(most, squares[i]);
    }
    return *MEMO(m->job, m->job_memo, Gauge, key) = (Gauge){sqrt(total), sqrt(most / least)};
}

static bool is_surveyable(const Tensor *tensor)
{
    return dtype_is_float(tensor->type) && tensor->count && tensor_can_derive(tensor);
}

/* The taps of a filter differ as they like, so a convolution has no spread. */
static bool read_gauge(Match *m, const Node *product, Gauge *gauge)
{
    Value *operand = input_of(product, MATMUL_WEIGHTS);
    const Tensor *weights = operand ? weights_constant(operand) : NULL;
    if (!weights || !is_surveyable(weights))
        return false;
    if (product->op == OP_Conv || product->op == OP_NhwcConv) {
        int64_t filters = weights->rank ? weights->dims[0] : 1;
        const int64_t dims[] = {filters, (int64_t)weights->count / filters};
        *gauge = (Gauge){gauge_of(m, tensor_reshape(weights, 2, dims), 1).gain, 1};
        return true;
    }
    if (is_recurrent(product) && weights->rank == 3) {
        const int64_t dims[] = {weights->dims[0] * weights->dims[1], weights->dims[2]};
        *gauge = gauge_of(m, tensor_reshape(weights, 2, dims), 1);
        return true;
    }
    if (weights->rank != 2 || !is_product(product))
        return false;
    int axis = attr_int(product, "transB", 0) != 0;
    *gauge = tensor_is_transposed(weights) ? gauge_of(m, tensor_transposed(weights), !axis)
                                           : gauge_of(m, weights, axis);
    gauge->gain *= fabsf(attr_float(product, "alpha", 1));
    return true;
}

static double largest_of(Match *m, const Value *value)
{
    return value && value->tensor && is_surveyable(value->tensor)
               ? magnitude_of(m, tensor_cast(value->tensor, DT_FLOAT))
               : 0;
}

static double largest_bias(Match *m, const Node *product)
{
    const Value *result = output_of(product, 0);
    const Node *user = result ? sole_user(result) : NULL;
    bool shifts = user && (user->op == OP_Add || user->op == OP_Sub);
    return MAX(largest_of(m, input_of(product, is_recurrent(product) ? RECURRENT_BIAS : GEMM_BIAS)),
               shifts ? largest_of(m, other_input(user, result)) : 0);
}

bool expects_unit_scale(Match *m, const Node *product)
{
    Gauge gauge;
    if (!read_gauge(m, product, &gauge) || !isnormal(gauge.gain))
        return true;
    return gauge.gain >= LEAST_GAIN && gauge.spread <= WIDEST_SPREAD &&
           largest_bias(m, product) <= LARGEST_BIAS * gauge.gain;
}
