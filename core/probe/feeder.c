#include "probe/feeder.h"

#include "io/io.h"
#include "request/options.h"

#define LARGEST_MADE_SIZE 8
#define USUAL_ITEMS 3
#define LARGEST_DEFAULT 65536   /* elements; a larger one is left as it is */
#define LARGEST_FOR_SIGNALS 2e7 /* elements in the largest inner value */

static TensorType choose_shape(Feeder *feeder, const FeedInput *feed_input)
{
    const Value *input = feed_input->value;
    int rank = rank_of(input) < 0 ? 1 : rank_of(input);
    int64_t *dims = NEW_ARRAY(feeder->job, int64_t, rank);
    if (feed_input->fallback && rank_of(input) < 0)
        return tensor_type(feed_input->fallback);
    for (int axis = 0; axis < rank; axis++) {
        const Sym *dim = axis < rank_of(input) ? input->shape.dim[axis] : NULL;
        dims[axis] = sizes_value(feeder->sizes, dim);
        if (dims[axis] < 0)
            dims[axis] = feeder->scenario->wanted.length;
    }
    return (TensorType){input->type, rank, dims};
}

/* With room for its elements, which it counts. */
static OnnxfuseTensor make_tensor(Job *job, const char *name, TensorType type, Buffer *buffer,
                                  int64_t *count)
{
    size_t size = type.type == DT_STRING ? sizeof(char *) : dtype_size(type.type);
    uint64_t elements;
    if ((type.type != DT_STRING && !dtype_is_numeric(type.type)) ||
        !tensor_count_elements(type, &elements) || elements > INT32_MAX)
        job_fail(job, ONNXFUSE_MODEL_LIMIT,
                 "the input '%.200s' is too large to generate, or holds no numbers or strings",
                 name);
    if (!buffer->bytes || buffer->size < elements * size)
        *buffer = (Buffer){job_alloc(job, elements, size), elements * size};
    *count = (int64_t)elements;
    return (OnnxfuseTensor){name,      type.type,     (size_t)type.rank,
                            type.dims, buffer->bytes, .bytes = elements * size};
}

/* Its elements will be those of an earlier step. */
static bool is_given(const Feeder *feeder, const char *name)
{
    for (size_t i = 0; i < feeder->n_given; i++) {
        if (strcmp(feeder->given[i].name, name) == 0)
            return true;
    }
    return false;
}

static OnnxfuseTensor make_filled(Feeder *feeder, const FeedInput *feed_input, TensorType type,
                                  Buffer *buffer)
{
    int64_t count;
    OnnxfuseTensor tensor = make_tensor(feeder->job, feed_input->value->name, type, buffer, &count);
    if (tensor.type == DT_STRING || !is_given(feeder, tensor.name))
        fill_input(&feeder->filler, feed_input, &tensor, count);
    return tensor;
}

static OnnxfuseTensor make_sequence(Feeder *feeder, const FeedInput *feed_input)
{
    int64_t wished = feeder->attempt == AS_WISHED ? feeder->scenario->wanted.batch : USUAL_ITEMS;
    int64_t count = MAX(feed_input->items, wished);
    OnnxfuseTensor *items = NEW_ARRAY(feeder->job, OnnxfuseTensor, count);
    for (int64_t i = 0; i < count; i++)
        items[i] = make_filled(feeder, feed_input, choose_shape(feeder, feed_input), &(Buffer){0});
    return (OnnxfuseTensor){feed_input->value->name, .rank = items->rank,
                            .dims = items->dims,     .kind = ONNXFUSE_SEQUENCE,
                            .parts = items,          .n_parts = (size_t)count};
}

static OnnxfuseTensor make_map(Feeder *feeder, const FeedInput *feed_input)
{
    const char *name = feed_input->value->name;
    OnnxfuseTensor *parts = NEW_ARRAY(feeder->job, OnnxfuseTensor, 2);
    int64_t *length = NEW(feeder->job, int64_t), count;
    size_t listed =
        feed_input->key_type == DT_STRING ? feed_input->words.count : feed_input->landmarks.count;
    *length = listed ? (int64_t)listed : feeder->scenario->wanted.length;
    parts[0] = make_tensor(feeder->job, name, (TensorType){feed_input->key_type, 1, length},
                           &(Buffer){0}, &count);
    fill_keys(feed_input, &parts[0], count);
    parts[1] = make_filled(feeder, feed_input, (TensorType){feed_input->value->type, 1, length},
                           &(Buffer){0});
    return (OnnxfuseTensor){name,           .rank = 1,   .dims = length, .kind = ONNXFUSE_MAP,
                            .parts = parts, .n_parts = 2};
}

static const OnnxfuseTensor *make_input(Feeder *feeder, const FeedInput *feed_input, Buffer *buffer)
{
    OnnxfuseTensor input =
        feed_input->kind == ONNXFUSE_SEQUENCE ? make_sequence(feeder, feed_input)
        : feed_input->kind == ONNXFUSE_MAP
            ? make_map(feeder, feed_input)
            : make_filled(feeder, feed_input, choose_shape(feeder, feed_input), buffer);
    input.stays_wide =
        feed_input->fallback || feed_input->is_optional || value_is_output(feed_input->value);
    return CLONE(feeder->job, &input);
}

/* Another list of sizes or axes would hardly ever fit the graph. */
static bool may_override(const FeedInput *feed_input)
{
    const Tensor *fallback = feed_input->fallback;
    return fallback && fallback->count <= LARGEST_DEFAULT && dtype_is_numeric(fallback->type) &&
           (feed_input->role != ROLE_SIZE || fallback->count == 1);
}

static bool is_fed(const Feeder *feeder, const FeedInput *feed_input)
{
    if (!feed_input->fallback || feed_input->role == ROLE_SWITCH)
        return !feed_input->is_absent;
    return feeder->scenario->need == WITH_DEFAULTS && may_override(feed_input) &&
           (feed_input->role != ROLE_SIZE || feeder->attempt == AS_WISHED);
}

/* A classifier averages quantization errors over its image, so a thumbnail overstates them. */
static bool needs_whole_pictures(const Feeder *feeder)
{
    const OnnxfuseOptions *options = feeder->job->request.options;
    return options && option_is_set(options, OPTION_PRECISION);
}

WantedSizes feeder_wish(const Feeder *feeder)
{
    const Scenario *scenario = feeder->scenario;
    Attempt attempt = feeder->attempt;
    WantedSizes wanted = scenario->wanted;
    wanted.whole_pictures = attempt == AS_WISHED && needs_whole_pictures(feeder);
    if (attempt == AS_WISHED)
        return wanted;
    wanted.spread = 0;
    wanted.side = attempt == EQUAL_SIZES ? 32 : 224; /* which most vision models were made for */
    if (scenario->typical && attempt == EQUAL_SIZES) /* it may have been too slow */
        wanted.side = scenario->wanted.side / 2;
    wanted.signal_share *= attempt == EQUAL_SIZES ? 2 : 7;
    if (scenario->typical && wanted.length > 1) /* the table of positions may be short */
        wanted.length = attempt == EQUAL_SIZES ? 32 : 8;
    if (attempt == SMALL_VALUES) {
        wanted.batch = 1;
        wanted.past = MAX(wanted.past, scenario->padding != PAD_LEFT);
    }
    return wanted;
}

static Padding padding_of(const Feeder *feeder)
{
    Padding padding = feeder->scenario->padding;
    return padding && feeder->counts_mask ? PAD_RIGHT : padding;
}

static const char *label_of(const Feeder *feeder, WantedSizes wanted, bool opening)
{
    static const char *const paddings[] = {"", ", right padding", ", mask with holes",
                                           ", left padding"};
    const Scenario *scenario = feeder->scenario;
    bool empty = sizes_have_cache(feeder->sizes) && !wanted.past && !scenario->typical && !opening;
    const char *round =
        feeder->filler.round ? job_format(feeder->job, " %d", (int)feeder->filler.round + 1) : "";
    return job_format(feeder->job, "%s%s%s%s%s%s", scenario->label, round,
                      feeder->masked ? paddings[padding_of(feeder)] : "",
                      empty ? ", empty cache" : "", feeder->switches, opening ? ", opening" : "");
}

static ValueChoice values_of(const Feeder *feeder)
{
    Need need = feeder->scenario->need;
    if (feeder->attempt == SMALL_VALUES)
        return VALUES_SMALL;
    if (need != WITH_RARE_VALUES && need != WITH_DEFAULTS)
        return VALUES_USUAL;
    return feeder->attempt == AS_WISHED ? VALUES_OUTLANDISH : VALUES_RARE;
}

/* Without a mask or a cache, the scenarios differ in little but their sizes. */
static OnnxfuseFeedWorth worth_of(const Feeder *feeder)
{
    const Scenario *scenario = feeder->scenario;
    const Demand *margin = scenario->wanted.margin;
    if (margin)
        return margin->is_luxury ? ONNXFUSE_FEED_SPARE : ONNXFUSE_FEED_USEFUL;
    bool repeats = scenario->need == ANY_MODEL && !scenario->basic && !feeder->masked &&
                   !sizes_have_cache(feeder->sizes);
    return repeats ? ONNXFUSE_FEED_SPARE : ONNXFUSE_FEED_NEEDED;
}

static bool is_tentative(const Feeder *feeder)
{
    const Scenario *scenario = feeder->scenario;
    return scenario->wanted.margin || scenario->need == WITH_RARE_VALUES ||
           scenario->need == WITH_DEFAULTS || feeder->combination >= FULL_COMBINATIONS;
}

static bool is_typical(const Feeder *feeder)
{
    return feeder->scenario->typical ||
           (feeder->scenario->is_first && sizes_have_only_batches(feeder->sizes));
}

bool feeder_makes(const Feeder *feeder, const FeedInput *feed_input)
{
    return is_fed(feeder, feed_input) && !is_given(feeder, feed_input->value->name);
}

void feeder_choose_sizes(Feeder *feeder, WantedSizes wanted)
{
    const int64_t smallest_share = 64;
    sizes_choose(feeder->sizes, wanted);
    while (wanted.signal_share && wanted.signal_share < smallest_share &&
           !sizes_have_tokens(feeder->sizes) &&
           sizes_largest_value(feeder->sizes) > LARGEST_FOR_SIGNALS) {
        wanted.signal_share *= 2;
        sizes_choose(feeder->sizes, wanted);
    }
}

static void note_run(Feeder *feeder, bool ran)
{
    const FeedInput *cache = feeder->cache;
    feeder->cached = ran && cache ? sizes_value(feeder->sizes, cache->next_length) : 0;
    for (size_t i = 0; ran && i < feeder->margins.count; i++)
        feeder->passed[i] |= sizes_meet(feeder->sizes, &feeder->margins.at[i]);
}

/* Padding on the right belongs to the tokens that come after an opening. */
bool feeder_offer(Feeder *feeder, WantedSizes wanted, bool opening)
{
    const FeedInputs *feed_inputs = &feeder->feed_inputs;
    const OnnxfuseTensor **inputs =
        NEW_ARRAY(feeder->job, const OnnxfuseTensor *, feed_inputs->count);
    const char **carried = NEW_ARRAY(feeder->job, const char *, feed_inputs->count);
    Filler *filler = &feeder->filler;
    size_t count = 0;
    filler->padding = opening && padding_of(feeder) == PAD_RIGHT ? PAD_NONE : padding_of(feeder);
    filler->size = MIN(wanted.side, LARGEST_MADE_SIZE);
    filler->values = values_of(feeder);
    filler->period = 1;
    feeder_choose_sizes(feeder, wanted);
    for (size_t i = 0; i < feed_inputs->count; i++) {
        if (!is_fed(feeder, &feed_inputs->at[i]))
            continue;
        carried[count] = feeder->cached ? feed_inputs->at[i].next : NULL;
        inputs[count++] = make_input(feeder, &feed_inputs->at[i], &feeder->buffers[i]);
    }
    OnnxfuseFeed feed = {label_of(feeder, wanted, opening),
                         inputs,
                         count,
                         .blind_rows =
                             feeder->masked && feeder->attends && padding_of(feeder) == PAD_LEFT,
                         .typical = is_typical(feeder) && !opening,
                         .carried = carried,
                         .positions = sizes_positions(feeder->sizes),
                         .worth = worth_of(feeder),
                         .tentative = is_tentative(feeder)};
    bool ran = feeder->try_feed(feeder->context, &feed);
    note_run(feeder, ran);
    return ran;
}

static void trace_feed_inputs(FeedInputs *feed_inputs)
{
    for (size_t i = 0; i < feed_inputs->count; i++) {
        if (feed_inputs->at[i].role != ROLE_SWITCH)
            feed_input_trace(&feed_inputs->at[i]);
    }
}

static void survey_feed_inputs(Feeder *feeder)
{
    for (size_t i = feeder->feed_inputs.count; i--;) {
        const FeedInput *feed_input = &feeder->feed_inputs.at[i];
        feeder->has_defaults |= may_override(feed_input) && feed_input->role != ROLE_SWITCH;
        if (feed_input->fallback || feed_input->is_absent)
            continue;
        feeder->cache = feed_input->next ? feed_input : feeder->cache;
        feeder->filler.has_ids |= feed_input->role == ROLE_INDEX;
        feeder->masked |= feed_input->role == ROLE_MASK || feed_input->role == ROLE_LENGTH;
        feeder->counts_mask |= feed_input->role == ROLE_MASK && feed_input->gives_lengths;
        feeder->has_rare_values |= has_rare_values(feed_input);
    }
}

/* Whether a mask can leave some Softmax without keys, however that is spelled. */
static bool may_attend(const Model *model)
{
    for (Op op = 0; op < OP_COUNT; op++) {
        if (model->n_nodes_of[op] && (op_has(op, ATTENDS | EXPONENTIAL) || op == OP_Softmax ||
                                      op == OP_LogSoftmax || op == OP_Unknown))
            return true;
    }
    return false;
}

void feeder_study(Feeder *feeder)
{
    Job *job = feeder->job;
    Model *model = model_load(job, job->request.input);
    FeedInputs *feed_inputs = &feeder->feed_inputs;
    for (const Pin *pin = job->request.options ? job->request.options->pins : NULL; pin;
         pin = pin->next)
        facts_pin(model, pin->name, pin->size);
    model_import(model);
    *feed_inputs = feed_inputs_unwrap(model);
    facts_rebuild(model);
    trace_feed_inputs(feed_inputs);
    switches_find(feed_inputs);
    feeder->switches = switches_throw(model, feed_inputs, feeder->combination);
    tie_dimensions(model, feed_inputs);
    trace_feed_inputs(feed_inputs); /* again, for the sizes of the tables as they now stand */
    feeder->margins = margins_of(model);
    feeder->passed = NEW_ARRAY(job, bool, feeder->margins.count);
    feeder->sizes = feeder->filler.sizes = sizes_new(model, feed_inputs);
    link_caches(model, feed_inputs, feeder->sizes);
    survey_feed_inputs(feeder);
    feeder->attends = may_attend(model);
    feeder->buffers = NEW_ARRAY(job, Buffer, feed_inputs->count);
}
