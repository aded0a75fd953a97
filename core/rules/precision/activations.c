#include "rules/precision/activations.h"

#define TINY_REACH 1e-30 /* keeps the scale of a row of zeros above 0 */

Activations quantize_whole(Match *m, Value *x)
{
    const Node *node = emit_fused(m, OP_DynamicQuantizeLinear, IN(x), NO_ATTRS, 7);
    return (Activations){node->outputs[0], node->outputs[1], node->outputs[2]};
}

/* The kernel has one zero point for all rows. Where the values have a known floor, it can be low,
 * and the rows' minima need not be found. */
typedef struct {
    int zero_point;
    bool has_floor;
    double least_reach; /* at which the steps below the zero point cover the floor */
} Encoding;

static Encoding encoding_of(const Value *x)
{
    enum { GELU_ZERO = 32 };
    const double gelu_floor = 0.171;
    switch (x->producer ? x->producer->op : OP_None) {
    case OP_Relu: return (Encoding){0, true, TINY_REACH};
    case OP_Gelu:
    case OP_ContribGelu:
    case OP_BiasGelu:
    case OP_FastGelu:
        return (Encoding){GELU_ZERO, true, gelu_floor / GELU_ZERO * (UINT8_MAX - GELU_ZERO)};
    default: return (Encoding){128, false, TINY_REACH};
    }
}

static Value *emit_row_scales(Match *m, Value *x, Encoding encoding)
{
    unsigned last = 1U << (rank_of(x) - 1);
    Value *reach = emit_on_axes(m, OP_ReduceMax, x, last, (Attr){0}), *depth = NULL;
    if (!encoding.has_floor)
        depth = emit(m, OP_Neg, IN(emit_on_axes(m, OP_ReduceMin, x, last, (Attr){0})), NO_ATTRS);
    reach = emit(m, OP_Max, IN(reach, constant_scalar(m, DT_FLOAT, encoding.least_reach), depth),
                 NO_ATTRS);
    Value *step = constant_scalar(m, DT_FLOAT, 1.0 / (UINT8_MAX - encoding.zero_point));
    return emit(m, OP_Mul, IN(reach, step), NO_ATTRS);
}

static Value *reshape_to(Match *m, Value *value, int rank, const int64_t *dims)
{
    return emit(m, OP_Reshape, IN(value, constant_ints(m, rank, dims)), NO_ATTRS);
}

/* ONNX Runtime's own QuantizeLinear, since it has an axis in every opset. */
Activations quantize_rows(Match *m, Value *x, int64_t width)
{
    Encoding encoding = encoding_of(x);
    Value *scales = emit_row_scales(m, x, encoding);
    Value *zero_point = constant_scalar(m, DT_UINT8, encoding.zero_point);
    Value *list = reshape_to(m, scales, 1, (int64_t[]){-1});
    Value *zero_points =
        emit(m, OP_Expand, IN(zero_point, emit(m, OP_Shape, IN(list), NO_ATTRS)), NO_ATTRS);
    Value *rows = reshape_to(m, x, 2, (int64_t[]){-1, width});
    Value *bytes =
        emit(m, OP_ContribQuantize, IN(rows, list, zero_points), ATTRS(INT_ATTR("axis", 0)));
    return (Activations){emit_reshape(m, bytes, shape_of(x)), scales, zero_point};
}
