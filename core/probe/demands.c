/* What the operators need of the sizes, beyond what the facts have solved. */
#include "probe/feeds.h"

typedef struct {
    Model *model;
    Demands list;
    Map listed;
} Gatherer;

static void add(Gatherer *gatherer, Demand demand)
{
    const uintptr_t key[] = {(uintptr_t)demand.a, (uintptr_t)demand.b, demand.or_more};
    int64_t fixed;
    if (!demand.a || !demand.b || demand.a == demand.b ||
        (sym_to_int(demand.a, &fixed) && sym_to_int(demand.b, &fixed)))
        return;
    void **known = map_slot(gatherer->model->job, &gatherer->listed, key, sizeof key);
    if (!*known)
        PUSH(gatherer->model->job, &gatherer->list, demand);
    *known = gatherer;
}

static void need_equal(Gatherer *gatherer, const Sym *a, const Sym *b)
{
    add(gatherer, (Demand){.a = a, .b = b});
}

static void need_at_least(Gatherer *gatherer, const Sym *a, const Sym *b)
{
    add(gatherer, (Demand){a, b, .or_more = true});
}

static const Sym *number(const Gatherer *gatherer, int64_t value)
{
    return sym_int(gatherer->model->symbols, value);
}

static const Sym *count_of(const Gatherer *gatherer, const Value *value)
{
    return shape_span(gatherer->model->symbols, &value->shape, 0, rank_of(value));
}

static void need_no_broadcast(Gatherer *gatherer, const Value *input, const Value *output)
{
    for (int back = 1; input && back <= rank_of(input); back++) {
        if (!sym_is(dim_of(input, -back), 1))
            need_equal(gatherer, dim_of(input, -back), dim_of(output, -back));
    }
}

/* A window must fit, and one position alone would leave a norm nothing to do. */
static void need_windows(Gatherer *gatherer, const Node *node)
{
    const Value *input = input_of(node, 0), *output = node->outputs[0];
    Ints kernel, pads;
    bool pools =
        node->op != OP_Conv && list_operand(node, "kernel_shape", -1, &kernel) == LIST_KNOWN;
    bool padded = list_operand(node, "pads", -1, &pads) == LIST_KNOWN;
    for (int axis = 2; axis < rank_of(output); axis++) {
        need_at_least(gatherer, dim_of(output, axis), number(gatherer, 1));
        add(gatherer, (Demand){dim_of(output, axis), number(gatherer, 2), true, .is_luxury = true});
        if (pools && axis - 2 < kernel.count)
            need_at_least(gatherer,
                          sym_plus(dim_of(input, axis),
                                   padded && axis - 2 < pads.count ? pads.at[axis - 2] : 0),
                          number(gatherer, kernel.at[axis - 2]));
    }
}

static void need_frames(Gatherer *gatherer, const Node *stft)
{
    const Value *window = input_of(stft, STFT_WINDOW), *length = input_of(stft, STFT_FRAME_LENGTH);
    const Sym *frame = window ? dim_of(window, 0) : length ? content_of(length, 0) : NULL;
    need_at_least(gatherer, dim_of(input_of(stft, STFT_SIGNAL), 1),
                  sym_add(frame, content_of(input_of(stft, STFT_FRAME_STEP), 0)));
}

/* A reflection is shorter than what it mirrors. */
static void need_mirror(Gatherer *gatherer, const Node *pad)
{
    const Value *input = input_of(pad, PAD_X);
    Ints pads;
    if (!attr_is(pad, "mode", "constant", "reflect") || input_of(pad, PAD_AXES) ||
        list_operand(pad, "pads", PAD_PADS, &pads) != LIST_KNOWN ||
        pads.count != 2 * rank_of(input))
        return;
    for (int i = 0; i < pads.count; i++) {
        if (pads.at[i] > 0)
            need_at_least(gatherer, dim_of(input, i % rank_of(input)),
                          sym_plus(number(gatherer, pads.at[i]), 1));
    }
}

static const Sym *picked_dim(const Node *node, int64_t usual_axis)
{
    int axis = normal_axis(attr_int(node, "axis", usual_axis), rank_of(input_of(node, 0)));
    return axis < 0 ? NULL : dim_of(input_of(node, 0), axis);
}

static void need_rows(Gatherer *gatherer, const Node *gather)
{
    Ints indices;
    int64_t rows = 0;
    if (!ints_of(input_of(gather, GATHER_INDICES), &indices))
        return;
    for (int i = 0; i < indices.count; i++) {
        int64_t index = MIN(MAX(indices.at[i], -INT32_MAX), INT32_MAX);
        rows = MAX(rows, index < 0 ? -index : index + 1);
    }
    need_at_least(gatherer, picked_dim(gather, 0), number(gatherer, rows));
}

/* A part that is what the others leave must be left something. */
static void need_parts(Gatherer *gatherer, const Node *split)
{
    const Value *sizes = input_of(split, COUNTED_COUNTS);
    for (int i = 0; sizes && i < sizes->n_contents; i++) {
        if (content_of(sizes, i) && !sym_at_least(content_of(sizes, i), 0))
            need_at_least(gatherer, content_of(sizes, i), number(gatherer, 1));
    }
}

static void gather_node(Gatherer *gatherer, const Node *node)
{
    const Value *output = output_of(node, 0);
    for (int i = 0; op_has(node->op, ELEMENTWISE) && i < node->n_inputs; i++)
        need_no_broadcast(gatherer, input_of(node, i), output);
    switch (node->op) {
    case OP_Reshape:
        need_equal(gatherer, count_of(gatherer, input_of(node, 0)), count_of(gatherer, output));
        break;
    case OP_Split: need_parts(gatherer, node); break;
    case OP_Conv:
    case OP_MaxPool:
    case OP_LpPool:
    case OP_AveragePool: need_windows(gatherer, node); break;
    case OP_STFT: need_frames(gatherer, node); break;
    case OP_Pad: need_mirror(gatherer, node); break;
    case OP_Gather: need_rows(gatherer, node); break;
    case OP_TopK:
        if (input_of(node, COUNTED_COUNTS))
            need_at_least(gatherer, picked_dim(node, -1),
                          content_of(input_of(node, COUNTED_COUNTS), 0));
        break;
    default: break;
    }
}

Demands demands_of(Model *model)
{
    Gatherer gatherer = {.model = model};
    FOR_NODES (node, model->graph) {
        job_tick(model->job);
        gather_node(&gatherer, node);
    }
    return gatherer.list;
}
