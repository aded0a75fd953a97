/* Carries channels-last through whole regions.
 *
 * A region is a connected set of nodes that work in either layout. It moves as one, and only where
 * fewer Transposes are left on its border than it had. So between two NhwcConvs they cancel, and
 * around a lone MaxPool they stay. */
#include "rules/image/channels.h"
#include "rules/image/relayout.h"
#include "rules/rules.h"

#define MAX_CHAIN 4

typedef bool Flooded; /* a node is in a region that this sweep has weighed */

typedef struct {
    Match *m;
    NodeList nodes;
    Map members; /* the nodes, as a set */
    ValueList entries;
    Map moved; /* each entry and inner value, to its channels-last twin once there is one */
} Region;

static bool is_member(const Region *region, const Node *node)
{
    return map_pointer_get(&region->members, node);
}

static void admit(Region *region, Node *node)
{
    Match *m = region->m;
    if (!node || node->graph != m->root->graph || is_member(region, node) ||
        !relayout_operands(node))
        return;
    *map_pointer_slot(m->job, &region->members, node) = node;
    *MEMO(m->job, m->memo, Flooded, node) = true;
    PUSH(m->job, &region->nodes, node);
}

static bool is_operand(const Use *use)
{
    return use - use->user->inputs < relayout_operands(use->user);
}

/* With at most one axis beyond the batch that is not 1, moving the channels is a Reshape. */
static bool moves_freely(const Value *value)
{
    int channels = rank_of(value) >= 3 && static_dim(value, -3) != 1;
    bool spatial = (rank_of(value) >= 2 && static_dim(value, -2) != 1) ||
                   (rank_of(value) >= 1 && static_dim(value, -1) != 1);
    return !channels || !spatial;
}

static void spread(Region *region, Value *value)
{
    void **seen = map_pointer_slot(region->m->job, &region->moved, value);
    if (*seen)
        return;
    *seen = value;
    if (rank_of(value) == IMAGE_RANK && !value->tensor) {
        admit(region, value->producer);
        FOR_USES (use, value) {
            job_tick(region->m->job);
            if (is_operand(use))
                admit(region, use->user);
        }
    }
    if (!value->producer || !is_member(region, value->producer))
        PUSH(region->m->job, &region->entries, value);
}

static void flood(Region *region, Node *start)
{
    admit(region, start);
    for (size_t i = 0; i < region->nodes.count; i++) {
        const Node *node = region->nodes.at[i];
        for (int k = 0, count = relayout_operands(node); k < count; k++)
            spread(region, input_of(node, k));
        for (int k = 0; k < node->n_outputs; k++)
            spread(region, node->outputs[k]);
    }
}

/* Whether the value is channels-first only because of the Transposes and Reshapes just before it.
 */
static bool was_channels_last(const Match *m, Value *value)
{
    const Node *chain[MAX_CHAIN];
    for (int length = 0;
         length < MAX_CHAIN && value->producer && is_view_op(value->producer->op);) {
        View view;
        chain[length++] = value->producer;
        value = input_of(value->producer, 0);
        bool composed = view_start(m->model->symbols, value, &view);
        for (int i = length - 1; composed && i >= 0; i--)
            composed = view_apply(&view, chain[i]);
        if (composed && view_transpose(&view, TO_CHANNELS_LAST) && view_in_order(&view))
            return true;
    }
    return false;
}

/* Whether this user only puts the channels last again. */
static bool goes_channels_last(const Match *m, const Use *use)
{
    Value moved = {.shape.rank = IMAGE_RANK};
    View view;
    for (int i = 0; i < IMAGE_RANK; i++)
        moved.shape.dim[i] = dim_of(use->value, TO_CHANNELS_LAST[i]);
    bool composed = use == use->user->inputs && view_start(m->model->symbols, &moved, &view) &&
                    view_transpose(&view, TO_CHANNELS_FIRST);
    const Node *node = use->user;
    for (int i = 0; composed && node && is_view_op(node->op) && i < MAX_CHAIN; i++) {
        composed = view_apply(&view, node);
        if (composed && view_in_order(&view))
            return true;
        node = sole_user(node->outputs[0]);
    }
    return false;
}

typedef struct {
    bool channels_last, channels_first;
} Demand;

/* The layouts in which nodes outside the region read the value. A Shape takes either. */
static Demand outside_demand(const Region *region, const Value *value)
{
    Demand demand = {0};
    FOR_USES (use, value) {
        if (is_member(region, use->user) || use->user->op == OP_Shape)
            continue;
        if (goes_channels_last(region->m, use))
            demand.channels_last = true;
        else
            demand.channels_first = true;
    }
    return demand;
}

/* How many Transposes moving the region would save. */
static int saving(const Region *region)
{
    int saved = 0;
    for (size_t i = 0; i < region->entries.count; i++) {
        Value *entry = region->entries.at[i];
        if (moves_freely(entry) || (entry->tensor && entry->n_uses == 1))
            continue;
        if (rank_of(entry) != IMAGE_RANK)
            saved--;
        else if (was_channels_last(region->m, entry))
            saved += !outside_demand(region, entry).channels_first;
        else
            saved -= !outside_demand(region, entry).channels_last;
    }
    for (size_t i = 0; i < region->nodes.count; i++) {
        for (int k = 0; k < region->nodes.at[i]->n_outputs; k++) {
            const Value *value = region->nodes.at[i]->outputs[k];
            Demand demand = moves_freely(value) ? (Demand){0} : outside_demand(region, value);
            saved += demand.channels_last - demand.channels_first;
        }
    }
    return saved;
}

static Value *move_entry(Match *m, Value *value)
{
    Shape shape = {.rank = IMAGE_RANK};
    if (static_count(value) == 1)
        return value;
    for (int i = 0; i < IMAGE_RANK; i++)
        shape.dim[i] =
            IMAGE_RANK - i <= rank_of(value) ? dim_of(value, i - IMAGE_RANK) : size_of(m, 1);
    return emit_transpose(m, emit_reshape(m, value, shape), IMAGE_RANK, TO_CHANNELS_LAST);
}

/* Each old value becomes a Transpose of its twin. Normalization then cancels or prunes those, and
 * folds the ones on constants. */
static void move_node(Region *region, Node *node)
{
    Match *m = region->m;
    Value **inputs = NEW_ARRAY(m->job, Value *, MAX(node->n_inputs, RELAYOUT_MIN_INPUTS));
    emit_before(m, node);
    for (int i = 0, operands = relayout_operands(node); i < node->n_inputs; i++) {
        inputs[i] = input_of(node, i);
        if (i >= operands)
            continue;
        void **twin = map_pointer_slot(m->job, &region->moved, inputs[i]);
        if (*twin == inputs[i])
            *twin = move_entry(m, inputs[i]);
        inputs[i] = *twin;
    }
    const Node *moved = relayout_emit(m, node, inputs);
    for (int i = 0; i < node->n_outputs; i++) {
        Value *twin = moved->outputs[i];
        *map_pointer_slot(m->job, &region->moved, node->outputs[i]) = twin;
        replace(m, node->outputs[i], emit_transpose(m, twin, IMAGE_RANK, TO_CHANNELS_FIRST));
    }
}

static bool rewrite(Match *m)
{
    if (MEMO_FIND(m->memo, Flooded, m->root))
        return false;
    Region region = {.m = m};
    flood(&region, m->root);
    if (saving(&region) <= 0)
        return false;
    nodes_sort(&region.nodes);
    for (size_t i = 0; i < region.nodes.count; i++)
        move_node(&region, region.nodes.at[i]);
    return true;
}

const Rule rule_layout = {
    .name = "layout",
    .summary = "Removes the Transposes between NhwcConvs by staying channels-last",
    .stage = STAGE_LAYOUT,
    .needs = OP_NhwcConv,
    .is_cleanup = true,
    .rewrite = rewrite,
};
