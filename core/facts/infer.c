/* Runs the shape rules over a model. */
#include "facts/infer.h"

#include "base/text.h"
#include "facts/usual_sizes.h"

/* A later node may teach what makes an earlier one's facts sharper. */
#define MAX_ROUNDS 6

static ShapeRule *const shape_rules[OP_COUNT] = {
#define STANDARD(type, inputs, shape, ...) [OP_##type] = infer_##shape,
#define CONTRIB(name, type, inputs, shape, ...) [OP_##name] = infer_##shape,
#include "ir/ops.def"
};

void set_facts(Value *value, DType type, Shape shape)
{
    if (!value)
        return;
    for (int i = 0; i < shape.rank; i++) {
        if (!shape.dim[i])
            shape.dim[i] = sym_opaque(value->graph->model->symbols, value, i);
    }
    value->type = type;
    value->shape = shape;
}

void shape_extend(Shape *shape, const Shape *from, int first, int end)
{
    if (from->rank < 0)
        shape->rank = UNKNOWN_RANK;
    for (int i = first; i < end; i++)
        shape_append(shape, from->dim[i]);
}

Shape shape_broadcast(Shape a, Shape b)
{
    if (a.rank < 0 || b.rank < 0)
        return shape_of_rank(UNKNOWN_RANK);
    Shape *longer = a.rank >= b.rank ? &a : &b, *shorter = longer == &a ? &b : &a;
    const Sym **aligned = longer->dim + (longer->rank - shorter->rank);
    for (int i = 0; i < shorter->rank; i++)
        aligned[i] = sym_broadcast(aligned[i], shorter->dim[i]);
    return *longer;
}

Shape shape_in(const Value *value)
{
    Shape shape = shape_of_rank(rank_of(value) == 1 ? static_dim(value, 0) : UNKNOWN_RANK);
    for (int i = 0; i < shape.rank; i++)
        shape.dim[i] = content_of(value, i);
    return shape;
}

static void describe_constant(Model *model, Value *value)
{
    const Tensor *tensor = value->tensor;
    if (!tensor || value->type)
        return;
    value->type = tensor->type;
    value->shape = shape_of_rank(tensor->rank);
    for (int i = 0; i < rank_of(value); i++)
        value->shape.dim[i] = sym_int(model->symbols, tensor->dims[i]);
    describe_contents(model, value);
    value->reach = reach_of_tensor(tensor);
}

Value *facts_constant(Model *model, const Tensor *tensor)
{
    Value *value = value_of_tensor(model, tensor);
    describe_constant(model, value);
    return value;
}

static const Onnx__TensorType *declared_type(const Value *value)
{
    return value->declared && value->declared->type ? value->declared->type->tensor_type : NULL;
}

/* A runtime refuses a wrong element type in value_info, so that much of it can be trusted. */
static void forget_facts(Value *value)
{
    value->type = declared_type(value) ? declared_type(value)->elem_type : DT_UNKNOWN;
    value->shape.rank = UNKNOWN_RANK;
    value->n_contents = 0;
}

static void infer_outputs(Node *node)
{
    if (!shape_rules[node->op]) {
        infer_unknown_bodies(node);
        return;
    }
    const Value *first = input_of(node, 0);
    Value *result = output_of(node, 0);
    if (first && first->type && result && !node->n_bodies)
        result->type = first->type;
    shape_rules[node->op](node);
    infer_contents(node);
}

static void infer_node(Node *node)
{
    Model *model = node->graph->model;
    job_tick(model->job);
    node->stale = false;
    for (int i = 0; i < node->n_inputs; i++) {
        if (input_of(node, i))
            describe_constant(model, input_of(node, i));
    }
    for (int i = 0; i < node->n_outputs; i++) {
        if (node->outputs[i])
            forget_facts(node->outputs[i]);
    }
    infer_outputs(node);
    infer_dead_rows(node);
}

void facts_update(Node *node)
{
    bool learning = symbols_learn(symbols_of(node), false);
    infer_node(node);
    symbols_learn(symbols_of(node), learning);
}

void infer_nodes(Graph *graph)
{
    for (size_t i = 0; graph->owner && i < graph->inputs.count; i++) {
        if (!graph->inputs.at[i]->type)
            forget_facts(graph->inputs.at[i]);
    }
    describe_given_dead_rows(graph);
    for (Node *node = graph->first; node; node = node->next) {
        if (node->next)
            node_prefetch(node->next);
        infer_node(node);
    }
}

static const Sym *declared_dim(Symbols *symbols, const Onnx__Dimension *dim)
{
    const char *name = text_or_empty(dim->dim_param);
    if (dim->has_dim_value && dim->dim_value >= 0 && !*name)
        return sym_int(symbols, dim->dim_value);
    /* Converters write these for any size that they do not know. */
    static const char *const anonymous[] = {"", "?", "-1", "None", "unk", "unknown", "dynamic"};
    for (size_t i = 0; i < COUNT_OF(anonymous); i++) {
        if (text_equal(name, anonymous[i]))
            return NULL;
    }
    return sym_named(symbols, name);
}

static void describe_input(Value *input)
{
    const Onnx__TensorType *declared = declared_type(input);
    forget_facts(input);
    if (!declared || !declared->shape)
        return;
    Shape shape = shape_of_rank((int64_t)declared->shape->n_dim);
    for (int i = 0; i < shape.rank; i++)
        shape.dim[i] = declared_dim(input->graph->model->symbols, declared->shape->dim[i]);
    set_facts(input, input->type, shape);
}

void facts_refresh(Model *model)
{
    Symbols *symbols = model->symbols;
    uint64_t lessons;
    int round = 0;
    symbols_learn(symbols, true);
    do {
        lessons = symbols_lessons(symbols);
        model->tests_dead_rows = false;
        infer_nodes(model->graph);
    } while (lessons != symbols_lessons(symbols) && ++round < MAX_ROUNDS);
    symbols_learn(symbols, false);
    for (size_t i = 0; i < model->graph->inputs.count; i++) {
        const Value *input = model->graph->inputs.at[i];
        for (int axis = 0; axis < rank_of(input); axis++)
            usual_size_is_given(dim_of(input, axis));
    }
}

static void infer_under(Model *model, const Presumptions *presumptions)
{
    symbols_forget(model->symbols);
    for (size_t i = 0; i < model->graph->inputs.count; i++)
        describe_input(model->graph->inputs.at[i]);
    presumptions_apply(presumptions);
    facts_refresh(model);
}

/* Which sizes may be empty shows only in the facts themselves. */
void facts_rebuild(Model *model)
{
    if (!model->symbols)
        model->symbols = symbols_new(model->job);
    Presumptions presumptions = presumptions_of(model->graph);
    infer_under(model, &presumptions);
    if (presumptions_narrow(&presumptions))
        infer_under(model, &presumptions);
}
