#include "rules/attention/emit/projection.h"

#include "rules/bias.h"

static bool read_gemm(const Node *gemm, Projection *projection)
{
    const Value *bias = input_of(gemm, GEMM_BIAS);
    if (attr_int(gemm, "transA", 0) || attr_float(gemm, "alpha", 1) != 1 ||
        attr_float(gemm, "beta", 1) != 1)
        return false;
    projection->transposed = attr_int(gemm, "transB", 0);
    if (!bias)
        return true;
    if (projection->bias || !bias->tensor || rank_of(bias) != 1 ||
        !sym_equal(dim_of(bias, 0), dim_of(gemm->outputs[0], 1)))
        return false;
    projection->bias = bias->tensor;
    return true;
}

static bool read_projection(const Match *m, const Attention *attention, const Value *result,
                            Projection *projection)
{
    Biased sum;
    *projection = (Projection){0};
    if (split_bias(m, result, &sum)) {
        projection->bias = sum.bias->tensor;
        result = sum.x;
        if (!projection->bias || result->n_uses != 1)
            return false;
    }
    const Node *node = result->producer;
    if (!node || node->graph != m->root->graph || result->type != attention->type ||
        !(node->op == OP_MatMul || (node->op == OP_Gemm && read_gemm(node, projection))))
        return false;
    projection->x = input_of(node, 0);
    projection->weights = input_of(node, 1);
    const Tensor *weights = projection->weights->tensor;
    return weights && weights->rank == 2 && weights->type == attention->type &&
           tensor_can_derive(weights) && rank_of(projection->x) >= 2 &&
           (!projection->bias ||
            (projection->bias->type == attention->type && tensor_can_derive(projection->bias)));
}

const Tensor *projection_matrix(const Projection *projection)
{
    const Tensor *weights = projection->weights->tensor;
    return projection->transposed ? tensor_swap_axes(weights, 0, 1, 2) : weights;
}

bool find_projection(const Match *m, const Attention *attention, int operand,
                     Projection *projection)
{
    Trail trail = trail_of(attention, &attention->operand[operand], operand != VALUE);
    Provenance origin;
    if (operand_is_broadcast(&trail.operand) || !trail_origin(m, &trail, LAYOUT_MERGED, &origin) ||
        !view_in_order(&origin.view) || !trail_is_private(&trail, 0, origin.depth) ||
        static_dim(origin.view.source, -1) != attention->heads * trail.operand.size ||
        !read_projection(m, attention, origin.view.source, projection))
        return false;
    projection->scale = origin.scale;
    return true;
}

typedef struct {
    Value *whole;
    int axis;
    int64_t index;
} Third;

static bool slice_third(const Node *node, Third *third)
{
    SliceAxis axes[MAX_RANK];
    int64_t start, length;
    if (!slice_axes(node, axes))
        return false;
    for (int i = 0; i < rank_of(third->whole); i++) {
        if (axes[i].step == 1 && sym_equal(axes[i].length, dim_of(third->whole, i)))
            continue;
        if (third->axis >= 0 || axes[i].step != 1 || !sym_to_int(axes[i].start, &start) ||
            !sym_to_int(axes[i].length, &length) || length <= 0 || start % length)
            return false;
        third->axis = i;
        third->index = start / length;
    }
    return true;
}

/* Which third of which axis of another value this one is. */
static bool read_third(const Value *part, Third *third)
{
    const Node *node = part->producer;
    Ints picked;
    if (!node || (node->op != OP_Split && node->op != OP_Gather && node->op != OP_Slice))
        return false;
    *third = (Third){input_of(node, 0), -1, -1};
    if (node->op != OP_Slice)
        third->axis = normal_axis(attr_int(node, "axis", 0), rank_of(third->whole));
    if (node->op == OP_Slice && !slice_third(node, third))
        return false;
    if (node->op == OP_Gather && ints_of(input_of(node, 1), &picked) && picked.count == 1)
        third->index = picked.at[0];
    for (int i = 0; node->op == OP_Split && node->n_outputs == N_OPERANDS && i < N_OPERANDS; i++)
        third->index = node->outputs[i] == part ? i : third->index;
    Symbols *symbols = symbols_of(node);
    return third->axis >= 0 &&
           sym_equal(sym_times(shape_span(symbols, &part->shape, 0, rank_of(part)), N_OPERANDS),
                     shape_span(symbols, &third->whole->shape, 0, rank_of(third->whole)));
}

/* The three thirds, stacked on a new first axis, as a view of the value behind the whole. */
static bool stack_thirds(const Match *m, const Trail *behind, const Third *third, const Value *part,
                         View *view)
{
    Shape whole = shape_of(third->whole);
    Symbols *symbols = m->model->symbols;
    bool composed =
        view_start(symbols, trail_value(behind, behind->length), view) && rank_of(part) < MAX_RANK;
    for (int i = behind->length - 1; composed && i >= 0; i--)
        composed = view_apply(view, behind->chain[i]);
    const Sym *three = size_of(m, N_OPERANDS);
    const Sym *rest = sym_quotient(shape_span(symbols, &whole, third->axis, whole.rank), three);
    view_reshape(view, SHAPE(shape_span(symbols, &whole, 0, third->axis), three, rest));
    if (!composed || !rest || !view_transpose(view, (int[]){1, 0, 2}))
        return false;
    Shape stacked = {rank_of(part) + 1, {three}};
    for (int i = 0; i < rank_of(part); i++)
        stacked.dim[i + 1] = dim_of(part, i);
    view_reshape(view, stacked);
    return true;
}

/* Whether a stacked, merged view has its source's order once the 3 goes to this place. */
static bool has_column_order(const Match *m, const Attention *attention, View view,
                             bool interleaved)
{
    const Operand *q = &attention->operand[QUERY];
    view_reshape(&view, SHAPE(size_of(m, N_OPERANDS), sym_mul(attention->batch, q->length),
                              size_of(m, attention->heads), size_of(m, q->size)));
    return view_transpose(&view, interleaved ? (int[]){1, 2, 0, 3} : (int[]){1, 0, 2, 3}) &&
           view_in_order(&view);
}

bool find_joint_projection(const Match *m, const Attention *attention, Projection *projection,
                           bool *interleaved)
{
    Third first = {0}, third;
    Trail behind = {0};
    Number scale = 1;
    for (int i = 0; i < N_OPERANDS; i++) {
        Trail trail = trail_of(attention, &attention->operand[i], i != VALUE);
        const Value *part = trail_value(&trail, trail.length);
        View view;
        if (operand_is_broadcast(&trail.operand) ||
            trail.operand.size != attention->operand[QUERY].size ||
            !trail_is_private(&trail, 0, trail.length) || !read_third(part, &third) ||
            third.index != i)
            return false;
        first = i ? first : third;
        behind = trail_of(attention, &(Operand){.value = third.whole}, false);
        if (third.whole != first.whole || third.axis != first.axis ||
            third.whole->n_uses != (part->producer->op == OP_Split ? 1 : N_OPERANDS) ||
            !stack_thirds(m, &behind, &third, part, &view) ||
            !trail_compose(m, &trail, trail.length, LAYOUT_MERGED, true, &view))
            return false;
        if (i == QUERY)
            *interleaved = !has_column_order(m, attention, view, false);
        if (!has_column_order(m, attention, view, *interleaved))
            return false;
        scale *= trail_scale(&trail, trail.length);
    }
    const Value *source = trail_value(&behind, behind.length);
    if (!trail_is_private(&behind, 1, behind.length) ||
        static_dim(source, -1) != N_OPERANDS * attention->heads * attention->operand[QUERY].size ||
        !read_projection(m, attention, source, projection))
        return false;
    projection->scale = scale;
    return true;
}
