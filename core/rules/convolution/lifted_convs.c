/* Narrow 1-D Convs, and the elementwise nodes between them  =>  the same in 2-D, on a few rows
 *
 * ONNX Runtime unfolds the input of a 1-D Conv, which takes long beside a narrow product. Its 2-D
 * kernels do not, but they share out whole rows among threads. So the signal is cut into rows that
 * overlap by the reach of all the Convs. The first row starts where the signal does and the last
 * ends with it, so the padding is right at both ends, and what is wrong in between is dropped. */
#include "rules/convolution/convolution.h"
#include "rules/rules.h"

enum { N_ROWS = 8, CUTTING_NODES = 4 * N_ROWS, CHANNEL_BLOCK = 16, MAX_MEMBERS = 256 };

typedef struct {
    const Target *target;
    Value *entry;
    NodeList members; /* in the graph's order */
    Map reaches;      /* the entry and each member's result, to its Overlap */
    int64_t margin;   /* the largest of them */
    int n_convs;
} Region;

typedef struct {
    int64_t positions; /* that are wrong at each inner end of a row */
} Overlap;

/* Each list has an entry for each row. */
typedef struct {
    Value *width, *starts;
    Value *kept_from, *kept_to; /* in the rows, laid end to end */
} Rows;

static bool is_narrow_conv(const Target *target, const Node *node)
{
    Convolution conv = convolution_of(node);
    return conv.kind == KIND_LINE && is_stored_for(target, &conv) && rank_of(conv.x) == 3 &&
           conv.n_channels == conv.n_filters && conv.n_channels % CHANNEL_BLOCK == 0 &&
           conv.n_channels < BREAK_EVEN_UNFOLDED_CHANNELS &&
           conv.along[0].before + conv.along[0].after == conv.along[0].reach - 1;
}

static bool is_scalar_constant(const Value *value)
{
    return !value || (value->tensor && value->tensor->count == 1 && rank_of(value) <= 3);
}

static bool is_float_arithmetic(const Node *node)
{
    return op_has(node->op, ELEMENTWISE) && node->n_outputs == 1 &&
           node->outputs[0]->type == DT_FLOAT && input_of(node, 0)->type == DT_FLOAT;
}

/* A residual block starts before the activation in front of its first Conv. */
static Value *entry_before(const Node *conv)
{
    Value *x = input_of(conv, CONV_X);
    const Node *activation = x->producer;
    bool is_unary = activation && activation->graph == conv->graph && activation->n_inputs == 1 &&
                    is_float_arithmetic(activation);
    return is_unary ? input_of(activation, 0) : x;
}

/* Of the node's result; false if it does not belong to the region. */
static bool overlap_after(const Region *region, const Node *node, Overlap *overlap)
{
    bool is_conv = is_narrow_conv(region->target, node),
         belongs = is_conv || is_float_arithmetic(node);
    for (int i = 0; belongs && i < (is_conv ? 1 : node->n_inputs); i++) {
        const Overlap *given = map_pointer_get(&region->reaches, input_of(node, i));
        belongs = given || is_scalar_constant(input_of(node, i));
        overlap->positions = MAX(overlap->positions, given ? given->positions : 0);
    }
    FixedWindow window;
    if (belongs && is_conv && fixed_window(node, 0, &window))
        overlap->positions += MAX(window.before, window.after);
    return belongs;
}

static void admit_users(Match *m, Region *region, const Value *value)
{
    FOR_USES (use, value) {
        Node *node = use->user;
        Overlap overlap = {0};
        job_tick(m->job);
        if (region->members.count == MAX_MEMBERS || node->graph != m->root->graph ||
            !overlap_after(region, node, &overlap) ||
            map_pointer_get(&region->reaches, node->outputs[0]))
            continue;
        *map_pointer_slot(m->job, &region->reaches, node->outputs[0]) = CLONE(m->job, &overlap);
        PUSH(m->job, &region->members, node);
        region->margin = MAX(region->margin, overlap.positions);
        region->n_convs += node->op == OP_Conv;
    }
}

static Region region_from(Match *m, Value *entry)
{
    Region region = {.target = m->target, .entry = entry};
    *map_pointer_slot(m->job, &region.reaches, entry) = NEW(m->job, Overlap);
    admit_users(m, &region, entry);
    for (size_t i = 0; i < region.members.count; i++)
        admit_users(m, &region, region.members.at[i]->outputs[0]);
    nodes_sort(&region.members);
    return region;
}

/* first, first + step, ... for each row */
static Value *emit_steps(Match *m, int64_t first, Value *step)
{
    int64_t numbers[N_ROWS];
    for (int i = 0; i < N_ROWS; i++)
        numbers[i] = first + i;
    return emit_binary(m, OP_Mul, constant_ints(m, N_ROWS, numbers), step);
}

/* Row i gives the positions from i * step + margin on, but the first gives those before too. */
static Rows emit_rows(Match *m, const Region *region)
{
    int64_t margins[N_ROWS] = {0};
    for (int i = 1; i < N_ROWS; i++)
        margins[i] = region->margin;
    Value *length = size_along(m, region->entry, 2), *step = size_shared(m, length, N_ROWS);
    Rows rows = {.width = emit_binary(m, OP_Min, length, size_plus(m, step, 2 * region->margin))};
    Value *even_starts = emit_steps(m, 0, step);
    rows.starts = emit_binary(m, OP_Min, even_starts, emit_binary(m, OP_Sub, length, rows.width));
    Value *shifts = emit_binary(m, OP_Sub, emit_steps(m, 0, rows.width), rows.starts);
    Value *from = emit_binary(m, OP_Add, even_starts, constant_ints(m, N_ROWS, margins));
    Value *to = size_plus(m, emit_steps(m, 1, step), region->margin);
    rows.kept_from = emit_binary(m, OP_Add, emit_binary(m, OP_Min, from, length), shifts);
    rows.kept_to = emit_binary(m, OP_Add, emit_binary(m, OP_Min, to, length), shifts);
    return rows;
}

/* Not Gathers, of which ONNX Runtime 1.21.0 makes Splits that all have one name. */
static const Node *emit_entries(Match *m, Value *list)
{
    Attr count = ATTR_IF(m->model->opset >= 18, INT_ATTR("num_outputs", N_ROWS));
    return emit_fused(m, OP_Split, IN(list), ATTRS(count), (1U << N_ROWS) - 1);
}

/* A piece of the signal for each row, laid end to end. */
static Value *emit_pieces(Match *m, Value *signal, Value *starts, Value *ends)
{
    const Node *start = emit_entries(m, starts), *end = emit_entries(m, ends);
    Value *pieces[N_ROWS];
    for (int i = 0; i < N_ROWS; i++)
        pieces[i] =
            emit(m, OP_Slice, IN(signal, start->outputs[i], end->outputs[i], size_constant(m, 2)),
                 NO_ATTRS);
    return emit(m, OP_Concat, (Inputs){N_ROWS, pieces}, ATTRS(INT_ATTR("axis", 2)));
}

/* The facts do not know how long the pieces are, so their copying is priced here. */
static Value *emit_cut(Match *m, const Region *region, Value *signal, Value *starts, Value *ends)
{
    const Work copying = {.of[UNIT_MOVED_BYTE] = 4 * sizeof(float)};
    size_t begun = shared_work_begin(m);
    Value *pieces = emit_pieces(m, signal, starts, ends);
    shared_work_end(m, begun);
    add_hidden_cost(m, repeated_cost(region->entry->shape, copying));
    add_hidden_cost(m, work_cost((Work){.of[UNIT_BRANCH] = CUTTING_NODES}));
    return pieces;
}

static Value *emit_lifted_conv(Match *m, const Node *node, Value *x)
{
    Convolution conv = convolution_of(node);
    const int64_t dims[] = {conv.n_filters, conv.n_channels, 1, conv.n_taps};
    const int64_t pads[] = {0, conv.along[0].before, 0, conv.along[0].after};
    const int64_t dilations[] = {1, conv.along[0].dilation};
    Value *weights = emit_filters_as(m, &conv, COUNT_OF(dims), dims);
    return emit(m, OP_Conv, IN(x, weights, conv.bias),
                ATTRS(INTS_ATTR("dilations", 2, dilations), INTS_ATTR("pads", 4, pads)));
}

static Value *emit_member(Match *m, const Map *lifted, const Node *node)
{
    Value **inputs = NEW_ARRAY(m->job, Value *, node->n_inputs);
    for (int i = 0; i < node->n_inputs; i++) {
        Value *in_rows = map_pointer_get(lifted, input_of(node, i));
        inputs[i] = in_rows ? in_rows : input_of(node, i);
    }
    if (node->op == OP_Conv)
        return emit_lifted_conv(m, node, inputs[0]);
    return emit_copy(m, node, (Inputs){node->n_inputs, inputs}, NO_ATTRS)->outputs[0];
}

static bool leaves(const Region *region, const Value *value)
{
    FOR_USES (use, value) {
        if (!map_pointer_get(&region->reaches, output_of(use->user, 0)))
            return true;
    }
    return false;
}

static bool emit_region(Match *m, const void *site)
{
    const Region *region = site;
    Value *x = region->entry, *batch = size_along(m, x, 0);
    Value *channels = size_constant(m, static_dim(input_of(m->root, CONV_WEIGHTS), 1));
    Rows rows = emit_rows(m, region);
    Value *cut =
        emit_cut(m, region, x, rows.starts, emit_binary(m, OP_Add, rows.starts, rows.width));
    Map lifted = {0};
    *map_pointer_slot(m->job, &lifted, x) =
        reshape_to(m, cut, IN(batch, channels, size_constant(m, N_ROWS), rows.width));
    for (size_t i = 0; i < region->members.count; i++) {
        Node *node = region->members.at[i];
        Value *y = emit_member(m, &lifted, node);
        *map_pointer_slot(m->job, &lifted, node->outputs[0]) = y;
        claim(m, node);
        if (!leaves(region, node->outputs[0]))
            continue;
        y = reshape_to(m, y, IN(batch, channels, size_times(m, rows.width, N_ROWS)));
        y = emit_cut(m, region, y, rows.kept_from, rows.kept_to);
        replace(m, node->outputs[0], reshape_to(m, y, IN(batch, channels, size_along(m, x, 2))));
    }
    fused_as(m, map_pointer_get(&lifted, result_of(m)));
    return true;
}

static const Form forms[] = {{"rows", .emit = emit_region}};

static bool rewrite(Match *m)
{
    /* Min takes integers from opset 12 on. */
    if (!is_narrow_conv(m->target, m->root) || !can_reshape_convolution(m, 12))
        return false;
    Region region = region_from(m, entry_before(m->root));
    if (!map_pointer_get(&region.reaches, result_of(m)))
        return false;
    note(m, (Note){"convs", NULL, region.n_convs});
    note(m, (Note){"overlap", NULL, region.margin});
    return take_form_quietly(m, &region, "");
}

static bool suits(const Target *target)
{
    return transforms_expanded_filters(target) && !target->provider->is_standard;
}

const Rule rule_lifted_convs = {
    .name = "lifted-convs",
    .summary = "Runs a vocoder's narrow 1-D Convs as faster 2-D Convs",
    .stage = STAGE_CONVOLUTION,
    .starts = {OP_Conv},
    .suits = suits,
    .rewrite = rewrite,
    FORMS(forms),
};
