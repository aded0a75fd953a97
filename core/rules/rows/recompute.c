/* The one rewrite that follows the demand: each node runs again, on the tokens that are read.
 *
 * One position is an axis of length 1, and selected tokens are a batch of one long text. Ranks stay
 * as they were, so a node keeps its attributes. */
#include "rules/rows/demand.h"
#include "target/work.h"

typedef struct {
    Match *m;
    const Demands *demands;
    ReadKind kind;
    Map reduced; /* a value to its tokens that are read */
} Recompute;

static bool is_read_outside(const Demands *demands, const Value *value, ReadKind kind)
{
    FOR_USES (use, value) {
        if (!recomputed_for(demands, use->user, kind))
            return true;
    }
    return false;
}

static double copied_at(const Demands *demands, const Node *node, ReadKind kind, Map *counted,
                        UsualSizes *sizes)
{
    double copied = 0;
    for (int i = 0; i < node->n_outputs; i++) {
        if (node->outputs[i] && is_read_outside(demands, node->outputs[i], kind))
            copied += usual_count(sizes, node->outputs[i]);
    }
    for (int i = 0; i < node->n_inputs; i++) {
        Value *input = input_of(node, i);
        if (axis_source(node, i, recomputed_for(demands, node, kind)->axis) < 0 ||
            recomputed_for(demands, input->producer, kind) || map_pointer_get(counted, input))
            continue;
        *map_pointer_slot(demands->m->job, counted, input) = input;
        copied += usual_count(sizes, input);
    }
    return copied;
}

static bool multiplies_bytes(const Demands *demands, const Node *node)
{
    const Value *x = input_of(node, 0);
    return demands->m->target->multiplies_bytes || (x && dtype_is_integer(x->type));
}

Region region_measure(const Demands *demands, ReadKind kind)
{
    Region region = {0};
    Map counted = {0};
    UsualSizes sizes = REPORTED_SIZES;
    FOR_NODES (node, demands->graph) {
        Work own = multiplies_rows(node) ? node_work(node, &sizes) : (Work){0};
        double work = work_multiplications(&own);
        region.all_work += work;
        if (!recomputed_for(demands, node, kind))
            continue;
        region.n_nodes++;
        region.work += work;
        region.integer_work += multiplies_bytes(demands, node) ? work : 0;
        region.copied += copied_at(demands, node, kind, &counted, &sizes);
        if (work > 0) {
            region.n_products++;
            region.last_product = node;
        }
    }
    return region;
}

/* An operand that the texts share is repeated for each, if each has a position of its own. */
static Value *take_position(Match *m, const Node *node, int index, const Demand *demand)
{
    Value *value = input_of(node, index);
    Demand picked = *demand;
    picked.axis = axis_source(node, index, demand->axis);
    if (picked.axis < 0)
        return value;
    if (demand->places && demand->batch_axis != NO_AXIS)
        picked.batch_axis = batch_source(node, index, demand);
    if (demand->places && demand->batch_axis != NO_AXIS && picked.batch_axis < 0) {
        Shape full = {.rank = MAX(rank_of(value), rank_of(node->outputs[0]))};
        int gained = full.rank - rank_of(value);
        for (int axis = 0; axis < full.rank; axis++)
            full.dim[axis] = axis < gained ? size_of(m, 1) : dim_of(value, axis - gained);
        picked.axis += gained;
        picked.batch_axis = demand->batch_axis;
        full.dim[picked.batch_axis] = dim_of(node->outputs[0], demand->batch_axis);
        value = emit_expand(m, value, full);
    }
    return fused_as(m, emit_pick(m, value, &picked));
}

/* An operand may repeat over the batch or over the length; only over both is it left alone. */
static Value *take_selected(Match *m, const Node *node, int index, const Demand *demand)
{
    Value *value = input_of(node, index);
    const Value *result = node->outputs[0];
    if (axis_source(node, index, 1) < 0 &&
        (demand->batch_axis == NO_AXIS || axis_source(node, index, 0) < 0))
        return value;
    Shape full = shape_of(result);
    for (int axis = 2; axis < full.rank; axis++) {
        int from_end = axis - full.rank;
        full.dim[axis] = -from_end <= rank_of(value) ? dim_of(value, from_end) : size_of(m, 1);
    }
    return fused_as(m, emit_packed_tokens(m, demand->selection, emit_expand(m, value, full)));
}

static Value *take(Recompute *recompute, const Node *node, int index, const Demand *demand)
{
    Match *m = recompute->m;
    Value *value = input_of(node, index), *reduced = map_pointer_get(&recompute->reduced, value);
    if (reduced || !value)
        return reduced;
    return demand->kind == READ_SELECTED ? take_selected(m, node, index, demand)
                                         : take_position(m, node, index, demand);
}

static void record(Recompute *recompute, Value *value, Value *reduced, const Demand *demand)
{
    Match *m = recompute->m;
    *map_pointer_slot(m->job, &recompute->reduced, value) = reduced;
    if (demand->kind == READ_SELECTED && is_read_outside(recompute->demands, value, demand->kind))
        replace(m, value, emit_spread_tokens(m, demand->selection, reduced));
}

static Shape at_one_position(const Match *m, const Value *value, int axis)
{
    Shape shape = shape_of(value);
    shape.dim[axis] = size_of(m, 1);
    return shape;
}

static void recompute_node(Recompute *recompute, const Node *node, const Demand *demand)
{
    Match *m = recompute->m;
    Value **inputs = NEW_ARRAY(m->job, Value *, node->n_inputs), *result = node->outputs[0];
    for (int i = 0; i < node->n_inputs; i++)
        inputs[i] = take(recompute, node, i, demand);
    if (op_has(node->op, RESHAPES)) {
        record(recompute, result,
               emit_reshape(m, inputs[0], at_one_position(m, result, demand->axis)), demand);
        return;
    }
    const Node *copy = emit_copy(m, node, (Inputs){node->n_inputs, inputs}, NO_ATTRS);
    for (int i = 0; i < node->n_outputs; i++) {
        if (node->outputs[i])
            record(recompute, node->outputs[i], copy->outputs[i], demand);
    }
}

/* The node that picked the position now has nothing else to pick from. */
static void bypass_pick(Recompute *recompute, Node *pick)
{
    Match *m = recompute->m;
    Value *reduced = map_pointer_get(&recompute->reduced, input_of(pick, 0));
    Value *result = output_of(pick, 0);
    if (!reduced || recompute->kind != READ_POSITION)
        return;
    claim(m, pick);
    replace(m, result,
            pick->op == OP_Gather ? emit_reshape(m, reduced, shape_of(result)) : reduced);
}

void region_recompute(const Demands *demands, const Region *region, ReadKind kind)
{
    Match *m = demands->m;
    Recompute recompute = {m, demands, kind, {0}};
    NodeList nodes = {0};
    note(m, (Note){"nodes", .number = region->n_nodes});
    note(m, (Note){"products", .number = region->n_products});
    note(m, (Note){"percent_of_products",
                   .number = (int64_t)(100 * region->work / region->all_work + 0.5)});
    FOR_NODES (node, demands->graph)
        PUSH(m->job, &nodes, node);
    for (size_t i = 0; i < nodes.count; i++) {
        const Demand *demand = recomputed_for(demands, nodes.at[i], kind);
        job_tick(m->job);
        emit_before(m, nodes.at[i]);
        if (demand) {
            claim(m, nodes.at[i]);
            recompute_node(&recompute, nodes.at[i], demand);
        } else {
            bypass_pick(&recompute, nodes.at[i]);
        }
    }
}
