/* Shapes of operators that keep, broadcast or reduce their inputs' axes. */
#include "facts/infer.h"

void infer_same(Node *node)
{
    set_shape(node, shape_of(input_of(node, 0)));
}

void infer_broadcast(Node *node)
{
    Shape shape = shape_of(input_of(node, 0));
    for (int i = 1; i < node->n_inputs && input_of(node, i); i++)
        shape = shape_broadcast(shape, shape_of(input_of(node, i)));
    DType type = node->outputs[0]->type;
    if (node->op == OP_Where)
        type = input_of(node, input_of(node, WHERE_THEN)->type ? WHERE_THEN : WHERE_ELSE)->type;
    else if (!type && node->op != OP_Pow && input_of(node, 1))
        type = input_of(node, 1)->type;
    set_facts(node->outputs[0], type, shape);
}

void infer_predicate(Node *node)
{
    infer_broadcast(node);
    node->outputs[0]->type = DT_BOOL;
}

DType type_attribute(const Node *node, const char *name, DType absent)
{
    int64_t type = attr_int(node, name, 0);
    return type > 0 && type <= INT32_MAX ? (DType)type : absent;
}

void infer_cast(Node *node)
{
    DType type =
        node->op == OP_Cast ? type_attribute(node, "to", DT_UNKNOWN) : input_of(node, 1)->type;
    set_facts(node->outputs[0], type, shape_of(input_of(node, 0)));
}

void infer_quantize(Node *node)
{
    const Value *zero_point = input_of(node, QUANTIZE_ZERO);
    DType type = input_of(node, QUANTIZE_SCALE)->type;
    if (node->op != OP_DequantizeLinear)
        type = zero_point ? zero_point->type : DT_UINT8;
    set_facts(node->outputs[0], type_attribute(node, "output_dtype", type),
              shape_of(input_of(node, 0)));
}

void infer_dynamic_quantize(Node *node)
{
    set_facts(node->outputs[0], DT_UINT8, shape_of(input_of(node, 0)));
    set_facts(output_of(node, DYNAMIC_SCALE), DT_FLOAT, shape_of_rank(0));
    set_facts(output_of(node, DYNAMIC_ZERO), DT_UINT8, shape_of_rank(0));
}

static Shape reduced_shape(const Node *node, unsigned axes)
{
    Shape input = shape_of(input_of(node, 0)), shape = shape_of_rank(0);
    for (int i = 0; i < input.rank; i++) {
        if (!(axes >> i & 1))
            shape_append(&shape, input.dim[i]);
        else if (attr_int(node, "keepdims", 1))
            shape_append(&shape, number(node, 1));
    }
    return shape;
}

void infer_reduce(Node *node)
{
    unsigned axes;
    if (reduced_axes(node, &axes))
        set_shape(node, reduced_shape(node, axes));
    else if (attr_int(node, "keepdims", 1))
        set_shape(node, shape_of_rank(rank_of(input_of(node, 0))));
}

void infer_arg_reduce(Node *node)
{
    int axis = normal_axis(attr_int(node, "axis", 0), rank_of(input_of(node, 0)));
    set_facts(node->outputs[0], DT_INT64,
              axis < 0 ? shape_of_rank(UNKNOWN_RANK) : reduced_shape(node, 1U << axis));
}

void infer_top_k(Node *node)
{
    Shape shape = shape_of(input_of(node, 0));
    int axis = normal_axis(attr_int(node, "axis", -1), shape.rank);
    if (axis < 0)
        return;
    shape.dim[axis] = attr_find(node, "k") ? number(node, attr_int(node, "k", 0))
                                           : content_of(input_of(node, 1), 0);
    set_shape(node, shape);
    set_facts(output_of(node, 1), DT_INT64, node->outputs[0]->shape);
}

void infer_norm(Node *node)
{
    const Value *x = input_of(node, 0), *scale = input_of(node, LAYER_NORM_GAMMA);
    bool scale_decides = node->op != OP_LayerNormalization || !x->type;
    set_facts(node->outputs[0], scale_decides ? scale->type : x->type, shape_of(x));
}

void infer_skip_norm(Node *node)
{
    infer_same(node);
    set_facts(output_of(node, node->op == OP_SkipGroupNorm ? SKIP_GROUP_SUM : SKIP_NORM_SUM),
              node->outputs[0]->type, node->outputs[0]->shape);
}
