/* The symbolic elements of small integer and bool tensors, so that arithmetic on shapes is
 * understood rather than matched. */
#include "facts/arithmetic.h"
#include "facts/infer.h"
#include "facts/movement.h"

/* Makes room for the contents of a value that can have them. */
static bool open_contents(Job *job, Value *value)
{
    if (!value || (value->type != DT_INT64 && value->type != DT_INT32 && value->type != DT_BOOL))
        return false;
    int64_t count = static_count(value);
    if (count <= 0 || count > MAX_CONTENTS)
        return false;
    if (value->contents_room < count) {
        value->contents = NEW_ARRAY(job, const Sym *, count);
        value->contents_room = (int)count;
    }
    value->n_contents = (int)count;
    memset(value->contents, 0, (size_t)count * sizeof *value->contents);
    return true;
}

void describe_contents(Model *model, Value *constant)
{
    if (!open_contents(model->job, constant))
        return;
    for (int i = 0; i < constant->n_contents; i++)
        constant->contents[i] =
            sym_int(model->symbols, (int64_t)tensor_number(constant->tensor, (uint64_t)i));
}

void operand_contents(const Node *node, int element, const Sym *operands[])
{
    for (int i = 0; i < MIN(node->n_inputs, MAX_OPERANDS); i++) {
        const Value *input = input_of(node, i);
        if (input && input->n_contents)
            operands[i] = content_of(input, (int)broadcast_index(input, node->outputs[0], element));
    }
}

static const Sym *elementwise_content(const Node *node, int index)
{
    const Sym *operands[MAX_OPERANDS] = {0};
    operand_contents(node, index, operands);
    const Sym *result = compute_sym(node, operands);
    int64_t known;
    return sym_to_int(result, &known) && !dtype_holds(node->outputs[0]->type, known) ? NULL
                                                                                     : result;
}

static const Sym *product_of_all(const Node *node)
{
    const Value *input = input_of(node, 0);
    const Sym *product =
        input->n_contents && node->outputs[0]->n_contents == 1 ? number(node, 1) : NULL;
    for (int i = 0; i < input->n_contents; i++)
        product = sym_mul(product, content_of(input, i));
    return product;
}

static const Sym *computed_content(const Node *node, int index)
{
    const Value *input = input_of(node, 0);
    Number fill;
    int first, end;
    switch (node->op) {
    case OP_Shape: shape_node_range(node, &first, &end); return dim_of(input, first + index);
    case OP_Size: return shape_span(symbols_of(node), &input->shape, 0, rank_of(input));
    case OP_ReduceProd: return product_of_all(node);
    case OP_Range:
        return sym_add(content_of(input, 0),
                       sym_times(content_of(input_of(node, RANGE_STEP), 0), index));
    case OP_ConstantOfShape:
        return uniform_of(node->outputs[0], &fill) ? number(node, (int64_t)fill) : NULL;
    default: return op_has(node->op, ELEMENTWISE) ? elementwise_content(node, index) : NULL;
    }
}

void infer_contents(Node *node)
{
    for (int i = 0; i < node->n_outputs; i++) {
        Value *value = node->outputs[i];
        Movement plan;
        if ((i && node->op != OP_Split) || !open_contents(node->graph->model->job, value))
            continue;
        bool moves = movement_plan(node, i, &plan);
        for (int k = 0; k < value->n_contents; k++) {
            Origin origin = moves ? movement_origin(&plan, k) : (Origin){0};
            if (!moves)
                value->contents[k] = computed_content(node, k);
            else if (origin.index < MAX_CONTENTS)
                value->contents[k] = content_of(origin.value, (int)origin.index);
        }
    }
}
