/* The links say which inputs are states and caches. What the graph does with each other input says
 * the rest. It reads the originals, in which no fused operator hides that. */
#include "generator/generator.h"

#include "base/text.h"
#include "probe/feeds.h"

_Static_assert(MAX_CACHE_RANK == MAX_RANK, "a wire holds any shape that the facts follow");

typedef struct {
    const GeneratorRequest *request;
    Part part;
    const Wire *later_mask; /* for a first step, if the later one has it */
    Model *model;
    FeedInputs inputs;
    StepWiring step; /* with a wire for each of `inputs` */
    const Value *tokens;
    int64_t vocabulary;
} Wirer;

static const char *file_of(const Wirer *wirer)
{
    return basename(wirer->request->originals[wirer->part]);
}

static _Noreturn void refuse_input(const Wirer *wirer, const Value *input, const char *fault)
{
    REFUSE(wirer->model->job, "the input '%.200s' of '%.200s' %s", input->name, file_of(wirer),
           fault);
}

static const char *linked_output(const Wirer *wirer, Part from, const Value *input)
{
    const GeneratorRequest *request = wirer->request;
    for (const PartLink *link = request->links; link < request->links + request->n_links; link++) {
        if (link->from == from && link->to == wirer->part && text_equal(link->input, input->name))
            return link->output;
    }
    return NULL;
}

static bool picks_among(const FeedInput *input, int64_t count)
{
    for (size_t i = 0; input->role == ROLE_INDEX && i < input->tables.count; i++) {
        if (input->tables.at[i].rows && sym_is(input->tables.at[i].rows, count))
            return true;
    }
    return false;
}

/* The tokens pick rows of a table, and the logits have a column for each of its rows. */
static void find_tokens_and_logits(Wirer *wirer)
{
    const Graph *graph = wirer->model->graph;
    int found = 0;
    for (size_t i = 0; i < wirer->inputs.count; i++) {
        const FeedInput *input = &wirer->inputs.at[i];
        for (int k = 0; rank_of(input->value) == 2 && k < graph->exit->n_inputs; k++) {
            const Value *output = input_of(graph->exit, k);
            job_tick(wirer->model->job);
            if (rank_of(output) != 3 || !picks_among(input, static_dim(output, -1)))
                continue;
            found++;
            wirer->tokens = input->value;
            wirer->vocabulary = static_dim(output, -1);
            wirer->step.logits = graph->proto->output[k]->name;
        }
    }
    if (found != 1)
        REFUSE(wirer->model->job,
               "'%.200s' must have one input of tokens and one output of logits over the same "
               "vocabulary, but it has %d such pairs",
               file_of(wirer), found);
}

static bool reads_marked(const Node *node, const Value *origin, uint64_t mark)
{
    if (node->op == OP_Shape || node->op == OP_Size)
        return false;
    for (int i = 0; i < node->n_inputs; i++) {
        const Value *input = input_of(node, i);
        if (input == origin || (input && input->producer && input->producer->visit == mark))
            return true;
    }
    for (int i = 0; i < node->n_bodies; i++) {
        for (const Node *inner = node->bodies[i]->first; inner; inner = inner->next) {
            if (reads_marked(inner, origin, mark))
                return true;
        }
    }
    return false;
}

/* Marks the nodes that the elements of `origin` reach. */
static uint64_t mark_readers(Model *model, const Value *origin)
{
    uint64_t mark = model_new_visit(model);
    FOR_NODES (node, model->graph) {
        job_tick(model->job);
        if (reads_marked(node, origin, mark))
            node->visit = mark;
    }
    return mark;
}

static void measure_empty_cache(const Wirer *wirer, const Value *input, Wire *wire)
{
    int lengths = 0;
    wire->empty[0] = 1;
    for (int axis = 1; axis < wire->rank; axis++) {
        wire->empty[axis] = MAX(static_dim(input, axis), 0);
        lengths += static_dim(input, axis) < 0;
    }
    if (lengths != 1)
        refuse_input(wirer, input,
                     "is a KV cache, but does not have exactly one dynamic sequence length");
}

/* It has no source if no link leads to it. A cache that no token changes is a fixed one. */
static void wire_by_link(const Wirer *wirer, const Value *input, uint64_t reads_tokens, Wire *wire)
{
    wire->role = WIRE_STATES;
    if ((wire->source = linked_output(wirer, PART_ENCODER, input)))
        return;
    bool takes_first = !wirer->request->originals[PART_FIRST];
    wire->next = linked_output(wirer, PART_LATER, input);
    wire->source = takes_first ? wire->next : linked_output(wirer, PART_FIRST, input);
    if (!wire->source)
        return;
    const Node *maker = wire->next ? part_output(wirer->model, wire->next)->producer : NULL;
    wire->role = maker && maker->visit == reads_tokens ? WIRE_CACHE : WIRE_FIXED_CACHE;
    if (wire->role == WIRE_CACHE &&
        (wire->rank < 2 || !sym_equal(dim_of(input, 0), dim_of(wirer->tokens, 0))))
        refuse_input(wirer, input, "is a KV cache whose first axis is not the batch");
    if (takes_first)
        measure_empty_cache(wirer, input, wire);
}

static bool is_length_of_source(const Wirer *wirer, const Sym *length)
{
    for (size_t i = 0; i < wirer->inputs.count; i++) {
        const Value *input = wirer->inputs.at[i].value;
        const Wire *wire = &wirer->step.wires[i];
        for (int axis = 1; wire->source && wire->role != WIRE_CACHE && axis < wire->rank; axis++) {
            if (sym_equal(dim_of(input, axis), length))
                return true;
        }
    }
    return false;
}

static bool is_whole(const Value *value)
{
    return value->type == DT_INT64 || value->type == DT_INT32;
}

static bool is_proved_mask(const FeedInput *input)
{
    return rank_of(input->value) == 2 && input->role == ROLE_MASK;
}

/* A mask that is only multiplied with, or summed, is traced as any other whole numbers. */
static bool may_be_mask(const FeedInput *input)
{
    return is_proved_mask(input) ||
           (rank_of(input->value) == 2 && input->role == ROLE_DATA && is_whole(input->value));
}

/* A later step's mask covers the cache. A first step's has the shape of its positions. */
static bool masks_tokens(const Wirer *wirer, const FeedInput *input, bool is_per_token)
{
    if (!is_per_token || wirer->part != PART_FIRST)
        return !is_per_token;
    return is_proved_mask(input) ||
           (wirer->later_mask && text_equal(wirer->later_mask->name, input->value->name));
}

static WireRole role_by_use(const Wirer *wirer, const FeedInput *input)
{
    const Value *value = input->value;
    if (value == wirer->tokens)
        return WIRE_TOKENS;
    if (input->role == ROLE_SWITCH && value->type == DT_BOOL)
        return WIRE_SWITCH;
    bool is_per_token =
        rank_of(value) > 0 && sym_equal(dim_of(value, -1), dim_of(wirer->tokens, 1));
    if (rank_of(value) == 1 && is_whole(value) && is_per_token)
        return WIRE_SLOTS;
    if (may_be_mask(input)) {
        if (is_length_of_source(wirer, dim_of(value, 1)))
            return WIRE_SOURCE_MASK;
        if (masks_tokens(wirer, input, is_per_token))
            return WIRE_MASK;
    }
    if (rank_of(value) == 2 && is_whole(value) && is_per_token)
        return WIRE_POSITIONS;
    refuse_input(wirer, value,
                 "is none of tokens, positions, a mask, the encoder's hidden states or a KV cache");
}

static void wire_inputs(Wirer *wirer)
{
    uint64_t reads_tokens = mark_readers(wirer->model, wirer->tokens);
    const char *holders[WIRE_ROLE_COUNT] = {0};
    for (size_t i = 0; i < wirer->inputs.count; i++) {
        const Value *input = wirer->inputs.at[i].value;
        wirer->step.wires[i] = (Wire){input->name, .type = input->type, .rank = rank_of(input)};
        wire_by_link(wirer, input, reads_tokens, &wirer->step.wires[i]);
    }
    for (size_t i = 0; i < wirer->inputs.count; i++) {
        Wire *wire = &wirer->step.wires[i];
        if (wire->source)
            continue;
        wire->role = role_by_use(wirer, &wirer->inputs.at[i]);
        if (holders[wire->role])
            refuse_input(wirer, wirer->inputs.at[i].value,
                         job_format(wirer->model->job, "cannot be told apart from '%.200s'",
                                    holders[wire->role]));
        holders[wire->role] = wire->name;
    }
}

static FeedInputs required_inputs_of(Model *model)
{
    FeedInputs inputs = {0};
    for (size_t i = 0; i < model->graph->inputs.count; i++) {
        FeedInput input = {.value = model->graph->inputs.at[i]};
        if (input.value->initializer)
            continue;
        feed_input_trace(&input);
        PUSH(model->job, &inputs, input);
    }
    switches_find(&inputs);
    return inputs;
}

static Wirer wire_step(Job *job, const GeneratorRequest *request, Part part, const Wire *later_mask)
{
    Wirer wirer = {request, part, later_mask, .model = part_load(job, request->originals[part])};
    wirer.inputs = required_inputs_of(wirer.model);
    for (size_t i = 0; i < wirer.inputs.count; i++) {
        if (wirer.inputs.at[i].role == ROLE_SWITCH && wirer.inputs.at[i].value->type == DT_BOOL)
            part_throw_switch(wirer.model, wirer.inputs.at[i].value, part == PART_LATER);
    }
    tie_dimensions(wirer.model, &wirer.inputs);
    wirer.step = (StepWiring){NEW_ARRAY(job, Wire, wirer.inputs.count), wirer.inputs.count, NULL};
    find_tokens_and_logits(&wirer);
    wire_inputs(&wirer);
    return wirer;
}

const Wire *wiring_find(const StepWiring *step, WireRole role)
{
    for (size_t i = 0; i < step->n_wires; i++) {
        if (step->wires[i].role == role)
            return &step->wires[i];
    }
    return NULL;
}

/* How many of the inputs fit, and the name of the last that does. */
static int count_fitting(const FeedInputs *inputs, bool (*fits)(const FeedInput *),
                         const char **name)
{
    int found = 0;
    for (size_t i = 0; i < inputs->count; i++) {
        if (!fits(&inputs->at[i]))
            continue;
        *name = inputs->at[i].value->name;
        found++;
    }
    return found;
}

static const char *find_source_mask(Job *job, const char *encoder)
{
    FeedInputs inputs = encoder ? required_inputs_of(part_load(job, encoder)) : (FeedInputs){0};
    const char *name = NULL;
    int found = count_fitting(&inputs, is_proved_mask, &name);
    if (!found)
        found = count_fitting(&inputs, may_be_mask, &name);
    if (found != 1)
        REFUSE(job, "the decoder takes its encoder's mask, but the folder's encoder has %d masks",
               found);
    return name;
}

const Generator *generator_read(Job *job, const GeneratorRequest *request)
{
    Generator *generator = NEW(job, Generator);
    Wirer later = wire_step(job, request, PART_LATER, NULL);
    Wirer first = later;
    if (request->originals[PART_FIRST])
        first = wire_step(job, request, PART_FIRST, wiring_find(&later.step, WIRE_MASK));
    if (first.vocabulary != later.vocabulary)
        REFUSE(job, "'%.200s' and '%.200s' have different vocabularies", file_of(&first),
               file_of(&later));
    *generator = (Generator){first.step, later.step, .vocabulary = later.vocabulary,
                             .settings = settings_read(job, request->config, later.vocabulary)};
    if (wiring_find(&first.step, WIRE_SOURCE_MASK) || wiring_find(&later.step, WIRE_SOURCE_MASK))
        generator->source_mask = find_source_mask(job, request->originals[PART_ENCODER]);
    return generator;
}
