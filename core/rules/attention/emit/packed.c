/* The forms that take in the projections: Attention on [Wq Wk Wv], and for float16 on CUDA,
 * MultiHeadAttention on one product whose columns interleave Q, K and V, or K and V, head by head.
 */
#include "rules/attention/emit/forms.h"
#include "rules/attention/emit/kernels.h"
#include "rules/attention/emit/projection.h"

typedef struct {
    Projection of[N_OPERANDS]; /* only the first, if `joint` */
    int first;                 /* KEY where the query has another source and stays apart */
    bool joint, interleaved;
    Number scale;
} Packing;

static bool find_packing(const Match *m, const Attention *attention, Packing *packing)
{
    Projection *of = packing->of;
    bool same_length = sym_equal(attention->operand[QUERY].length, attention->operand[KEY].length);
    *packing = (Packing){.first = QUERY};
    if (row_scale_of(attention))
        return false;
    packing->joint =
        same_length && find_joint_projection(m, attention, &of[QUERY], &packing->interleaved);
    if (packing->joint) {
        packing->scale = of[QUERY].scale;
        return true;
    }
    if (!find_projection(m, attention, KEY, &of[KEY]) ||
        !find_projection(m, attention, VALUE, &of[VALUE]) || of[KEY].x != of[VALUE].x)
        return false;
    if (!same_length || !find_projection(m, attention, QUERY, &of[QUERY]) ||
        of[QUERY].x != of[KEY].x)
        packing->first = KEY;
    packing->scale = of[KEY].scale * (packing->first == QUERY ? of[QUERY].scale : 1);
    return true;
}

static int end_of(const Packing *packing)
{
    return packing->joint ? QUERY + 1 : N_OPERANDS;
}

typedef struct {
    Value *weights[N_OPERANDS];
} WeightSet;

typedef struct {
    size_t sites;
    bool has_other_users;
} Sharing;

static Sharing *sharing_of(Match *m, const Packing *packing)
{
    WeightSet set = {0};
    for (int i = packing->first; i < end_of(packing); i++)
        set.weights[i] = packing->of[i].weights;
    return MEMO(m->job, m->memo, Sharing, set);
}

static bool has_more_users_than(const Packing *packing, size_t sites)
{
    for (int i = packing->first; i < end_of(packing); i++) {
        if (packing->of[i].weights->n_uses > sites)
            return true;
    }
    return false;
}

/* Counts the sites of this graph that would pack each set of weights, before any of them has. */
static void survey(Match *m)
{
    typedef bool Surveyed;
    Surveyed *done = MEMO(m->job, m->memo, Surveyed, m->root->graph);
    Match silent = *m;
    silent.site = NULL;
    if (*done)
        return;
    *done = true;
    FOR_NODES (node, m->root->graph) {
        Attention attention;
        Packing packing;
        job_tick(m->job);
        if (node->op != OP_Softmax || !attention_recognize(&silent, node, &attention) ||
            !find_packing(m, &attention, &packing))
            continue;
        Sharing *sharing = sharing_of(m, &packing);
        sharing->has_other_users = has_more_users_than(&packing, ++sharing->sites);
    }
}

/* Layers that share weights share the packed ones too; any other user would keep a second copy. */
static bool stores_weights_once(Match *m, const Packing *packing)
{
    bool unchanged = packing->joint && !packing->interleaved && !packing->of[QUERY].transposed;
    if (unchanged || !has_more_users_than(packing, 1))
        return true;
    survey(m);
    const Sharing *sharing = sharing_of(m, packing);
    return sharing->sites && !sharing->has_other_users;
}

static Value *emit_source(Match *m, const Attention *attention, const Packing *packing)
{
    const Projection *projection = &packing->of[packing->first];
    Value *x = projection->x;
    return emit_reshape(m, x,
                        SHAPE(attention->batch, attention->operand[KEY].length, dim_of(x, -1)));
}

/* From columns in the order [heads, 3, size] to [3, heads, size]. */
static const Tensor *separated(const Attention *attention, const Tensor *tensor)
{
    const int64_t size = attention->operand[QUERY].size;
    const int64_t dims[] = {tensor->rank == 2 ? tensor->dims[0] : 1, attention->heads, N_OPERANDS,
                            size};
    return tensor_reshape(tensor_swap_axes(tensor_reshape(tensor, 4, dims), 1, 2, 3), tensor->rank,
                          tensor->dims);
}

static void pack_weights(Match *m, const Attention *attention, const Packing *packing,
                         Value **weights, Value **bias)
{
    const Tensor *matrices[N_OPERANDS] = {0}, *biases[N_OPERANDS] = {0};
    for (int i = 0; i < end_of(packing); i++) {
        matrices[i] = projection_matrix(&packing->of[i]);
        biases[i] = packing->of[i].bias;
    }
    if (packing->interleaved) {
        matrices[0] = separated(attention, matrices[0]);
        biases[0] = biases[0] ? separated(attention, biases[0]) : NULL;
    }
    *weights = constant(m, packing->joint ? matrices[0] : tensor_concat(N_OPERANDS, matrices, 1));
    /* Always one, if only of zeros: the CPU kernel crashes without. */
    *bias =
        packing->joint && biases[0] ? constant(m, biases[0]) : join_biases(m, attention, biases);
}

static Value *emit_attention(Match *m, const Attention *attention, const Packing *packing,
                             const Mask *mask)
{
    int64_t widths[N_OPERANDS];
    Value *weights, *bias;
    for (int i = 0; i < N_OPERANDS; i++)
        widths[i] = attention->heads * attention->operand[i].size;
    pack_weights(m, attention, packing, &weights, &bias);
    Attr uneven =
        ATTR_IF(widths[VALUE] != widths[QUERY], INTS_ATTR("qkv_hidden_sizes", N_OPERANDS, widths));
    Node *fused = emit_fused(
        m, OP_ContribAttention,
        IN(emit_source(m, attention, packing), weights, bias, mask->padding, NULL, mask->bias),
        attention_attrs(m, attention, mask, packing->scale, uneven), 1);
    return emit_row_factors(m, attention, fused->outputs[0], mask->live_result);
}

bool can_interleave(const Match *m, const void *site)
{
    const ProvedAttention *proved = site;
    const Attention *attention = proved->attention;
    int64_t size = attention->operand[QUERY].size;
    return attention->type == DT_FLOAT16 && proved->proof.kind == MASK_NONE && size % 8 == 0 &&
           attention->operand[VALUE].size == size &&
           attention->heads * size <= m->target->provider->max_interleaved_width;
}

static bool has_biases(const Packing *packing)
{
    for (int i = packing->first; i < end_of(packing); i++) {
        if (packing->of[i].bias)
            return true;
    }
    return false;
}

static Value *emit_interleaved_product(Match *m, const Attention *attention, const Packing *packing)
{
    const Tensor *parts[N_OPERANDS];
    int count = N_OPERANDS - packing->first;
    int64_t size = attention->operand[KEY].size, rows = 0;
    for (int i = 0; i < count; i++) {
        const Tensor *matrix = projection_matrix(&packing->of[packing->first + i]);
        rows = matrix->dims[0];
        parts[i] = tensor_reshape(matrix, 3, (int64_t[]){rows, attention->heads, size});
    }
    const Tensor *weights = tensor_reshape(tensor_concat(count, parts, 2), 2,
                                           (int64_t[]){rows, attention->heads * count * size});
    Value *product =
        emit(m, OP_MatMul, IN(emit_source(m, attention, packing), constant(m, weights)), NO_ATTRS);
    return emit_reshape(m, product,
                        SHAPE(attention->batch, attention->operand[KEY].length,
                              size_of(m, attention->heads), size_of(m, count), size_of(m, size)));
}

Value *emit_interleaved(Match *m, const Attention *attention, const MaskProof *proof)
{
    Packing packing;
    Mask mask;
    if (!find_packing(m, attention, &packing) || packing.joint || has_biases(&packing) ||
        !stores_weights_once(m, &packing) || !mask_emit(m, attention, proof, &mask))
        return NULL;
    Trail trail = trail_of(attention, &attention->operand[QUERY], true);
    Provenance query = {.scale = 1};
    if (packing.first == KEY &&
        (operand_is_broadcast(&trail.operand) || trail.operand.value->type != attention->type ||
         !trail_origin(m, &trail, LAYOUT_MERGED, &query)))
        return NULL;
    Number scale = attention_scale(m, attention, packing.scale * query.scale);
    if (packing.first == KEY && scale_for_queries(m, attention, &mask, scale) != 1)
        return NULL;
    Value *product = emit_interleaved_product(m, attention, &packing);
    return emit_fused(m, OP_MultiHeadAttention,
                      packing.first == KEY ? IN(emit_view(m, &query.view), product) : IN(product),
                      attention_attrs(m, attention, &mask, packing.scale * query.scale, (Attr){0}),
                      1)
        ->outputs[0];
}

Value *emit_packed(Match *m, const Attention *attention, const MaskProof *proof)
{
    Packing packing;
    Mask mask;
    if (!find_packing(m, attention, &packing) || packing.first == KEY ||
        !stores_weights_once(m, &packing) || !mask_emit(m, attention, proof, &mask) ||
        mask.live_query)
        return NULL;
    return emit_attention(m, attention, &packing, &mask);
}
