#include "rules/precision/activations.h"

#include "target/cost.h"

/* The kernel has one zero point for all rows. Where the values have a known floor, it can be low,
 * and the rows' minima need not be found. */
typedef struct {
    int zero_point;
    bool has_floor;
    double least_reach; /* at which the steps below the zero point cover the floor */
} Encoding;

/* Whether each element of the result is one of the first input, a mean of such, or zero. */
static bool keeps_floor(const Node *node)
{
    switch (node->op) {
    case OP_Pad: return !input_of(node, PAD_VALUE) && !attr_find(node, "value");
    case OP_Cast: return dtype_is_float(input_of(node, 0)->type);
    case OP_AveragePool:
    case OP_Gather:
    case OP_GlobalAveragePool:
    case OP_ReduceMean:
    case OP_MaxPool:
    case OP_Transpose: return true;
    default: return op_has(node->op, RESHAPES);
    }
}

static const Node *activation_before(const Value *x)
{
    enum { MAX_STEPS = 8 };
    for (int i = 0; i < MAX_STEPS && x->producer && keeps_floor(x->producer); i++)
        x = input_of(x->producer, 0);
    return x->producer;
}

/* For a function that dips this far under zero. */
static Encoding dipping(double depth)
{
    enum { STEPS_BELOW = 32 };
    return (Encoding){STEPS_BELOW, true, depth / STEPS_BELOW * (UINT8_MAX - STEPS_BELOW)};
}

static bool clips_at_zero(const Node *clip)
{
    Number most;
    return input_of(clip, CLIP_MIN) && is_scalar(input_of(clip, CLIP_MIN), 0) &&
           (!input_of(clip, CLIP_MAX) || (scalar_of(input_of(clip, CLIP_MAX), &most) && most > 0));
}

static Encoding encoding_of(const Value *x)
{
    const Encoding rectified = {0, true, 0}, symmetric = {128, false, 0};
    const Node *node = activation_before(x);
    switch (node ? node->op : OP_None) {
    case OP_Relu: return rectified;
    case OP_Clip: return clips_at_zero(node) ? rectified : symmetric;
    case OP_Gelu:
    case OP_ContribGelu:
    case OP_BiasGelu:
    case OP_FastGelu: return dipping(0.171);
    case OP_QuickGelu: return attr_float(node, "alpha", 1.702F) >= 1 ? dipping(0.279) : symmetric;
    case OP_HardSwish: return dipping(0.375);
    default: return symmetric;
    }
}

bool is_rectified(const Value *x)
{
    return encoding_of(x).zero_point == 0;
}

static Value *emit_magnitudes(Match *m, Value *x, Encoding encoding)
{
    return encoding.has_floor ? x : emit_unary(m, OP_Abs, x);
}

static Value *emit_reach(Match *m, Value *maxima, Encoding encoding)
{
    return encoding.least_reach > 0
               ? emit_binary(m, OP_Clip, maxima, constant_scalar(m, DT_FLOAT, encoding.least_reach))
               : maxima;
}

/* A row of zeros divides to NaN. Whatever bytes that gives, their scale is 0. */
Activations quantize_rows(Match *m, Value *x)
{
    Encoding encoding = encoding_of(x);
    float steps = (float)(UINT8_MAX - encoding.zero_point);
    need_opset(m, 11, "an axis that counts from the end");
    Value *reach = emit_reach(m, emit_row_maxima(m, emit_magnitudes(m, x, encoding)), encoding);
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

/* The standard operator has no axis before opset 13. */
Activations quantize_images(Match *m, Value *x)
{
    Encoding encoding = encoding_of(x);
    unsigned within_image = (1U << rank_of(x)) - 2;
    Value *maxima = emit_on_axes(m, OP_ReduceMax, emit_magnitudes(m, x, encoding), within_image,
                                 INT_ATTR("keepdims", 1));
    Value *scale = emit_binary(m, OP_Div, emit_reach(m, maxima, encoding),
                               constant_scalar(m, DT_FLOAT, UINT8_MAX - encoding.zero_point));
    Value *scales = emit_on_axes(m, OP_Squeeze, scale, within_image, (Attr){0});
    Value *zero_point = constant_scalar(m, DT_UINT8, encoding.zero_point);
    Value *zero_points = emit_binary(m, OP_Expand, zero_point, emit_unary(m, OP_Shape, scales));
    Value *bytes =
        emit(m, OP_ContribQuantize, IN(x, scales, zero_points), ATTRS(INT_ATTR("axis", 0)));
    return (Activations){bytes, scale, zero_point, 1};
}
