/* SequenceAt(SplitToSequence(x), i) for constant places i  =>  Split(x)
 * That is how PyTorch's dynamo exporter writes split, chunk and unbind. No fact follows a sequence.
 */
#include "base/text.h"
#include "rules/rules.h"

#define MAX_PARTS 31

static bool is_standard(const Node *node, const char *type)
{
    return node->op == OP_Unknown && domain_is_standard(node->proto->domain) &&
           text_equal(node->proto->op_type, type) && input_of(node, 0) && output_of(node, 0);
}

/* They are listed, or all have one length but the last. */
static bool read_lengths(const Node *node, int64_t axis, Ints *lengths)
{
    const Value *x = input_of(node, 0), *given = input_of(node, 1);
    *lengths = (Ints){1, {1}};
    if (given && (!ints_of(given, lengths) || rank_of(given) > 1))
        return false;
    if (given && rank_of(given) == 1)
        return lengths->count > 0 && lengths->count <= MAX_PARTS;
    int known_axis = normal_axis(axis, rank_of(x));
    int64_t each = lengths->at[0], left = known_axis < 0 ? 0 : static_dim(x, known_axis);
    for (lengths->count = 0; each > 0 && left > 0 && lengths->count < MAX_PARTS; left -= each)
        lengths->at[lengths->count++] = MIN(each, left);
    return lengths->count && left <= 0;
}

/* Which part the use takes out, or -1. */
static int place_of(const Use *use, int count)
{
    Ints place;
    if (!is_standard(use->user, "SequenceAt") || use != use->user->inputs ||
        use->user->graph != use->value->graph || !input_of(use->user, 1) ||
        !ints_of(input_of(use->user, 1), &place) || place.count != 1)
        return -1;
    return normal_axis(place.at[0], count);
}

static const Node *emit_split(Match *m, int64_t axis, const Ints *lengths)
{
    bool as_input = m->model->opset >= 13;
    return emit_fused(
        m, OP_Split,
        IN(input_of(m->root, 0), as_input ? constant_ints(m, lengths->count, lengths->at) : NULL),
        ATTRS(INT_ATTR("axis", axis),
              ATTR_IF(!as_input, INTS_ATTR("split", lengths->count, lengths->at))),
        (1U << lengths->count) - 1);
}

static bool rewrite(Match *m)
{
    const Node *node = m->root;
    int64_t axis = attr_int(node, "axis", 0);
    Ints lengths;
    if (!is_standard(node, "SplitToSequence") || !read_lengths(node, axis, &lengths))
        return false;
    FOR_USES (use, result_of(m)) {
        if (place_of(use, lengths.count) < 0)
            return false;
    }
    /* Runtimes differ on whether keepdims counts where a length is given. */
    bool drops_axis = !attr_int(node, "keepdims", 1);
    if (drops_axis && input_of(node, 1))
        return false;
    const Node *split = emit_split(m, axis, &lengths);
    FOR_USES (use, result_of(m)) {
        Value *part = split->outputs[place_of(use, lengths.count)];
        if (drops_axis)
            part = emit_on_axes(m, OP_Squeeze, part, 1U << normal_axis(axis, rank_of(part)),
                                (Attr){0});
        replace(m, use->user->outputs[0], part);
    }
    return true;
}

const Rule rule_split_sequence = {
    .name = "split-sequence",
    .summary = "Replaces SplitToSequence and SequenceAt by Split",
    .stage = STAGE_NORMALIZE,
    .starts = {OP_Unknown},
    .is_cleanup = true,
    .rewrite = rewrite,
};
