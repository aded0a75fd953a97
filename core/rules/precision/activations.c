#include "rules/precision/activations.h"

Activations quantize_whole(Match *m, Value *x)
{
    const Node *node = emit_fused(m, OP_DynamicQuantizeLinear, IN(x), NO_ATTRS, 7);
    return (Activations){node->outputs[0], node->outputs[1], node->outputs[2], 1};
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
    case OP_Relu: return (Encoding){0, true, 0};
    case OP_Gelu:
    case OP_ContribGelu:
    case OP_BiasGelu:
    case OP_FastGelu:
        return (Encoding){GELU_ZERO, true, gelu_floor / GELU_ZERO * (UINT8_MAX - GELU_ZERO)};
    default: return (Encoding){128, false, 0};
    }
}

/* From the end only if the rank is unknown: on that, older releases do not reduce empty tensors. */
static Value *emit_row_maxima(Match *m, Value *x)
{
    const int64_t last = rank_of(x) > 0 ? rank_of(x) - 1 : -1;
    need_opset(m, 11, "an axis that counts from the end");
    if (m->model->opset >= 18)
        return emit(m, OP_ReduceMax, IN(x, constant_ints(m, 1, &last)), NO_ATTRS);
    return emit(m, OP_ReduceMax, IN(x), ATTRS(INTS_ATTR("axes", 1, &last)));
}

/* A row of zeros divides to NaN. Whatever bytes that gives, their scale is 0. */
Activations quantize_rows(Match *m, Value *x)
{
    Encoding encoding = encoding_of(x);
    float step = 1.0F / (float)(UINT8_MAX - encoding.zero_point);
    Value *reach = emit_row_maxima(m, encoding.has_floor ? x : emit(m, OP_Abs, IN(x), NO_ATTRS));
    if (encoding.least_reach > 0)
        reach = emit(m, OP_Max, IN(reach, constant_scalar(m, DT_FLOAT, encoding.least_reach)),
                     NO_ATTRS);
    Value *zero_point = constant_scalar(m, DT_UINT8, encoding.zero_point);
    Value *units = emit(m, OP_Div, IN(x, reach), NO_ATTRS);
    /* The standard one's kernels lag behind its later definitions. */
    Value *bytes = emit(m, m->model->opset < 23 ? OP_QuantizeLinear : OP_ContribQuantize,
                        IN(units, constant_scalar(m, DT_FLOAT, step), zero_point), NO_ATTRS);
    return (Activations){bytes, reach, zero_point, step};
}
