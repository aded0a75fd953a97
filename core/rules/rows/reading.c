/* The option `tokens`. */
#include "rules/rows/reading.h"

#include "rewrite/driver.h"
#include "rules/rows/demand.h"

/* A result whose outputs hold one token already is what `first` and `last` ask for. */
static bool holds_one_token(const Value *output)
{
    return rank_of(output) == 3 && static_dim(output, 1) == 1;
}

/* An output whose tokens no input masks has no padding, and stays whole. */
static void find_paddings(Model *model, TokenReading *reading)
{
    const Node *exit = model->graph->exit;
    bool found = false;
    for (int i = 0; i < exit->n_inputs; i++) {
        if (reading->axes[i] == 0)
            job_fail(model->job, ONNXFUSE_INVALID_OPTION,
                     "tokens=unpadded needs the batch first, and '%.200s' has its tokens first",
                     value_label(input_of(exit, i)));
        if (reading->axes[i] > 0)
            reading->paddings[i] = padding_input(model, input_of(exit, i), reading->axes[i]);
        found |= reading->paddings[i].input || is_kept_whole(model, i);
        if (!reading->paddings[i].input)
            reading->axes[i] = -1;
    }
    if (!found)
        job_fail(model->job, ONNXFUSE_INVALID_OPTION,
                 "tokens=unpadded needs an attention mask, and no [batch, length] input "
                 "masks the tokens of this model's outputs");
}

static PaddingInput padding_of_last(Model *model, Value *output, int axis)
{
    PaddingInput padding = padding_input(model, output, axis);
    const Value *other = padding.input ? NULL : other_padding_input(model, output, axis);
    if (other && static_dim(output, axis) != 1)
        job_fail(model->job, ONNXFUSE_INVALID_OPTION,
                 "tokens=last cannot tell from the input '%.200s' where each sequence ends; it "
                 "follows a [batch, length] mask. Leave tokens out",
                 value_label(other));
    return padding;
}

TokenReading read_tokens(Model *model, TokenChoice choice)
{
    const Node *exit = model->graph->exit;
    facts_rebuild(model);
    TokenReading reading = {choice, token_axes(model),
                            NEW_ARRAY(model->job, PaddingInput, exit->n_inputs)};
    bool has_tokens = false;
    for (int i = 0; i < exit->n_inputs; i++)
        has_tokens |= reading.axes[i] >= 0 || is_kept_whole(model, i) ||
                      (choice != TOKENS_UNPADDED && holds_one_token(input_of(exit, i)));
    if (!has_tokens)
        job_fail(model->job, ONNXFUSE_INVALID_OPTION,
                 "tokens needs a per-token output, and none of these is known to be one: %.600s",
                 output_names(model));
    if (choice == TOKENS_UNPADDED)
        find_paddings(model, &reading);
    for (int i = 0; choice == TOKENS_LAST && i < exit->n_inputs; i++) {
        if (reading.axes[i] >= 0)
            reading.paddings[i] = padding_of_last(model, input_of(exit, i), reading.axes[i]);
    }
    return reading;
}

typedef struct {
    const TokenReading *reading;
    Memo pending; /* the Cut for a use by a Return node */
} Cutter;

typedef struct {
    bool due;
    int axis;
    PaddingInput padding;
} Cut;

/* An If is cut inside its branches, where the work is. */
static void plan_cut(Cutter *cutter, Graph *graph, int output, Cut cut)
{
    const Use *use = &graph->exit->inputs[output];
    const Node *producer = use->value->producer;
    bool branches =
        producer && producer->op == OP_If && use->value->n_uses == 1 && producer->graph == graph;
    if (cutter->reading->choice != TOKENS_UNPADDED)
        facts_declare_unit_axis(graph, output, cut.axis);
    if (!branches)
        *MEMO(graph->model->job, &cutter->pending, Cut, use) = cut;
    for (int i = 0; branches && i < producer->n_outputs; i++) {
        for (int k = 0; producer->outputs[i] == use->value && k < producer->n_bodies; k++)
            plan_cut(cutter, producer->bodies[k], i, cut);
    }
}

static Value *emit_positions(Match *m, const Sym *start, const Sym *end)
{
    Value *first = emit_size(m, start);
    return emit_range(m, first, emit_size(m, end));
}

/* After a cache all the new tokens are real, and the mask may go on with the cache's free room. */
static Value *emit_counted_tokens(Match *m, Value *mask, const Sym *length)
{
    Value *counts = emit_on_axes(m, OP_ReduceSum, emit_cast(m, mask, DT_INT64), 1U << 1, (Attr){0});
    return emit_binary(m, OP_Less, emit_positions(m, size_of(m, 0), length), counts);
}

/* Which of the last `length` tokens are real: a decoder's mask begins with the cached ones. */
static Value *emit_real_tokens(Match *m, const PaddingInput *padding, const Sym *length)
{
    Value *mask = padding->input;
    const Sym *end = dim_of(mask, 1);
    offer_sizes(m, mask);
    if (padding->is_counted)
        return emit_counted_tokens(m, mask, length);
    if (!sym_equal(end, length))
        mask = emit(m, OP_Gather, IN(mask, emit_positions(m, sym_sub(end, length), end)),
                    ATTRS(INT_ATTR("axis", 1)));
    if (padding->negatives_pad)
        return emit_binary(m, OP_Greater, emit_cast(m, mask, DT_INT64),
                           constant_scalar(m, DT_INT64, 0));
    mask = padding->pad_id ? emit_binary(m, OP_Equal, emit_cast(m, mask, DT_INT64),
                                         constant_scalar(m, DT_INT64, padding->pad_id))
                           : emit_cast(m, mask, DT_BOOL);
    return padding->zero_keeps ? emit_unary(m, OP_Not, mask) : mask;
}

static Value *emit_unpadded(Match *m, Value *output, const PaddingInput *padding)
{
    Shape shape = shape_of(output);
    if (shape.rank < 2 || !dtype_is_numeric(output->type)) {
        spoil(m);
        return output;
    }
    if (shape.rank == 3)
        shape.dim[2] = size_of(m, 1);
    Value *kept = emit_reshape(m, emit_real_tokens(m, padding, shape.dim[1]), shape);
    return output->type == DT_BOOL
               ? emit(m, OP_And, IN(kept, output), NO_ATTRS)
               : emit(m, OP_Where, IN(kept, output, constant_scalar(m, output->type, 0)), NO_ATTRS);
}

/* For each sequence the position of its last real token, or of its last if none is real. */
static Value *emit_last_places(Match *m, const PaddingInput *padding, const Sym *batch,
                               const Sym *length)
{
    Value *real = emit_cast(m, emit_real_tokens(m, padding, length), DT_INT64);
    Value *ranks = emit_binary(m, OP_Add, emit_binary(m, OP_Mul, real, emit_size(m, length)),
                               emit_positions(m, size_of(m, 0), length));
    Value *places = emit(m, OP_ArgMax, IN(emit_cast(m, ranks, DT_FLOAT)),
                         ATTRS(INT_ATTR("axis", 1), INT_ATTR("keepdims", 0)));
    if (sym_equal(dim_of(places, 0), batch))
        return places;
    /* The mask's batch has a name of its own. This gives the places the output's. */
    return emit(m, OP_Gather,
                IN(emit_expand(m, places, SHAPE(batch)), emit_positions(m, size_of(m, 0), batch)),
                NO_ATTRS);
}

static Value *emit_cut(Match *m, const TokenReading *reading, Value *output, const Cut *cut)
{
    Demand picked = {READ_POSITION, cut->axis,
                     .position = reading->choice == TOKENS_FIRST ? 0 : -1};
    if (reading->choice == TOKENS_UNPADDED)
        return emit_unpadded(m, output, &cut->padding);
    if (cut->padding.input && rank_of(output) >= 2 && static_dim(output, cut->axis) != 1) {
        picked.batch_axis = !cut->axis;
        picked.places = emit_last_places(m, &cut->padding, dim_of(output, picked.batch_axis),
                                         dim_of(output, cut->axis));
    }
    return emit_pick(m, output, &picked);
}

static bool rewrite(Match *m)
{
    Cutter *cutter = m->context;
    for (int i = 0; i < m->root->n_inputs; i++) {
        const Use *use = &m->root->inputs[i];
        Cut *cut = MEMO_FIND(&cutter->pending, Cut, use);
        if (cut && cut->due)
            replace_input(m, m->root, i, emit_cut(m, cutter->reading, use->value, cut));
        if (cut)
            cut->due = false;
    }
    return true;
}

static const Rule rule_cut_tokens = {
    .name = "tokens",
    .starts = {OP_Return},
    .is_cleanup = true,
    .rewrite = rewrite,
};

static uint64_t count_graphs_due(const Cutter *cutter, const Graph *graph)
{
    uint64_t count = 0;
    for (int i = 0; i < graph->exit->n_inputs && !count; i++) {
        const Use *use = &graph->exit->inputs[i];
        count = MEMO_FIND(&cutter->pending, Cut, use) != NULL;
    }
    FOR_NODES (node, graph) {
        for (int i = 0; i < node->n_bodies; i++)
            count += count_graphs_due(cutter, node->bodies[i]);
    }
    return count;
}

void keep_tokens(Model *model, const Target *target, TokenChoice choice)
{
    static const Rule *const rules[] = {&rule_cut_tokens};
    TokenReading reading = read_tokens(model, choice);
    Cutter cutter = {.reading = &reading};
    for (int i = 0; i < model->graph->exit->n_inputs; i++) {
        if (reading.axes[i] >= 0)
            plan_cut(&cutter, model->graph, i, (Cut){true, reading.axes[i], reading.paddings[i]});
    }
    Outcome outcome = rewrite_model(
        model, &(RuleSet){.rules = rules, .n_rules = 1, .target = target, .context = &cutter});
    uint64_t done = outcome.tallies.count ? outcome.tallies.at[0].count : 0;
    if (done < count_graphs_due(&cutter, model->graph))
        job_fail(model->job, ONNXFUSE_INVALID_OPTION,
                 "tokens needs outputs of a known shape and type to follow the attention mask, and "
                 "opset 11 or later, which the option opset=11 gives");
}
