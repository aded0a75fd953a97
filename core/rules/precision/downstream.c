#include "rules/precision/downstream.h"

#include "rules/precision/weights.h"

typedef unsigned Downstream;

#define USES_PAST_PRODUCTS \
    (DOWNSTREAM_LOGGED | DOWNSTREAM_ROUNDED | DOWNSTREAM_SIZES | DOWNSTREAM_VOCODED)
#define USES_OF_SCALE (DOWNSTREAM_NORMALIZED | DOWNSTREAM_CENTRED | DOWNSTREAM_RECTIFIED)

static Downstream recorded(const Match *m, const Value *value)
{
    const Downstream *uses = MEMO_FIND(m->job_memo, Downstream, value);
    return uses ? *uses : 0;
}

static bool is_cut_from_constant(const Value *value)
{
    enum { MAX_STEPS = 8 };
    for (int i = 0; i < MAX_STEPS && value->producer && cuts_weights(value->producer); i++)
        value = input_of(value->producer, 0);
    return value->tensor || value->initializer;
}

/* Whether the product multiplies this input by weights, on either side. */
static bool meets_weights(const Node *product, int input)
{
    const Value *other = input < 2 ? input_of(product, !input) : NULL;
    return other && is_cut_from_constant(other) && (!input || product->op == OP_MatMul);
}

static Downstream downstream_of_results(const Match *m, const Node *node)
{
    Downstream uses = 0;
    for (int i = 0; i < node->n_outputs; i++)
        uses |= node->outputs[i] ? recorded(m, node->outputs[i]) : 0;
    return uses;
}

bool multiplies(const Node *node)
{
    return (op_has(node->op, HALF_LEADS | ATTENDS) && node->op != OP_EmbedLayerNormalization) ||
           node->op == OP_Einsum;
}

bool rectifies(const Node *node)
{
    return op_has(node->op, RECTIFIES) ||
           (node->op == OP_Mul && input_of(node, 0) == input_of(node, 1));
}

static DType result_type(const Node *node)
{
    return output_of(node, 0) ? node->outputs[0]->type : DT_UNKNOWN;
}

static bool is_byte_cast(const Node *node)
{
    return node->op == OP_Cast && dtype_bits(result_type(node)) == 8;
}

/* A pixel that is off by one step is no worse than any other rounding error. */
static bool makes_pixels(const Node *node)
{
    enum { MAX_STEPS = 6 };
    for (int i = 0; i < MAX_STEPS && node && !is_byte_cast(node); i++) {
        bool passes = !i || node->op == OP_Clip || op_has(node->op, MOVES);
        node = passes && output_of(node, 0) ? sole_user(node->outputs[0]) : NULL;
    }
    return node && is_byte_cast(node);
}

static bool rounds(const Node *node)
{
    bool truncates =
        (node->op == OP_Cast || node->op == OP_CastLike) && dtype_is_integer(result_type(node));
    return (truncates || op_has(node->op, ROUNDS)) && !makes_pixels(node);
}

static bool is_size(const Node *node, int input)
{
    InputRole role = op_input(node->op, input).role;
    return role == INPUT_SIZES || role == INPUT_LENGTH ||
           (input && (node->op == OP_Resize || node->op == OP_Upsample));
}

/* As in log(1 + relu(x)), whose slope is at most 1. */
static bool lifts_above_one(const Node *node, int input)
{
    Number floor;
    return node->op == OP_Add && made_by(input_of(node, input), OP_Relu) &&
           scalar_of(input_of(node, !input), &floor) && floor >= 1;
}

/* Those of the results' later uses that are no concern of this input. */
static Downstream traces_ended(const Node *node, int input)
{
    Downstream ended = multiplies(node) ? ~(Downstream)USES_PAST_PRODUCTS : 0;
    if (!meets_weights(node, input))
        ended &= ~(Downstream)DOWNSTREAM_QUANTIZED;
    bool squashes = op_has(node->op, BOUNDED | ATTENDS) && node->op != OP_BatchNormalization;
    if (squashes)
        ended |= USES_OF_SCALE;
    if (squashes || op_has(node->op, EXPONENTIAL) || lifts_above_one(node, input))
        ended |= DOWNSTREAM_LOGGED;
    return ended;
}

static bool upsamples_signal(const Node *node)
{
    return node->op == OP_ConvTranspose && rank_of(input_of(node, CONV_WEIGHTS)) == 3;
}

static Downstream traces_begun(const Node *node, int input)
{
    if (is_size(node, input))
        return DOWNSTREAM_SIZES;
    if (node->op == OP_QuantizeLinear || node->op == OP_DynamicQuantizeLinear)
        return DOWNSTREAM_QUANTIZED;
    if (multiplies(node))
        return DOWNSTREAM_MULTIPLIED | (meets_weights(node, input) ? 0 : DOWNSTREAM_ATTENDED) |
               (upsamples_signal(node) ? DOWNSTREAM_VOCODED : 0);
    DType type = result_type(node);
    bool decides = type && !dtype_is_float(type) && op_has(node->op, ELEMENTWISE);
    return (decides || node->op == OP_Sin || node->op == OP_Cos ? DOWNSTREAM_DELICATE : 0) |
           (input_with(node, INPUT_GAIN) ? DOWNSTREAM_NORMALIZED : 0) |
           (op_has(node->op, CENTRES) ? DOWNSTREAM_NORMALIZED | DOWNSTREAM_CENTRED : 0) |
           (rectifies(node) ? DOWNSTREAM_RECTIFIED : 0) |
           (op_has(node->op, LOGARITHM) ? DOWNSTREAM_LOGGED : 0) |
           (rounds(node) ? DOWNSTREAM_ROUNDED : 0);
}

/* Any input of a loop may become any of its body's, and so may any result of an iteration. */
static Downstream downstream_in_bodies(const Match *m, const Node *node)
{
    Downstream uses = 0;
    for (int i = 0; i < node->n_bodies; i++) {
        for (size_t k = 0; k < node->bodies[i]->inputs.count; k++)
            uses |= recorded(m, node->bodies[i]->inputs.at[k]);
    }
    return uses & USES_PAST_PRODUCTS;
}

static Downstream downstream_of_returned(const Match *m, const Node *owner, int index)
{
    if (!owner)
        return 0;
    return owner->op == OP_If ? recorded(m, output_of(owner, index))
                              : downstream_of_results(m, owner) | downstream_in_bodies(m, owner);
}

/* `later` is what later nodes do with this one's outputs. */
static Downstream downstream_of_input(const Match *m, const Node *node, int input, Downstream later)
{
    if (node->op == OP_Shape || node->op == OP_Size ||
        (node->op == OP_CastLike && input == CAST_LIKE_EXAMPLE))
        return 0;
    Downstream uses = node->op == OP_Return
                          ? downstream_of_returned(m, node->graph->owner, input)
                          : (later & ~traces_ended(node, input)) | traces_begun(node, input);
    DType type = input_of(node, input)->type;
    return !type || dtype_is_float(type) ? uses : uses & DOWNSTREAM_SIZES;
}

/* True if a loop has more to hand back to its earlier iterations. */
static bool trace(Match *m, const Graph *graph)
{
    bool unsettled = false;
    for (const Node *node = graph->exit; node; node = node->previous) {
        job_tick(m->job);
        Downstream handed_back = downstream_in_bodies(m, node);
        for (int i = 0; i < node->n_bodies; i++)
            unsettled |= trace(m, node->bodies[i]);
        unsettled |= downstream_in_bodies(m, node) != handed_back;
        Downstream later = downstream_of_results(m, node) | handed_back;
        for (int i = 0; i < node->n_inputs; i++) {
            const Value *input = input_of(node, i);
            if (input && !input->tensor)
                *MEMO(m->job, m->job_memo, Downstream, input) |=
                    downstream_of_input(m, node, i, later);
        }
    }
    return unsettled;
}

unsigned downstream_use(Match *m, const Value *value)
{
    if (value && value->uses && !MEMO_FIND(m->job_memo, Downstream, value)) {
        while (trace(m, m->model->graph))
            continue;
    }
    return recorded(m, value);
}

unsigned downstream_of_node(Match *m, const Node *node)
{
    Downstream uses = 0;
    for (int i = 0; i < node->n_outputs; i++)
        uses |= downstream_use(m, node->outputs[i]);
    return uses;
}

typedef struct {
    Op wanted[2];
    int visits;
} Lookahead;

static bool passes_on(const Node *node)
{
    return op_has(node->op, HALF_FOLLOWS) && dtype_is_float(node->outputs[0]->type) &&
           !op_has(node->op, BOUNDED);
}

static bool leads_to(Lookahead *look, const Node *node)
{
    enum { MAX_VISITS = 24 };
    FOR_USES (use, node->outputs[0]) {
        const Node *user = use->user;
        if (user->op == look->wanted[0] || user->op == look->wanted[1])
            return true;
        if (++look->visits > MAX_VISITS)
            return false;
        if (passes_on(user) && leads_to(look, user))
            return true;
    }
    return false;
}

bool makes_angles(const Node *node)
{
    return leads_to(&(Lookahead){.wanted = {OP_Sin, OP_Cos}}, node);
}

bool makes_gates(const Node *node)
{
    return leads_to(&(Lookahead){.wanted = {OP_Tanh, OP_Tanh}}, node);
}

bool makes_scores(const Node *node)
{
    return leads_to(&(Lookahead){.wanted = {OP_Softmax, OP_LogSoftmax}}, node);
}
