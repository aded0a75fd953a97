/* Attention as demand sees it: each result token reads its own query, and the keys and values that
 * its mask leaves. */
#include "rules/rows/demand.h"

typedef const Attending *SiteOfNode;

const Attending *attending_at(const Demands *demands, const Node *node)
{
    const SiteOfNode *site = MEMO_FIND(&demands->notes, SiteOfNode, node);
    return site ? *site : NULL;
}

static void file_site(Demands *demands, const Node *node, const Attending *site)
{
    *MEMO(demands->m->job, &demands->notes, SiteOfNode, node) = site;
}

/* Fused operators take [batch, length, width] or [batch, heads, length, size]. */
static Tokens fused_tokens(Value *value)
{
    bool is_plain = value && (rank_of(value) == 3 || rank_of(value) == 4);
    return is_plain ? (Tokens){value, rank_of(value) - 2, 0} : (Tokens){value, NO_AXIS, NO_AXIS};
}

/* A query that the mask leaves no key sees them all. Which those are where positions matter, or
 * under two masks, depends on the kernel. */
static bool read_fused_mask(const Demands *demands, const Node *node, Attending *site)
{
    Value *padding = input_with(node, INPUT_MASK), *bias = input_with(node, INPUT_SCORE_BIAS);
    Value *mask = padding ? padding : bias;
    if (!padding == !bias || !follows_inputs(source_of(demands, mask)) || site->key.axis < 0 ||
        input_with(node, INPUT_CACHE) || attends_by_position(node) || attr_find(node, "softcap") ||
        !sym_equal(dim_of(mask, 0), site->batch) ||
        !sym_equal(dim_of(mask, -1), dim_of(site->key.value, site->key.axis)))
        return false;
    site->mask = (Reader){padding ? READER_PADDING : READER_BIAS, .mask = mask};
    if (padding)
        return rank_of(mask) == 2 && attr_float(node, "mask_filter_value", -1e4F) <= EXCLUDING_BIAS;
    return rank_of(mask) == 4 && (dtype_is_float(mask->type) || mask->type == DT_BOOL);
}

static void read_fused(Demands *demands, const Node *node)
{
    bool projects = node->op == OP_ContribAttention;
    if (node->n_outputs != 1 ||
        (!projects && node->op != OP_MultiHeadAttention && node->op != OP_Attention))
        return;
    Attending *site = NEW(demands->m->job, Attending);
    *site = (Attending){dim_of(input_of(node, 0), 0),
                        fused_tokens(node->outputs[0]),
                        fused_tokens(input_of(node, 0)),
                        fused_tokens(input_of(node, projects ? PACKED_X : MHA_KEY)),
                        fused_tokens(input_of(node, projects ? PACKED_X : MHA_VALUE)),
                        .is_fused = true};
    if (site->query.axis < 0 || site->key.axis < 0 || site->value.axis < 0)
        return;
    site->masks_keys = read_fused_mask(demands, node, site);
    file_site(demands, node, site);
}

static bool begins_with_batch(const Shape *lead, int n_lead, const Sym *batch)
{
    return n_lead == 1 || (n_lead > 1 && sym_equal(lead->dim[0], batch));
}

static Tokens operand_tokens(const Attention *attention, int which)
{
    const Operand *operand = &attention->operand[which];
    int rank = rank_of(operand->value), n_lead = operand->lead.rank;
    bool has_batch = rank == n_lead + 2 &&
                     begins_with_batch(&operand->lead, n_lead, attention->batch) &&
                     sym_equal(dim_of(operand->value, operand->perm[0]), operand->lead.dim[0]);
    return (Tokens){operand->value, operand->perm[rank - 2],
                    has_batch ? operand->perm[0] : NO_AXIS};
}

static Tokens result_tokens(const Attention *attention)
{
    const Shape *frame = &attention->result_frame;
    Tokens tokens = {attention->result, NO_AXIS, NO_AXIS};
    for (int axis = 0; axis < frame->rank; axis++) {
        if (attention->result_perm[axis] == frame->rank - 2)
            tokens.axis = axis;
        else if (attention->result_perm[axis] == 0 &&
                 begins_with_batch(frame, frame->rank - 2, attention->batch))
            tokens.batch_axis = axis;
    }
    return tokens;
}

static bool reads_mask(const Step *step)
{
    return step->kind == STEP_ADD || step->kind == STEP_SUBTRACT || step->kind == STEP_FILL;
}

/* Whether the steps tell, without the scores, which keys get no weight. A shift by the row's
 * maximum makes a later fill depend on them. */
static bool masks_by_inputs(const Demands *demands, const Attention *attention)
{
    SourceKind kind = SOURCE_SIZES;
    bool shifted = false;
    for (int i = 0; i < attention->n_steps; i++) {
        const Step *step = &attention->steps[i];
        if (shifted && (reads_mask(step) || step->kind == STEP_CLAMP))
            return false;
        shifted |= step->kind == STEP_SHIFT;
        if (reads_mask(step))
            kind = rank_of(step->operand) < 0 ? SOURCE_PRODUCT
                                              : MIN(kind, source_of(demands, step->operand));
    }
    return follows_inputs(kind) && !attention->masks_after_softmax;
}

bool same_masks(const Attention *a, const Attention *b)
{
    bool same = a->n_steps == b->n_steps && a->heads == b->heads;
    for (int i = 0; same && i < a->n_steps; i++) {
        const Step *one = &a->steps[i], *other = &b->steps[i];
        same = one->kind == other->kind && one->number == other->number &&
               one->keeps_if == other->keeps_if && shape_equal(&one->frame, &other->frame) &&
               memcmp(one->axes, other->axes, sizeof one->axes) == 0 &&
               (!reads_mask(one) || one->operand == other->operand);
    }
    return same;
}

static NodeList nodes_inside(Job *job, const Attention *attention)
{
    NodeList nodes = {0};
    for (int i = 0; i < attention->n_interior; i++)
        PUSH(job, &nodes, attention->interior[i]);
    for (int i = 0; i < attention->n_steps; i++) {
        PUSH(job, &nodes, attention->steps[i].node);
        if (attention->steps[i].kind == STEP_SHIFT)
            PUSH(job, &nodes, attention->steps[i].operand->producer);
    }
    return nodes;
}

static bool is_private(Model *model, const NodeList *nodes, const Value *result)
{
    uint64_t visit = model_new_visit(model);
    for (size_t i = 0; i < nodes->count; i++)
        nodes->at[i]->visit = visit;
    for (size_t i = 0; i < nodes->count; i++) {
        const Value *value = nodes->at[i]->outputs[0];
        FOR_USES (use, value) {
            if (value != result && use->user->visit != visit)
                return false;
        }
    }
    return true;
}

static void read_unfused(Demands *demands, Node *softmax)
{
    Match silent = *demands->m;
    silent.site = NULL;
    Attention attention;
    if (!attention_recognize(&silent, softmax, &attention))
        return;
    NodeList nodes = nodes_inside(silent.job, &attention);
    if (!is_private(silent.model, &nodes, attention.result))
        return;
    Attending *site = NEW(silent.job, Attending);
    *site = (Attending){attention.batch,
                        result_tokens(&attention),
                        operand_tokens(&attention, QUERY),
                        operand_tokens(&attention, KEY),
                        operand_tokens(&attention, VALUE),
                        .masks_keys = masks_by_inputs(demands, &attention),
                        .mask = {READER_STEPS, .attention = CLONE(silent.job, &attention)}};
    for (size_t i = 0; i < nodes.count; i++)
        file_site(demands, nodes.at[i], site);
}

void attending_find(Demands *demands)
{
    FOR_NODES (node, demands->graph) {
        job_tick(demands->m->job);
        if (op_has(node->op, ATTENDS))
            read_fused(demands, node);
        else if (node->op == OP_Softmax)
            read_unfused(demands, node);
    }
}
