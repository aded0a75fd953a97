#include "rules/norm/norm.h"

#include <math.h>

#include "rules/norm/standardized.h"

/* Of a constant that has to be spelled out, such as a gamma of ones. */
#define MAX_FILLED_ELEMENTS 16384

/* `value` as a gamma or beta, which has exactly the normalized shape; NULL if it is none. */
static Value *as_parameter(Match *m, Value *value, const Value *x, TensorType type)
{
    Number scalar;
    if (value->type != type.type || rank_of(value) < 0 || rank_of(value) > rank_of(x))
        return NULL;
    bool fits = true;
    uint64_t count = 1;
    for (int i = 1; i <= MAX(rank_of(value), type.rank); i++) {
        int64_t wanted = i <= type.rank ? type.dims[type.rank - i] : 1;
        fits &= (i <= rank_of(value) ? static_dim(value, -i) : 1) == wanted;
        count *= (uint64_t)wanted;
    }
    if (fits && value->tensor)
        return constant(m, tensor_reshape(value->tensor, type.rank, type.dims));
    if (scalar_of(value, &scalar) && count <= MAX_FILLED_ELEMENTS)
        return constant(m, tensor_filled(m, type, scalar));
    return fits && rank_of(value) == type.rank ? value : NULL;
}

static Value *absorb(Match *m, Norm *norm, Op op, TensorType type)
{
    Node *user = sole_user(norm->result);
    Value *parameter = user && user->op == op
                           ? as_parameter(m, other_input(user, norm->result), norm->x, type)
                           : NULL;
    if (parameter) {
        claim(m, user);
        norm->result = user->outputs[0];
    }
    return parameter;
}

/* A batch norm has the rows as its channels, between a Reshape there and one back. */
static void absorb_reshapes(Match *m, Norm *norm, const Sym *row_length)
{
    const Node *there = norm->x->producer;
    Node *back = sole_user(norm->result);
    if (!there || !back || !op_has(there->op, RESHAPES) || !op_has(back->op, RESHAPES) ||
        !axes_of_row(&back->outputs[0]->shape, row_length) ||
        !same_shape(input_of(there, 0), back->outputs[0]))
        return;
    claim(m, back);
    norm->x = input_of(there, 0);
    norm->result = back->outputs[0];
}

/* Up to float16's rounding, which the result has in any case. */
static bool half_holds(double number)
{
    return fabs((double)number_round(DT_FLOAT16, number) - number) <=
           dtype_epsilon(DT_FLOAT16) * fabs(number);
}

/* Exporters widen 16-bit floats around a norm; the fused kernels do the same inside. */
static void absorb_casts(Match *m, Norm *norm)
{
    const Node *widening = made_by(norm->x, OP_Cast);
    Node *narrowing = sole_user(norm->result);
    if (!widening || !narrowing || narrowing->op != OP_Cast || norm->x->type != DT_FLOAT)
        return;
    Value *narrow = input_of(widening, 0);
    if (narrow->type != DT_FLOAT16 || narrowing->outputs[0]->type != narrow->type)
        return;
    claim(m, narrowing);
    norm->x = narrow;
    norm->result = narrowing->outputs[0];
}

static bool need_parameter(Match *m, Value *given, const Norm *norm, TensorType type,
                           Value **parameter)
{
    *parameter = as_parameter(m, given, norm->x, type);
    return *parameter ||
           decline(m, WHY_SHAPE, "'%.200s' does not have the shape of the normalized axes",
                   value_label(given));
}

static bool need_filled(Match *m, double number, const Norm *norm, TensorType type,
                        Value **parameter)
{
    *parameter = as_parameter(m, constant_scalar(m, type.type, number), norm->x, type);
    return *parameter ||
           decline(m, WHY_SHAPE,
                   "storing a scale or shift of %g for each element would enlarge the file",
                   number);
}

static bool find_gamma(Match *m, const Standardized *found, TensorType type, Norm *norm)
{
    if (found->gamma)
        return need_parameter(m, found->gamma, norm, type, &norm->gamma);
    if (found->gain == 1 && !found->beta && found->offset == 0)
        norm->gamma = absorb(m, norm, OP_Mul, type);
    return norm->gamma || need_filled(m, found->gain, norm, type, &norm->gamma);
}

static bool find_beta(Match *m, const Standardized *found, TensorType type, Norm *norm)
{
    if (found->beta)
        return need_parameter(m, found->beta, norm, type, &norm->beta);
    if (found->offset != 0)
        return need_filled(m, found->offset, norm, type, &norm->beta);
    norm->beta = absorb(m, norm, OP_Add, type);
    /* Where it has none, the optimizer of ONNX Runtime 1.17 may abort the process. */
    if (!norm->beta)
        norm->beta = as_parameter(m, constant_scalar(m, type.type, 0), norm->x, type);
    return true;
}

bool norm_describe(Match *m, bool centers, Norm *norm)
{
    Standardized found;
    if (!standardized_find(m, centers, &found))
        return false;
    *norm = (Norm){.x = found.x, .result = found.result};
    if (!found.gamma && !found.beta) {
        absorb_reshapes(m, norm, found.row_length);
        if (half_holds(found.gain) && half_holds(found.offset))
            absorb_casts(m, norm);
    }
    Shape shape = shape_of(norm->result);
    Shape normalized = {.rank = axes_of_row(&shape, found.row_length)};
    int64_t dims[MAX_RANK];
    for (int i = 0; i < normalized.rank; i++)
        normalized.dim[i] = dim_of(norm->result, i - normalized.rank);
    if (!normalized.rank || !shape_to_ints(&normalized, dims))
        return decline(m, WHY_SHAPE_UNKNOWN, "the normalized size %s is not fixed",
                       sym_format(found.row_length));
    norm->x = emit_reshape(m, norm->x, shape);
    norm->axis = INT_ATTR("axis", -normalized.rank);
    norm->epsilon = FLOAT_ATTR("epsilon", found.epsilon);
    TensorType type = {norm->x->type, normalized.rank, dims};
    return find_gamma(m, &found, type, norm) && (!centers || find_beta(m, &found, type, norm));
}

bool need_last_axis_norm(Match *m, const Node *norm)
{
    const Value *x = input_of(norm, 0);
    if (!need_rank(m, x))
        return false;
    if (normal_axis(attr_int(norm, "axis", -1), rank_of(x)) != rank_of(x) - 1)
        return decline(m, WHY_ATTRIBUTE, "it normalizes more than the last axis");
    for (int i = 1; i < norm->n_inputs; i++) {
        const Value *parameter = input_of(norm, i);
        if (parameter &&
            (rank_of(parameter) != 1 || !sym_equal(dim_of(parameter, 0), dim_of(x, -1)) ||
             parameter->type != x->type))
            return decline(m, WHY_SHAPE,
                           "'%.200s' is not a vector of the last axis's length and type",
                           value_label(parameter));
    }
    return true;
}
