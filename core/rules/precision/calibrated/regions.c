/* A region is the nodes that hand codes to each other. It pays if its integer products save more
 * than it takes to quantize what comes in, and to dequantize what goes out. */
#include "rules/precision/calibrated/regions.h"

#include "base/text.h"
#include "rules/precision/calibrated/filters.h"
#include "rules/precision/layers.h"
#include "target/cost.h"

#define LEAST_SPEEDUP 1.25 /* of a region: about what the form without data would give it */
#define LEAST_SAVING 0.05  /* of the whole model's time */
#define BYTE_POOL_OPSET 12

typedef struct Set {
    struct Set *parent;
} Set;

typedef struct {
    Set set; /* first, so that a region is found from it */
    Cost before, after;
} Region;

typedef struct {
    const Node *node;
    const Layer *layer; /* of a Conv */
    Value *result;
    bool is_needed;
} Member;

typedef struct {
    Region region;
    Set group;
    Member *maker;
    size_t n_member_reads;
    bool is_priced, is_told;
} Image;

typedef struct {
    Match *m;
    const OnnxfuseSurvey *survey;
    Memo images;
    VEC(Member *) members;
    Map group_numbers;
} Surveyor;

static Set *root_of(Set *set)
{
    while (set->parent)
        set = set->parent->parent ? (set->parent = set->parent->parent) : set->parent;
    return set;
}

static void join(Set *a, Set *b)
{
    if (root_of(a) != root_of(b))
        root_of(b)->parent = root_of(a);
}

static Image *image_of(Surveyor *surveyor, const Value *value)
{
    return MEMO(surveyor->m->job, &surveyor->images, Image, value);
}

static Region *region_of(Surveyor *surveyor, const Value *value)
{
    return (Region *)root_of(&image_of(surveyor, value)->region.set);
}

static int n_images_read(const Node *node)
{
    return node->op == OP_Conv ? 1 : node->n_inputs;
}

/* A signal has loud and quiet parts, which no fixed grid suits. */
static bool filters_image(const Node *conv)
{
    const Value *x = input_of(conv, CONV_X), *weights = input_of(conv, CONV_WEIGHTS);
    const Value *bias = input_of(conv, CONV_BIAS);
    int64_t count = static_dim(weights, 0), groups = attr_int(conv, "group", 1);
    int n_sides = 0;
    for (int axis = 2; axis < rank_of(x); axis++)
        n_sides += static_dim(x, axis) != 1;
    return n_sides > 1 && weights->type == DT_FLOAT && static_count(weights) > 0 && groups > 0 &&
           count % groups == 0 && static_dim(x, 1) % groups == 0 &&
           static_dim(x, 1) / groups == static_dim(weights, 1) &&
           static_count(weights) / count <= MOST_TERMS &&
           (!bias || (bias->tensor && bias->type == DT_FLOAT && static_count(bias) == count));
}

bool can_take_codes(const Node *node)
{
    if (node->op != OP_Conv && node->op != OP_Add && node->op != OP_MaxPool &&
        node->op != OP_Concat)
        return false;
    const Value *first = input_of(node, 0), *result = node->outputs[0];
    for (int i = 0; i < n_images_read(node); i++) {
        if (!can_have_codes(input_of(node, i)) || rank_of(input_of(node, i)) != rank_of(result))
            return false;
    }
    if (!can_have_codes(result) || !can_have_codes(clamped_result(node).value))
        return false;
    switch (node->op) {
    case OP_Conv: return filters_image(node);
    case OP_Add: return static_dim(first, 1) == static_dim(input_of(node, 1), 1);
    case OP_MaxPool: return node->graph->model->opset >= BYTE_POOL_OPSET && !output_of(node, 1);
    default: return normal_axis(attr_int(node, "axis", 0), rank_of(result)) == 1;
    }
}

bool is_calibrated(const Match *m, const Node *conv)
{
    return (m->context || plan_has(m->plan, CHOICE_MEANS, text_or_empty(conv->outputs[0]->name))) &&
           can_take_codes(conv);
}

static bool reads_codes(Surveyor *surveyor, const Node *node)
{
    int count = 0;
    for (int i = 0; i < node->n_inputs; i++)
        count += image_of(surveyor, input_of(node, i))->maker != NULL;
    return node->op == OP_Add ? count > 0 : count == node->n_inputs;
}

/* Where the facts lose a side at a pool, all later layers would be priced as tiny. */
static void estimate_pooled_sides(const Node *pool)
{
    const Value *x = input_of(pool, 0), *y = pool->outputs[0];
    for (int axis = 2; y && axis < rank_of(y) && rank_of(x) == rank_of(y); axis++) {
        int64_t stride = attr_entry(pool, "strides", axis - 2, 1);
        if (stride > 0)
            usual_size_is(dim_of(y, axis), sym_floor_div(dim_of(x, axis), stride));
    }
}

static void find_members(Surveyor *surveyor)
{
    Match silent = *surveyor->m;
    silent.site = NULL;
    FOR_NODES (node, silent.model->graph) {
        job_tick(silent.job);
        if (node->op == OP_MaxPool || node->op == OP_AveragePool)
            estimate_pooled_sides(node);
        if (!can_take_codes(node))
            continue;
        silent.root = node;
        bool computes = node->op == OP_Conv || node->op == OP_Add;
        Member member = {node, node->op == OP_Conv ? layer_at(&silent, CONV_WEIGHTS) : NULL,
                         .result = computes ? clamped_result(node).value : node->outputs[0]};
        if (node->op == OP_Conv ? !member.layer : !reads_codes(surveyor, node))
            continue;
        Member *kept = image_of(surveyor, member.result)->maker = CLONE(silent.job, &member);
        PUSH(silent.job, &surveyor->members, kept);
    }
}

/* A sum that no later layer takes as codes is better left in float. */
static void join_needed(Surveyor *surveyor)
{
    for (size_t i = surveyor->members.count; i--;) {
        Member *member = surveyor->members.at[i];
        Image *result = image_of(surveyor, member->result);
        member->is_needed = member->layer || result->n_member_reads;
        for (int k = 0; member->is_needed && k < n_images_read(member->node); k++) {
            Image *operand = image_of(surveyor, input_of(member->node, k));
            operand->n_member_reads++;
            join(&operand->region.set, &result->region.set);
            if (member->node->op == OP_Add || member->node->op == OP_MaxPool)
                join(&operand->group, &result->group);
        }
    }
}

/* Each sum is scaled and rounded in a pass of its own. A depthwise layer waits for memory, and is
 * no faster in integers. */
static Cost integer_cost(const Member *member)
{
    const Tensor *weights = member->layer->tensor;
    Work work = {.of[UNIT_STREAMED_BYTE] = 3 * sizeof(int32_t)};
    work.of[weights->dims[1] > 1 ? UNIT_INTEGER_PRODUCT : UNIT_CONVOLUTION] =
        (double)terms_of(member->node, weights);
    return repeated_cost(member->result->shape, work);
}

/* A float image changes its layout on both sides of its conversion. */
static void price_border(Surveyor *surveyor, const Value *value)
{
    const Work conversion = {.of[UNIT_TRANSPOSED_BYTE] = sizeof(float) + 1,
                             .of[UNIT_STREAMED_BYTE] = 3 * sizeof(float) + 1};
    Image *image = image_of(surveyor, value);
    Region *region = region_of(surveyor, value);
    bool is_inner = image->maker && image->n_member_reads == value->n_uses;
    if (!is_inner && !image->is_priced)
        region->after = cost_plus(region->after, 1, repeated_cost(value->shape, conversion));
    image->is_priced = true;
}

static void price(Surveyor *surveyor, const Member *member)
{
    Region *region = region_of(surveyor, member->result);
    if (member->layer) {
        region->before = cost_plus(region->before, 1, node_cost(member->node));
        region->after = cost_plus(region->after, 1, integer_cost(member));
    }
    for (int i = 0; i < n_images_read(member->node); i++)
        price_border(surveyor, input_of(member->node, i));
    price_border(surveyor, member->result);
}

static bool pays(const Match *m, const Region *region)
{
    return m->forced || least_speedup(m->target, &region->after, &region->before) >= LEAST_SPEEDUP;
}

static double seconds_saved(const Match *m, const Member *member)
{
    Cost before = node_cost(member->node), after = integer_cost(member);
    return MAX(typical_seconds(m->target, &before) - typical_seconds(m->target, &after), 0);
}

/* Gives the seconds that the others save. */
static double drop_unprofitable(Surveyor *surveyor)
{
    double saved = 0;
    for (size_t i = 0; i < surveyor->members.count; i++) {
        if (surveyor->members.at[i]->is_needed)
            price(surveyor, surveyor->members.at[i]);
    }
    for (size_t i = 0; i < surveyor->members.count; i++) {
        Member *member = surveyor->members.at[i];
        member->is_needed &= pays(surveyor->m, region_of(surveyor, member->result));
        saved += member->is_needed && member->layer ? seconds_saved(surveyor->m, member) : 0;
    }
    return saved;
}

static const char *rectified_addend(Surveyor *surveyor, const Value *value)
{
    const Node *sum = sole_user(value);
    if (!sum || sum->op != OP_Add || !can_take_codes(sum) || clamped_result(sum).least < 0)
        return NULL;
    const Value *other = other_input(sum, value);
    return image_of(surveyor, other)->maker || other->n_uses > 1 ? other->name : NULL;
}

static void tell_value(Surveyor *surveyor, const Value *value)
{
    Job *job = surveyor->m->job;
    Image *image = image_of(surveyor, value);
    if (image->is_told)
        return;
    image->is_told = true;
    void **number = map_pointer_slot(job, &surveyor->group_numbers, root_of(&image->group));
    if (!*number)
        *number = CLONE(job, &surveyor->group_numbers.count);
    OnnxfuseRanged ranged = {value->name, *(size_t *)*number, rectified_addend(surveyor, value)};
    surveyor->survey->visit_value(surveyor->survey->context, &ranged);
}

static void tell(Surveyor *surveyor, const Member *member)
{
    const Node *node = member->node;
    for (int i = 0; i < n_images_read(node); i++)
        tell_value(surveyor, input_of(node, i));
    tell_value(surveyor, member->result);
    if (member->layer)
        surveyor->survey->visit_layer(
            surveyor->survey->context,
            &(OnnxfuseCalibratedLayer){node->outputs[0]->name, input_of(node, CONV_X)->name,
                                       member->layer->listed->name,
                                       seconds_saved(surveyor->m, member)});
}

void survey_regions(Match *m, const OnnxfuseSurvey *survey)
{
    Surveyor *surveyor = MEMO(m->job, m->job_memo, Surveyor, m->model);
    if (surveyor->m)
        return;
    *surveyor = (Surveyor){m, .survey = survey};
    find_members(surveyor);
    join_needed(surveyor);
    Cost whole = graph_cost(m->model->graph);
    if (drop_unprofitable(surveyor) < LEAST_SAVING * typical_seconds(m->target, &whole) &&
        !m->forced)
        return;
    for (size_t i = 0; i < surveyor->members.count; i++) {
        if (surveyor->members.at[i]->is_needed)
            tell(surveyor, surveyor->members.at[i]);
    }
}
