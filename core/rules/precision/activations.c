#include "rules/precision/activations.h"

#include "target/cost.h"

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

static Value *emit_reach(Match *m, Value *x, Encoding encoding)
{
    Value *reach = emit_row_maxima(m, encoding.has_floor ? x : emit_unary(m, OP_Abs, x));
    return encoding.least_reach > 0
               ? emit_binary(m, OP_Clip, reach, constant_scalar(m, DT_FLOAT, encoding.least_reach))
               : reach;
}

/* A row of zeros divides to NaN. Whatever bytes that gives, their scale is 0. */
Activations quantize_rows(Match *m, Value *x)
{
    Encoding encoding = encoding_of(x);
    float steps = (float)(UINT8_MAX - encoding.zero_point);
    need_opset(m, 11, "an axis that counts from the end");
    Value *reach = emit_reach(m, x, encoding);
    /* In a wide row, a Mul in place of a Div saves more than the node that inverts the scales. */
    bool is_wide = static_dim(x, -1) >= BREAK_EVEN_RECIPROCAL_WIDTH;
    Value *scaled =
        is_wide ? emit_binary(m, OP_Mul, x,
                              emit_binary(m, OP_Div, constant_scalar(m, DT_FLOAT, steps), reach))
                : emit_binary(m, OP_Div, x, reach);
    Value *step = constant_scalar(m, DT_FLOAT, is_wide ? 1 : 1 / steps);
    Value *zero_point = constant_scalar(m, DT_UINT8, encoding.zero_point);
    /* The standard one's kernels lag behind its later definitions. */
    Value *bytes = emit(m, m->model->opset < 23 ? OP_QuantizeLinear : OP_ContribQuantize,
                        IN(scaled, step, zero_point), NO_ATTRS);
    return (Activations){bytes, reach, zero_point, 1 / steps};
}
