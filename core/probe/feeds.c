/* Feeds for a model that came without any. */
#include "probe/feeds.h"
#include "io/io.h"
#include "request/options.h"

#define MAX_OPENINGS 8 /* runs that fill a cache; a model may take one token at a time */
#define LARGEST_MADE_SIZE 8

typedef enum { ANY_MODEL, WITH_CACHE, WITH_PADDING } Need;

typedef struct {
    const char *label;
    WantedSizes wanted;
    Padding padding;
    Need need;
    bool continues; /* from the cache of the scenario before it */
    bool typical;
} Scenario;

/* Unequal sizes, so that two axes taken for each other cannot go unnoticed. */
/* clang-format off */
static const Scenario scenarios[] = {
    {"single", {.batch = 1, .length = 5, .past = 3, .side = 8, .spread = 2}, .padding = PAD_NONE},
    {"batch", {.batch = 3, .length = 9, .past = 4, .side = 6, .spread = 4}, .padding = PAD_RIGHT},
    {"pair", {.batch = 2, .length = 11, .past = 5, .side = 7, .spread = 2}, .padding = PAD_HOLES},
    {"decoding step", {.batch = 2, .length = 1, .past = 6, .side = 8, .spread = 4},
     .padding = PAD_HOLES, .need = WITH_CACHE, .continues = true},
    {"short", {.batch = 3, .length = 7, .past = 0, .side = 4, .spread = 1}, .padding = PAD_LEFT},
    {"decoding step", {.batch = 3, .length = 1, .past = 7, .side = 4, .spread = 4},
     .padding = PAD_LEFT, .need = WITH_CACHE, .continues = true},
    {"one token", {.batch = 1, .length = 1, .past = 0, .side = 8, .spread = 4}, .padding = PAD_NONE},
    {"typical", {.batch = 1, .length = 128, .past = 0, .side = 32}, .typical = true},
    {"typical step", {.batch = 1, .length = 1, .past = 8, .side = 32, .spread = 127},
     .need = WITH_CACHE, .continues = true, .typical = true},
    {"typical batch", {.batch = 6, .length = 48, .past = 0, .side = 32},
     .padding = PAD_RIGHT, .need = WITH_PADDING, .typical = true},
};
/* clang-format on */

/* Each attempt at a scenario asks less of the model than the one before. */
typedef enum { AS_WISHED, EQUAL_SIZES, SMALL_VALUES, ATTEMPT_COUNT } Attempt;

typedef struct {
    OnnxfuseTryFeed try_feed;
    void *context;
    Job *job;
    Filler filler;

    bool has_switch, masked;
    FeedInputs feed_inputs;
    Sizes *sizes;
    const FeedInput *cache; /* the first that an output goes back into, or NULL */
    struct Buffer {
        void *bytes;
        size_t size;
    } * buffers; /* one for each inlet, shared by all feeds */

    const Scenario *scenario;
    Attempt attempt;
    int64_t cached; /* the length of the cache that the last feed left; 0 for none */
} Feeder;

static TensorType choose_shape(Feeder *feeder, const Value *input)
{
    int rank = rank_of(input) < 0 ? 1 : rank_of(input);
    int64_t *dims = NEW_ARRAY(feeder->job, int64_t, rank);
    for (int axis = 0; axis < rank; axis++) {
        const Sym *dim = axis < rank_of(input) ? input->shape.dim[axis] : NULL;
        dims[axis] = sizes_value(feeder->sizes, dim);
        if (dims[axis] < 0)
            dims[axis] = feeder->scenario->wanted.length;
    }
    return (TensorType){input->type, rank, dims};
}

static const OnnxfuseTensor *make_input(Feeder *feeder, const FeedInput *feed_input,
                                        struct Buffer *buffer)
{
    Job *job = feeder->job;
    TensorType type = choose_shape(feeder, feed_input->value);
    size_t size = type.type == DT_STRING ? sizeof(char *) : dtype_size(type.type);
    uint64_t count;
    if ((type.type != DT_STRING && !dtype_is_numeric(type.type)) ||
        !tensor_count_elements(type, &count) || count > INT32_MAX)
        job_fail(job, ONNXFUSE_MODEL_LIMIT,
                 "the input '%.200s' is too large to make up, or no tensor of numbers or strings",
                 feed_input->value->name);
    if (!buffer->bytes || buffer->size < count * size)
        *buffer = (struct Buffer){job_alloc(job, count, size), count * size};
    OnnxfuseTensor tensor = {feed_input->value->name, type.type,   (size_t)type.rank, type.dims,
                             buffer->bytes,           count * size};
    fill_input(&feeder->filler, feed_input, &tensor, (int64_t)count);
    return CLONE(job, &tensor);
}

static WantedSizes wish_of(const Scenario *scenario, Attempt attempt)
{
    WantedSizes wanted = scenario->wanted;
    if (attempt == AS_WISHED)
        return wanted;
    wanted.spread = 0;
    wanted.side = attempt == EQUAL_SIZES ? 32 : 224; /* which most vision models were made for */
    if (scenario->typical && wanted.length > 1)      /* the table of positions may be short */
        wanted.length = attempt == EQUAL_SIZES ? 32 : 8;
    if (attempt == SMALL_VALUES) {
        wanted.batch = 1;
        wanted.past = MAX(wanted.past, scenario->padding != PAD_LEFT);
    }
    return wanted;
}

static const char *label_of(const Feeder *feeder, bool opening)
{
    static const char *const paddings[] = {"", ", right padding", ", mask with holes",
                                           ", left padding"};
    const Scenario *scenario = feeder->scenario;
    bool empty =
        sizes_have_cache(feeder->sizes) && scenario->wanted.past == 0 && !scenario->typical;
    const char *branch = feeder->filler.switch_on ? ", switch on" : ", switch off";
    return job_format(feeder->job, "%s%s%s%s%s", scenario->label,
                      feeder->masked ? paddings[scenario->padding] : "",
                      empty ? ", empty cache" : "", feeder->has_switch ? branch : "",
                      opening ? ", opening" : "");
}

/* An opening only fills the cache. Padding on the right belongs to the tokens that come after it.
 */
static bool offer(Feeder *feeder, WantedSizes wanted, bool opening)
{
    const Scenario *scenario = feeder->scenario;
    const FeedInputs *feed_inputs = &feeder->feed_inputs;
    const OnnxfuseTensor **inputs =
        NEW_ARRAY(feeder->job, const OnnxfuseTensor *, feed_inputs->count);
    const char **carried = NEW_ARRAY(feeder->job, const char *, feed_inputs->count);
    Filler *filler = &feeder->filler;
    filler->padding = opening && scenario->padding == PAD_RIGHT ? PAD_NONE : scenario->padding;
    filler->size = MIN(wanted.side, LARGEST_MADE_SIZE);
    filler->small_values = feeder->attempt == SMALL_VALUES;
    sizes_choose(feeder->sizes, wanted);
    for (size_t i = 0; i < feed_inputs->count; i++) {
        inputs[i] = make_input(feeder, &feed_inputs->at[i], &feeder->buffers[i]);
        carried[i] = feeder->cached ? feed_inputs->at[i].next : NULL;
    }
    OnnxfuseFeed feed = {label_of(feeder, opening),
                         inputs,
                         feed_inputs->count,
                         .blind_rows = feeder->masked && scenario->padding == PAD_LEFT,
                         .typical = scenario->typical && !opening,
                         .carried = carried,
                         .positions = sizes_positions(feeder->sizes)};
    bool ran = feeder->try_feed(feeder->context, &feed);
    const FeedInput *cache = feeder->cache;
    feeder->cached = ran && cache ? sizes_value(feeder->sizes, cache->next_length) : 0;
    return ran;
}

/* Has the model fill its own cache. One that cannot start from an empty cache gets a random one. */
static bool offer_with_cache(Feeder *feeder, WantedSizes wanted)
{
    if (!feeder->scenario->continues || feeder->attempt != AS_WISHED || !wanted.past)
        feeder->cached = 0;
    for (int i = 0; feeder->cache && feeder->cached < wanted.past && i < MAX_OPENINGS; i++) {
        WantedSizes opening = wanted;
        opening.past = feeder->cached;
        opening.length = wanted.past - feeder->cached;
        if (!offer(feeder, opening, true))
            break;
    }
    wanted.past = feeder->cached > 0 ? feeder->cached : wanted.past;
    return offer(feeder, wanted, false);
}

/* Leaves only the branches that the switches choose, so that their demands hold for all. */
static void throw_switches(Feeder *feeder, Model *model)
{
    const Number setting = feeder->filler.switch_on;
    for (size_t i = 0; i < feeder->feed_inputs.count; i++) {
        Value *input = feeder->feed_inputs.at[i].value;
        int64_t dims[MAX_RANK];
        if (feeder->feed_inputs.at[i].role != ROLE_SWITCH || !dtype_is_numeric(input->type) ||
            !shape_to_ints(&input->shape, dims))
            continue;
        TensorType type = {input->type, rank_of(input), dims};
        value_replace(input,
                      facts_constant(model, tensor_from_numbers(&model->tensors, type, &setting)));
        feeder->has_switch = true;
    }
    if (!feeder->has_switch)
        return;
    facts_rebuild(model);
    FOR_NODES (node, model->graph) {
        Graph *branch = node->op == OP_If ? taken_branch(node) : NULL;
        if (!branch || branch->inputs.count || branch->opaque.count)
            continue;
        graph_hoist(branch);
        for (int i = 0; i < node->n_outputs; i++) {
            if (node->outputs[i])
                value_replace(node->outputs[i], input_of(branch->exit, i));
        }
    }
    graph_prune(model->graph);
    facts_rebuild(model);
}

static void trace_feed_inputs(FeedInputs *feed_inputs)
{
    for (size_t i = 0; i < feed_inputs->count; i++) {
        if (feed_inputs->at[i].role == ROLE_SWITCH)
            continue;
        feed_inputs->at[i] = (FeedInput){.value = feed_inputs->at[i].value};
        feed_input_trace(&feed_inputs->at[i]);
    }
}

static void survey_feed_inputs(Feeder *feeder)
{
    feeder->cache = NULL;
    feeder->masked = feeder->filler.has_ids = false;
    for (size_t i = feeder->feed_inputs.count; i--;) {
        const FeedInput *feed_input = &feeder->feed_inputs.at[i];
        feeder->cache = feed_input->next ? feed_input : feeder->cache;
        feeder->filler.has_ids |= feed_input->role == ROLE_INDEX;
        feeder->masked |= feed_input->role == ROLE_MASK || feed_input->role == ROLE_LENGTH;
    }
}

static void study(Feeder *feeder)
{
    Job *job = feeder->job;
    Model *model = model_load(job, job->request.input);
    for (const Pin *pin = job->request.options ? job->request.options->pins : NULL; pin;
         pin = pin->next)
        facts_pin(model, pin->name, pin->size);
    model_import(model);
    facts_rebuild(model);
    feeder->feed_inputs = feed_inputs_of(model);
    throw_switches(feeder, model);
    tie_dimensions(model, &feeder->feed_inputs);
    trace_feed_inputs(
        &feeder->feed_inputs); /* again, for the sizes of the tables as they now stand */
    feeder->sizes = feeder->filler.sizes = sizes_new(model, &feeder->feed_inputs);
    link_caches(model, &feeder->feed_inputs, feeder->sizes);
    survey_feed_inputs(feeder);
    feeder->buffers = NEW_ARRAY(job, struct Buffer, feeder->feed_inputs.count);
}

static bool applies(const Feeder *feeder, const Scenario *scenario)
{
    bool has_cache = sizes_have_cache(feeder->sizes);
    return scenario->need == WITH_CACHE     ? has_cache
           : scenario->need == WITH_PADDING ? feeder->masked && !has_cache
                                            : true;
}

static void offer_scenarios(Feeder *feeder)
{
    study(feeder);
    for (size_t i = 0; i < COUNT_OF(scenarios); i++) {
        feeder->scenario = &scenarios[i];
        feeder->attempt = applies(feeder, feeder->scenario) ? AS_WISHED : ATTEMPT_COUNT;
        while (feeder->attempt < ATTEMPT_COUNT &&
               !offer_with_cache(feeder, wish_of(feeder->scenario, feeder->attempt)))
            feeder->attempt++;
    }
}

static void make_feeds(Job *job, void *context)
{
    Feeder *feeder = context;
    feeder->job = feeder->filler.job = job;
    offer_scenarios(feeder);
    feeder->filler.switch_on = true;
    if (feeder->has_switch)
        offer_scenarios(feeder);
}

OnnxfuseStatus onnxfuse_make_feeds(const OnnxfuseJob *job, OnnxfuseTryFeed try_feed, void *context,
                                   OnnxfuseError *error)
{
    return job_run(job, error, make_feeds, &(Feeder){.try_feed = try_feed, .context = context});
}

/* False if a size that the model fixes, or that the options pin, is not the given one. */
static bool fix_sizes(Feeder *feeder, const OnnxfuseTensor *given)
{
    for (size_t i = 0; i < feeder->feed_inputs.count; i++) {
        const Value *input = feeder->feed_inputs.at[i].value;
        if (strcmp(input->name, given->name) != 0 || rank_of(input) != (int)given->rank)
            continue;
        for (int axis = 0; axis < rank_of(input); axis++) {
            if (static_dim(input, axis) >= 0 && static_dim(input, axis) != given->dims[axis])
                return false;
            sizes_fix(feeder->sizes, dim_of(input, axis), given->dims[axis]);
        }
    }
    return true;
}

void offer_step(Job *job, const StepRequest *step, OnnxfuseTryFeed try_feed, void *context)
{
    static const Scenario steps[] = {
        {"first step", {.batch = 1, .length = 12, .side = 8, .spread = 4}, .padding = PAD_NONE},
        {"later step", {.batch = 1, .length = 1, .side = 8, .spread = 4}, .padding = PAD_NONE}};
    Feeder feeder = {try_feed,
                     context,
                     job,
                     {job, .switch_on = step->is_later},
                     .scenario = &steps[step->is_later]};
    study(&feeder);
    for (size_t i = 0; i < step->n_given; i++) {
        if (!fix_sizes(&feeder, &step->given[i]))
            return;
    }
    while (feeder.attempt < ATTEMPT_COUNT &&
           !offer(&feeder, wish_of(feeder.scenario, feeder.attempt), false))
        feeder.attempt++;
}
