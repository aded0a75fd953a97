/* Attention(q, x Wk, y Wv)  =>  Attention(q Wk', x, y) Wv, where each text has one query.
 *
 * The projections then run on one row for each head, and not on one for each key. A head's row is
 * the query with the other heads' channels zeroed, so the weights stay whole matrices. */
#include "rewrite/forms.h"
#include "rules/bias.h"
#include "rules/rules.h"

#define MAX_HEADS 64

typedef struct {
    Value *x, *weights, *bias;
} Projection;

typedef struct {
    Projection keys, values;
} Projections;

static bool read_projection(Match *m, Value *value, bool takes_bias, Projection *projection)
{
    Biased sum = {.x = value};
    if (!value || rank_of(value) != 3 || value->n_uses > 1)
        return false;
    if (takes_bias && split_bias(m, value, &sum))
        claim(m, sum.add);
    Node *product = made_by(sum.x, OP_MatMul);
    if (!product || product->graph != m->root->graph || sum.x->n_uses > 1)
        return false;
    claim(m, product);
    *projection =
        (Projection){input_of(product, MATMUL_X), input_of(product, MATMUL_WEIGHTS), sum.bias};
    return projection->weights->tensor && tensor_can_derive(projection->weights->tensor) &&
           rank_of(projection->weights) == 2 && projection->x->type == value->type;
}

static Value *transposed(Match *m, Value *weights)
{
    /* The runtime transposes a shared one when it loads the model, so it is stored only once. */
    if (weights->n_uses > 1)
        return emit_transpose(m, weights, 2, (int[]){1, 0});
    Value *flipped = constant(m, tensor_swap_axes(weights->tensor, 0, 1, 2));
    flipped->name = flipped->name ? flipped->name : weights->name;
    return flipped;
}

/* [batch, rows, width] as [batch, heads, heads, size], with only each head's own part left. */
static Value *own_parts(Match *m, Value *x, int64_t heads)
{
    const int64_t dims[] = {heads, heads, 1};
    Number *identity = NEW_ARRAY(m->job, Number, heads * heads);
    for (int64_t head = 0; head < heads; head++)
        identity[head * heads + head] = 1;
    const Tensor *diagonal =
        tensor_from_numbers(&m->model->tensors, (TensorType){x->type, 3, dims}, identity);
    x = emit_reshape(
        m, x,
        SHAPE(dim_of(x, 0), dim_of(x, 1), size_of(m, heads), size_of(m, static_dim(x, 2) / heads)));
    return emit(m, OP_Mul, IN(x, constant(m, diagonal)), NO_ATTRS);
}

/* [batch, heads or 1, 1, keys] as [batch, 1, heads, keys]. */
static Value *bias_by_rows(Match *m, Value *bias, int64_t heads)
{
    if (!bias)
        return NULL;
    Shape shape = SHAPE(dim_of(bias, 0), size_of(m, 1), dim_of(bias, 1), dim_of(bias, 3));
    bias = emit_reshape(m, bias, shape);
    shape.dim[2] = size_of(m, heads);
    return emit_expand(m, bias, shape);
}

/* A row's weights sum to 1, but to 0 where there is no key. */
static Value *weighted_bias(Match *m, const Projection *values)
{
    const Sym *count = dim_of(values->x, 1);
    if (sym_at_least(count, 1))
        return values->bias;
    offer_sizes(m, values->x);
    Value *has_keys = emit_cast(m, emit_size(m, count), DT_BOOL);
    return emit_binary(m, OP_Mul, values->bias, emit_cast(m, has_keys, values->bias->type));
}

static bool is_lone_query(const Node *node, int64_t heads)
{
    const Value *query = input_of(node, MHA_QUERY), *padding = input_of(node, MHA_PADDING),
                *bias = input_of(node, MHA_SCORE_BIAS);
    return heads > 1 && heads <= MAX_HEADS && rank_of(query) == 3 && static_dim(query, 1) == 1 &&
           static_dim(query, 2) > 0 && static_dim(query, 2) % heads == 0 &&
           static_dim(node->outputs[0], 2) > 0 && static_dim(node->outputs[0], 2) % heads == 0 &&
           node->n_outputs == 1 && node->n_inputs <= MHA_PAST_KEY && !input_of(node, MHA_BIAS) &&
           !attr_int(node, "unidirectional", 0) && attr_float(node, "scale", 0) != 0 &&
           (!padding || rank_of(padding) == 2) && (!bias || rank_of(bias) == 4);
}

static bool move_projections(Match *m, const void *site)
{
    const Projections *projections = site;
    const Projection keys = projections->keys, values = projections->values;
    const Node *node = m->root;
    int64_t heads = attr_int(node, "num_heads", 0);
    claim(m, m->root);
    Value *query = input_of(node, MHA_QUERY);
    Value *rows = emit_reshape(m, own_parts(m, query, heads),
                               SHAPE(dim_of(query, 0), size_of(m, heads), dim_of(query, 2)));
    rows = emit(m, OP_MatMul, IN(rows, transposed(m, keys.weights)), NO_ATTRS);
    rows = fused_as(m, emit_like(m, OP_MultiHeadAttention, node,
                                 IN(rows, keys.x, values.x, NULL, input_of(node, MHA_PADDING),
                                    bias_by_rows(m, input_of(node, MHA_SCORE_BIAS), heads)),
                                 ATTRS(INT_ATTR("num_heads", 1))));
    rows = emit(m, OP_MatMul, IN(rows, values.weights), NO_ATTRS);
    Value *merged =
        emit_on_axes(m, OP_ReduceSum, own_parts(m, rows, heads), 1U << 1, INT_ATTR("keepdims", 1));
    merged = emit_reshape(m, merged, shape_of(result_of(m)));
    return replace(m, result_of(m),
                   values.bias ? emit_binary(m, OP_Add, merged, weighted_bias(m, &values))
                               : merged);
}

static const Form forms[] = {{"moved", .emit = move_projections}};

/* One head as wide as the model may be slow on hardware that has no rates. */
static bool rewrite(Match *m)
{
    const Node *node = m->root;
    int64_t heads = attr_int(node, "num_heads", 0);
    Projections site;
    if (!is_lone_query(node, heads) ||
        !read_projection(m, input_of(node, MHA_KEY), false, &site.keys) ||
        !read_projection(m, input_of(node, MHA_VALUE), true, &site.values) ||
        sym_at_most(dim_of(site.keys.x, 1), heads) || !target_has_rates(m->target))
        return false;
    return take_form(m,
                     (FormChoice){&site, .operands = IN(input_of(node, MHA_QUERY), site.keys.x)});
}

const Rule rule_lone_query = {
    .name = "lone-query",
    .summary = "Skips the key and value projections of attention with one query token",
    .stage = STAGE_LEFTOVER,
    .starts = {OP_MultiHeadAttention},
    .needs = OP_MultiHeadAttention,
    .rewrite = rewrite,
    FORMS(forms),
};
