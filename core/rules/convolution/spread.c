#include "rules/convolution/spread.h"

#include "facts/window.h"
#include "weights/survey.h"

/* What a later node makes of an error. */
enum {
    BECOMES_ANGLE = 1 << 0,
    BECOMES_PHASE = 1 << 1,
    IS_MAGNIFIED = 1 << 2, /* where the value is near 0 */
    BREAKS_TIES = 1 << 3,
    IS_MAGNIFIED_IF_FLAT = 1 << 4, /* where a channel is the same at all positions */
    ANY_SENSITIVITY = BECOMES_PHASE | IS_MAGNIFIED | BREAKS_TIES
};

typedef struct {
    unsigned shown, sensitivity;
} LaterUse;

typedef struct {
    Job *job;
    Memo *spreads;
    Memo traced;
} Tracer;

static LaterUse later_use_of(const Tracer *tracer, const Value *value)
{
    const LaterUse *later_use = MEMO_FIND(&tracer->traced, LaterUse, value);
    return later_use ? *later_use : (LaterUse){0};
}

static bool is_bias(const Value *value)
{
    const Tensor *tensor = value ? value->tensor : NULL;
    return tensor && tensor->type == DT_FLOAT && tensor->count > 1 && tensor_magnitude(tensor) > 0;
}

/* After a bias no position is silent. */
static bool adds_bias(const Node *node)
{
    if (node->op == OP_Add)
        return is_bias(input_of(node, 0)) || is_bias(input_of(node, 1));
    return (node->op == OP_Conv || node->op == OP_ConvTranspose || node->op == OP_Gemm) &&
           is_bias(input_of(node, CONV_BIAS));
}

static bool decides(const Node *node)
{
    return output_of(node, 0) && node->outputs[0]->type == DT_BOOL;
}

static bool magnifies(const Node *node, int input)
{
    bool is_steep = op_table[node->op].domain && (node->op != OP_Div || input == DIV_DIVISOR);
    return decides(node) || is_steep || input_with(node, INPUT_GAIN) || node->op == OP_Sign ||
           node->op == OP_Shrink || node->op == OP_NonZero || node->op == OP_LpNormalization ||
           node->op == OP_Unknown;
}

/* Whether its result says which of some computed values is the largest. */
static bool ranks(const Node *node)
{
    switch (node->op) {
    case OP_ArgMax:
    case OP_ArgMin:
    case OP_Hardmax:
    case OP_NonMaxSuppression: return true;
    case OP_MaxPool:
    case OP_TopK: return output_of(node, 1) && node->outputs[1]->uses;
    default:
        return decides(node) && input_of(node, 1) && !input_of(node, 0)->tensor &&
               !input_of(node, 1)->tensor;
    }
}

/* After a Reshape it is a group norm, whose channels differ from each other. */
static bool normalizes_channels(const Node *node)
{
    const Node *before = node->op == OP_InstanceNormalization ? input_of(node, 0)->producer : NULL;
    return before && !op_has(before->op, RESHAPES);
}

/* Its zeros make the edges of a flat channel differ from the middle. */
static bool pads_with_zeros(const Node *node)
{
    FixedWindow window;
    return node->op == OP_Conv && fixed_window(node, 0, &window) && (window.before || window.after);
}

static unsigned sensitivity_begun(const Node *node, int input)
{
    return (node->op == OP_Sin || node->op == OP_Cos ? BECOMES_ANGLE : 0) |
           (node->op == OP_Atan ? BECOMES_PHASE : 0) | (magnifies(node, input) ? IS_MAGNIFIED : 0) |
           (ranks(node) ? BREAKS_TIES : 0) | (normalizes_channels(node) ? IS_MAGNIFIED_IF_FLAT : 0);
}

static unsigned sensitivity_through(const Node *node, int input, unsigned later)
{
    if (node->op == OP_Shape || node->op == OP_Size)
        return 0;
    if (node->n_bodies)
        return ANY_SENSITIVITY;
    if (op_has(node->op, MULTIPLIES))
        later &= ~(unsigned)BECOMES_ANGLE;
    if (pads_with_zeros(node))
        later &= ~(unsigned)IS_MAGNIFIED_IF_FLAT;
    if (later & IS_MAGNIFIED && (op_has(node->op, CENTRES | EXPONENTIAL) || adds_bias(node) ||
                                 node->op == OP_Sigmoid || node->op == OP_Softmax))
        later &= ~(unsigned)IS_MAGNIFIED;
    if (node->op == OP_CumSum && later & BECOMES_ANGLE)
        later |= BECOMES_PHASE;
    return later | sensitivity_begun(node, input);
}

/* What a loop's body returns may go anywhere. */
static LaterUse use_of_returned(const Tracer *tracer, const Node *owner, int index)
{
    if (!owner)
        return (LaterUse){.shown = SHOWS_ALL};
    return owner->op == OP_If ? later_use_of(tracer, output_of(owner, index))
                              : (LaterUse){.sensitivity = ANY_SENSITIVITY};
}

static LaterUse use_through(const Tracer *tracer, const Node *node, int input)
{
    if (node->op == OP_Return)
        return use_of_returned(tracer, node->graph->owner, input);
    unsigned later = 0;
    for (int i = 0; i < node->n_outputs; i++)
        later |= later_use_of(tracer, node->outputs[i]).sensitivity;
    return (LaterUse){
        shown_through(&node->inputs[input], later_use_of(tracer, output_of(node, 0)).shown),
        sensitivity_through(node, input, later)};
}

static void judge(Tracer *tracer, const Node *conv)
{
    LaterUse later_use = later_use_of(tracer, conv->outputs[0]);
    Faults faults = faults_of(tracer->job, &tracer->traced, input_of(conv, CONV_X));
    *MEMO(tracer->job, tracer->spreads, Spread, conv) = (Spread){
        .hides_faults =
            faults == FAULTS_ANYWHERE && shown_through_weights(conv, later_use.shown) != SHOWS_ALL,
        .moves_phases = later_use.sensitivity & BECOMES_PHASE,
        .magnifies_silence = later_use.sensitivity & IS_MAGNIFIED && !adds_bias(conv),
        .roughens_flats = later_use.sensitivity & BREAKS_TIES ||
                          (later_use.sensitivity & IS_MAGNIFIED_IF_FLAT && !pads_with_zeros(conv))};
}

static void trace_uses(Tracer *tracer, const Graph *graph)
{
    for (const Node *node = graph->exit; node; node = node->previous) {
        job_tick(tracer->job);
        if (node->op == OP_Conv)
            judge(tracer, node);
        for (int i = 0; i < node->n_bodies; i++)
            trace_uses(tracer, node->bodies[i]);
        for (int i = 0; i < node->n_inputs; i++) {
            const Value *input = input_of(node, i);
            if (!input || input->tensor || (input->type && !dtype_is_float(input->type)))
                continue;
            LaterUse through = use_through(tracer, node, i);
            LaterUse *later_use = MEMO(tracer->job, &tracer->traced, LaterUse, input);
            later_use->shown |= input->graph == graph ? through.shown : 0; /* a body may not run */
            later_use->sensitivity |= through.sensitivity;
        }
    }
}

Spread spread_at(Memo *memo, const Node *conv)
{
    const Model *model = conv->graph->model;
    if (!MEMO_FIND(memo, Spread, conv)) {
        Tracer tracer = {model->job, .spreads = memo};
        trace_faults(&tracer.traced, model->graph);
        trace_uses(&tracer, model->graph);
    }
    return *MEMO(model->job, memo, Spread, conv);
}
