/* One backward pass. A node's demand joins what each use of its results asks for, and is noted only
 * where it is less than everything. */
#include "rules/rows/demand.h"

#define MAX_MASK_STEPS 8

typedef struct {
    Demand demand;
    bool recomputed; /* else it goes on computing every token, some of them from stand-ins */
} Finding;

static Demand demand_at(const Demands *demands, const Node *node)
{
    const Finding *finding = MEMO_FIND(&demands->notes, Finding, node);
    return finding ? finding->demand : DEMAND_ALL;
}

const Demand *recomputed_for(const Demands *demands, const Node *node, ReadKind kind)
{
    const Finding *finding = MEMO_FIND(&demands->notes, Finding, node);
    return finding && finding->recomputed && finding->demand.kind == kind ? &finding->demand : NULL;
}

/* The reader's bit; 0 if there is no room for it. */
static unsigned add_reader(Selection *selection, Reader reader)
{
    for (int i = 0; i < selection->n_readers; i++) {
        const Reader *known = &selection->readers[i];
        if (known->kind == reader.kind && known->position == reader.position &&
            known->mask == reader.mask &&
            (!reader.attention || same_masks(known->attention, reader.attention)))
            return 1U << i;
    }
    if (selection->n_readers == MAX_READERS)
        return 0;
    selection->readers[selection->n_readers] = reader;
    return 1U << selection->n_readers++;
}

/* All readers of one [batch, length] share a selection, so tokens are gathered only once. */
Demand demand_of_reader(Demands *demands, const Sym *batch, const Sym *length, Reader reader)
{
    const Sym *frame[] = {sym_resolve(batch), sym_resolve(length)};
    if (!frame[0] || sym_is(frame[1], 1) || !sym_presumed_nonzero(frame[1]))
        return DEMAND_ALL;
    Selection *selection = MEMO(demands->m->job, &demands->notes, Selection, frame);
    selection->batch = frame[0];
    selection->length = frame[1];
    unsigned bit = add_reader(selection, reader);
    if (!bit)
        return DEMAND_ALL;
    return (Demand){READ_SELECTED, 1, .selection = selection, .readers = bit,
                    .batch_axis = sym_is(frame[0], 1) ? NO_AXIS : 0};
}

static bool same_positions(const Demand *a, const Demand *b)
{
    return a->position == b->position && a->places == b->places &&
           (!a->places || a->batch_axis == b->batch_axis);
}

static unsigned add_position(const Demand *one, const Demand *selected)
{
    Selection *selection = selected->selection;
    if (!one->places)
        return add_reader(selection, (Reader){READER_POSITION, .position = one->position});
    const Shape *shape = &one->places->shape;
    bool same_texts =
        one->batch_axis == selected->batch_axis &&
        sym_equal(shape_span(selection->batch->symbols, shape, 0, shape->rank), selection->batch);
    return same_texts ? add_reader(selection, (Reader){READER_PLACES, .mask = one->places}) : 0;
}

Demand demand_join(Demand a, Demand b)
{
    if (a.kind > b.kind)
        return demand_join(b, a);
    if (a.kind == READ_NONE || b.kind == READ_ALL)
        return b;
    if (a.axis != b.axis)
        return DEMAND_ALL;
    if (b.kind == READ_POSITION)
        return same_positions(&a, &b) ? b : DEMAND_ALL;
    if (a.kind == READ_POSITION)
        a.readers = add_position(&a, &b);
    else if (a.selection != b.selection || a.batch_axis != b.batch_axis)
        return DEMAND_ALL;
    b.readers |= a.readers;
    return a.readers ? b : DEMAND_ALL;
}

static bool differs_by_text(const Demand *demand)
{
    return (demand->kind == READ_SELECTED || demand->places) && demand->batch_axis != NO_AXIS;
}

/* The same tokens, on other axes. */
static Demand moved(Demand demand, int axis, int batch_axis)
{
    bool needs_batch = differs_by_text(&demand);
    if (demand.kind == READ_ALL || axis < 0 || (needs_batch && batch_axis < 0))
        return DEMAND_ALL;
    demand.axis = axis;
    demand.batch_axis = needs_batch ? batch_axis : NO_AXIS;
    return demand;
}

static int attended_batch_source(const Node *node, int input, int axis)
{
    const Value *value = input_of(node, input);
    if (axis != 0 || rank_of(value) < 3 ||
        (role_of(&node->inputs[input]) == INPUT_SCORE_BIAS && rank_of(value) != 4))
        return AXIS_MIXED;
    return static_dim(value, 0) == 1 ? AXIS_SHARED : 0;
}

int batch_source(const Node *node, int input, const Demand *demand)
{
    if (!differs_by_text(demand))
        return AXIS_SHARED;
    if (demand->kind == READ_SELECTED)
        return leading_source(node, input, demand->batch_axis, demand->selection->batch);
    if (op_has(node->op, ATTENDS))
        return attended_batch_source(node, input, demand->batch_axis);
    return axis_source(node, input, demand->batch_axis);
}

static bool spans_tokens(const Value *value, const Value *like)
{
    return rank_of(value) >= 2 && sym_equal(dim_of(value, 0), dim_of(like, 0)) &&
           sym_equal(dim_of(value, 1), dim_of(like, 1));
}

/* The [batch, length] mask that `factor` spreads over `tokens`, or NULL. A Cast may make a zero but
 * loses none, so looking behind it errs toward more tokens only where zeros are the unread. */
static Value *mask_behind(const Demands *demands, Value *factor, const Value *tokens,
                          bool zeros_are_unread)
{
    if (rank_of(factor) != rank_of(tokens) || !spans_tokens(factor, tokens))
        return NULL;
    for (int step = 0; step < MAX_MASK_STEPS && factor->producer; step++) {
        const Node *node = factor->producer;
        bool spreads =
            op_has(node->op, RESHAPES) || (op_table[node->op].axes == AXES_BROADCAST &&
                                           rank_of(input_of(node, 0)) == rank_of(factor));
        if (!(spreads || (node->op == OP_Cast && zeros_are_unread)) ||
            !spans_tokens(input_of(node, 0), tokens))
            break;
        factor = input_of(node, 0);
    }
    /* A factor that sums up a whole row of a mask, as a guard for dead rows does, is seldom 0. */
    const Sym *width = shape_span(demands->m->model->symbols, &factor->shape, 2, rank_of(factor));
    return sym_is(width, 1) && source_of(demands, factor) == SOURCE_INPUT ? factor : NULL;
}

/* x * mask, and Where(mask, x, fill), as pooling does. */
static Demand through_mask(Demands *demands, const Use *use)
{
    const Node *user = use->user;
    bool chooses = user->op == OP_Where && role_of(use) == INPUT_DATA;
    if ((!chooses && user->op != OP_Mul) || !dtype_is_numeric(use->value->type) ||
        rank_of(use->value) != rank_of(user->outputs[0]))
        return DEMAND_ALL;
    bool inverted = chooses && use == &user->inputs[WHERE_ELSE];
    Value *factor = chooses ? input_of(user, WHERE_CONDITION) : other_input(user, use->value);
    Value *mask = mask_behind(demands, factor, use->value, !inverted);
    if (!mask)
        return DEMAND_ALL;
    return demand_of_reader(demands, dim_of(mask, 0), dim_of(mask, 1),
                            (Reader){inverted ? READER_ZERO : READER_NONZERO, .mask = mask});
}

/* GatherND at the places where a [batch, length] mask is not zero, as an earlier run packs tokens.
 */
static Demand through_packing(Demands *demands, const Use *use)
{
    const Node *user = use->user;
    const Node *stacked = use == &user->inputs[GATHER_DATA] && !attr_int(user, "batch_dims", 0)
                              ? made_by(input_of(user, GATHER_INDICES), OP_Unsqueeze)
                              : NULL;
    const Node *pairs = stacked ? made_by(input_of(stacked, 0), OP_Transpose) : NULL;
    const Node *places = pairs ? made_by(input_of(pairs, 0), OP_NonZero) : NULL;
    Value *mask = places ? input_of(places, 0) : NULL;
    int perm[MAX_RANK];
    if (!mask || rank_of(mask) != 2 || !spans_tokens(mask, use->value) ||
        !transpose_perm(pairs, perm) || perm[0] != 1 || static_dim(stacked->outputs[0], -1) != 2 ||
        !follows_inputs(source_of(demands, mask)))
        return DEMAND_ALL;
    return demand_of_reader(demands, dim_of(mask, 0), dim_of(mask, 1),
                            (Reader){READER_NONZERO, .mask = mask});
}

static Demand on_keys(Demands *demands, const Attending *site, const Tokens *keys)
{
    if (!site->masks_keys)
        return DEMAND_ALL;
    return moved(
        demand_of_reader(demands, site->batch, dim_of(keys->value, keys->axis), site->mask),
        keys->axis, keys->batch_axis);
}

static Demand through_attention(Demands *demands, const Attending *site, const Use *use)
{
    Demand wanted = demand_at(demands, site->result.value->producer), demand = {.kind = READ_NONE};
    if (site->is_fused ? role_of(use) != INPUT_DATA : !op_has(use->user->op, MULTIPLIES))
        return DEMAND_ALL;
    if (use->value == site->query.value)
        demand = moved(wanted, site->query.axis, site->query.batch_axis);
    if (use->value == site->key.value)
        demand = demand_join(demand, on_keys(demands, site, &site->key));
    if (use->value == site->value.value)
        demand = demand_join(demand, on_keys(demands, site, &site->value));
    return demand.kind == READ_NONE ? DEMAND_ALL : demand;
}

/* For one position an unfused attention is just its nodes, each of which is then recomputed. */
static const Attending *attending_as_a_whole(const Demands *demands, const Node *node)
{
    const Attending *site = attending_at(demands, node);
    return site && (site->is_fused ||
                    demand_at(demands, site->result.value->producer).kind != READ_POSITION)
               ? site
               : NULL;
}

static Demand through_use(Demands *demands, const Use *use)
{
    const Node *user = use->user;
    int input = (int)(use - user->inputs);
    if (user->graph != demands->graph)
        return DEMAND_ALL;
    if (user->op == OP_Return)
        return demands->given ? demands->given[input] : DEMAND_ALL;
    Demand wanted = demand_at(demands, user), picked;
    if (wanted.kind == READ_NONE)
        return wanted;
    if (input == 0 && picks_position(demands, user, &picked))
        return picked;
    const Attending *site = attending_as_a_whole(demands, user);
    if (site)
        return through_attention(demands, site, use);
    if (wanted.kind == READ_ALL)
        return user->op == OP_GatherND ? through_packing(demands, use) : through_mask(demands, use);
    return moved(wanted, axis_source(user, input, wanted.axis), batch_source(user, input, &wanted));
}

static Demand on_results(Demands *demands, const Node *node)
{
    Demand demand = {.kind = READ_NONE};
    for (int i = 0; i < node->n_outputs; i++) {
        const Value *result = node->outputs[i];
        if (!result)
            continue;
        if (!node->outputs[0] || rank_of(result) != rank_of(node->outputs[0]))
            return DEMAND_ALL;
        for (const Use *use = result->uses; use && demand.kind != READ_ALL; use = use->next)
            demand = demand_join(demand, through_use(demands, use));
    }
    return demand;
}

static bool keeps_selection(const Node *node, const Demand *demand)
{
    for (int i = 0; i < node->n_inputs; i++) {
        if (batch_source(node, i, demand) == AXIS_MIXED)
            return false;
    }
    return keeps_axis(node, demand->axis);
}

/* Whether each text's own position can be picked from every input that has the tokens. */
static bool keeps_texts(const Node *node, const Demand *demand)
{
    for (int i = 0; differs_by_text(demand) && i < node->n_inputs; i++) {
        if (axis_source(node, i, demand->axis) < 0)
            continue;
        int source = batch_source(node, i, demand);
        if (source == AXIS_MIXED ||
            (source == AXIS_SHARED && !op_has(node->op, ELEMENTWISE | ATTENDS)))
            return false;
    }
    return true;
}

/* Whether it can run on [1, tokens, ...] for [batch, length, ...]. */
static bool can_pack(const Node *node, const Demand *demand)
{
    const Value *result = node->outputs[0];
    AxisRule rule = op_table[node->op].axes;
    if (demand->axis != 1 || demand->batch_axis > 0 ||
        !sym_equal(dim_of(result, 0), demand->selection->batch) || op_has(node->op, RESHAPES) ||
        rule == AXES_PERMUTED || rule == AXES_GATHERED || !takes_any_length(node))
        return false;
    /* A first axis of 1 passes for a batch of 1, also where it was cut from a longer one. */
    for (int i = 0; i < node->n_inputs; i++) {
        if (axis_source(node, i, 0) == AXIS_MIXED)
            return false;
    }
    return op_has(node->op, ELEMENTWISE | ROW_WISE) ||
           rank_of(input_of(node, 0)) == rank_of(result);
}

/* A stand-in for a token is multiplied by a weight of 0 in the end, so it must stay finite. */
static bool stays_finite(const Node *node)
{
    const Value *divisor = op_table[node->op].domain ? input_with(node, INPUT_LIMIT) : NULL;
    if (divisor)
        return static_count(divisor) == 1;
    return op_has(node->op, STAYS_FINITE | MOVES | ROW_WISE);
}

static bool reads_queries(const Attending *site, const Demand *demand)
{
    return demand->axis == site->result.axis &&
           (demand->kind == READ_POSITION
                ? !differs_by_text(demand) || demand->batch_axis == site->result.batch_axis
                : (sym_equal(demand->selection->batch, site->batch) &&
                   (demand->batch_axis == NO_AXIS ||
                    demand->batch_axis == site->result.batch_axis)));
}

/* False where the node needs all of its inputs after all. */
static bool settle(const Demands *demands, const Node *node, Finding *finding)
{
    const Demand *demand = &finding->demand;
    const Attending *site = attending_at(demands, node);
    if (demand->kind == READ_NONE || picks_position(demands, node, &(Demand){0}))
        return demand->kind == READ_NONE;
    if (demand->kind == READ_POSITION) {
        finding->recomputed = keeps_axis(node, demand->axis) && keeps_texts(node, demand) &&
                              takes_any_length(node) &&
                              !(site && site->is_fused && demands->stops_at_fused_queries);
        /* An operator that projects its own queries stays whole, but asks no more for that. */
        return finding->recomputed || (site && site->query.value == site->key.value &&
                                       site->is_fused && reads_queries(site, demand));
    }
    if (site)
        return node == site->result.value->producer && reads_queries(site, demand);
    if (op_has(node->op, ATTENDS) || !keeps_selection(node, demand))
        return false;
    finding->recomputed = can_pack(node, demand);
    return finding->recomputed || stays_finite(node);
}

static bool has_products(const Model *model)
{
    for (Op op = 0; op < OP_COUNT; op++) {
        if (op_has(op, MULTIPLIES) && op_has(op, ROW_WISE) && model->n_nodes_of[op])
            return true;
    }
    return false;
}

bool demands_analyze(Demands *demands)
{
    bool spares_product = false;
    if (!has_products(demands->m->model))
        return false;
    sources_find(demands);
    attending_find(demands);
    for (Node *node = demands->graph->exit->previous; node; node = node->previous) {
        job_tick(demands->m->job);
        if (node->op == OP_Unknown || source_of(demands, output_of(node, 0)) != SOURCE_PRODUCT)
            continue;
        Finding finding = {on_results(demands, node), false};
        if (finding.demand.kind == READ_ALL || !settle(demands, node, &finding))
            continue;
        *MEMO(demands->m->job, &demands->notes, Finding, node) = finding;
        if (finding.recomputed && finding.demand.selection)
            finding.demand.selection->needed |= finding.demand.readers;
        spares_product |= finding.recomputed && multiplies_rows(node);
    }
    return spares_product;
}
