/* The encoder and the first step run once, on one row for each source. A Loop runs the later step,
 * which reads the cache of the encoder's states from outside. A decoder that takes any step and has
 * no encoder is in the Loop alone, and starts on an empty cache. */
#include "generator/generator.h"

#include "generator/beams.h"
#include "generator/splice.h"
#include "rules/generation/cross_attention.h"

enum { ATTR_GRAPH = 5 }; /* of ONNX's AttributeType */
enum { LOOP_CARRIED = 2 /* the first such input */, BODY_CARRIED = 1 /* the first such output */ };

typedef struct {
    const Generator *generator;
    Model *const *parts;
    Job *job;
    Graph *outer;
    Search search;
    Value *prompt, *prompt_mask;
    Map weights;
    Splice encoder;
} Assembly;

static Value *add_limit(Graph *graph, const char *name)
{
    Job *job = graph->model->job;
    return put_cast(
        graph, put_input(graph, declare_shaped(job, name, DT_INT32, 1, (const char *[]){NULL})),
        DT_INT64);
}

/* Its default is a single 1, which broadcasts. */
static Value *add_prompt_mask(Graph *graph)
{
    Model *model = graph->model;
    const Tensor *one = tensor_from_numbers(
        &model->tensors, (TensorType){DT_INT32, 2, (const int64_t[]){1, 1}}, &(Number){1});
    Value *input = put_input(graph, declare_shaped(model->job, GENERATOR_PROMPT_MASK, DT_INT32, 2,
                                                   (const char *[]){"mask_rows", "mask_length"}));
    Onnx__Tensor *proto = input->initializer = NEW(model->job, Onnx__Tensor);
    onnx__tensor__init(proto);
    proto->n_dims = (size_t)one->rank;
    proto->dims = (int64_t *)one->dims;
    proto->has_data_type = proto->has_handle = true;
    proto->data_type = one->type;
    proto->handle = one->handle;
    return put_cast(graph, input, DT_INT64);
}

static void add_search_inputs(Assembly *assembly)
{
    Graph *g = assembly->outer;
    Search *search = &assembly->search;
    const GenerationSettings *settings = search->settings = &assembly->generator->settings;
    assembly->prompt =
        put_cast(g,
                 put_input(g, declare_shaped(assembly->job, GENERATOR_PROMPT, DT_INT32, 2,
                                             (const char *[]){"prompt_rows", "prompt_length"})),
                 DT_INT64);
    search->max_length = add_limit(g, GENERATOR_MAX_LENGTH);
    search->min_length = add_limit(g, GENERATOR_MIN_LENGTH);
    /* Older runtimes crash where an integer is divided by 0. */
    search->beams = PUT(g, Max, add_limit(g, GENERATOR_BEAMS), put_int(g, 1));
    search->sources = put_size(g, assembly->prompt, 0);
    search->prompt_length = put_size(g, assembly->prompt, 1);
    search->is_greedy = PUT(g, Equal, search->beams, put_int(g, 1));
    search->candidates = PUT(g, Mul, search->beams, put_int(g, (int64_t)settings->ends.count + 1));
    search->row_candidates =
        PUT(g, Min, search->candidates, put_int(g, assembly->generator->vocabulary));

    Value *mask =
        wiring_find(&assembly->generator->later, WIRE_MASK) ? add_prompt_mask(g) : put_int(g, 1);
    assembly->prompt_mask = put_filled(g, mask, search->sources, search->prompt_length);
}

static void add_encoder(Assembly *assembly)
{
    const Model *encoder = assembly->parts[PART_ENCODER];
    if (!encoder)
        return;
    assembly->encoder = (Splice){encoder, assembly->outer, &assembly->weights, {0}};
    for (size_t i = 0; i < encoder->graph->inputs.count; i++) {
        const Value *input = encoder->graph->inputs.at[i];
        if (!input->initializer)
            splice_bind(&assembly->encoder, input, put_input(assembly->outer, input->declared));
    }
    splice_nodes(&assembly->encoder);
}

static Value *spliced_output(Splice *splice, const char *name)
{
    return splice_value(splice, part_output(splice->part, name));
}

/* With a row for each source. NULL where the wire carries something else. */
static Value *from_encoder(Assembly *assembly, const Wire *wire, DType type)
{
    Splice *encoder = &assembly->encoder;
    if (wire->role == WIRE_STATES)
        return spliced_output(encoder, wire->source);
    if (wire->role != WIRE_SOURCE_MASK)
        return NULL;
    const Value *mask = part_input(encoder->part, assembly->generator->source_mask);
    return put_cast(assembly->outer, splice_value(encoder, mask), type);
}

static Value *empty_cache(const Assembly *assembly, const Wire *wire, DType type)
{
    Graph *g = assembly->outer;
    Value *sizes = PUT_ON_AXIS(g, Concat, 0, assembly->search.sources,
                               put_ints(g, (size_t)wire->rank - 1, wire->empty + 1));
    return put_cast(g, PUT(g, ConstantOfShape, sizes), type);
}

/* The prompt's mask, and ones for the tokens since. */
static Value *whole_mask(const Assembly *assembly, Graph *g, Value *tokens)
{
    const Search *search = &assembly->search;
    Value *added = PUT(g, Sub, put_size(g, tokens, 1), search->prompt_length);
    Value *mask = PUT_ON_AXIS(g, Concat, 1, assembly->prompt_mask,
                              put_filled(g, put_int(g, 1), search->sources, added));
    return put_repeated(g, mask, put_size(g, tokens, 0));
}

/* NULL where the wire carries something else. */
static Value *from_beams(const Assembly *assembly, Graph *g, const Wire *wire, const Beams *beams)
{
    Value *tokens = beams->of[BEAM_TOKENS], *cached = beams->of[BEAM_CACHED];
    Value *length = put_size(g, tokens, 1);
    switch (wire->role) {
    case WIRE_TOKENS: return put_columns(g, tokens, cached, length);
    case WIRE_SLOTS: return put_range(g, cached, length);
    case WIRE_MASK: return whole_mask(assembly, g, tokens);
    case WIRE_POSITIONS: {
        Value *counts = PUT(g, CumSum, whole_mask(assembly, g, tokens), put_number(g, DT_INT64, 1));
        Value *places = PUT(g, Sub, put_columns(g, counts, cached, length), put_int(g, 1));
        return PUT(g, Max, places, put_int(g, 0));
    }
    default: return NULL;
    }
}

/* Without an encoder, the first step takes the caller's own text, of any length. */
static void check_tokens(const Assembly *assembly, const Value *tokens, bool takes_prompt)
{
    if (static_dim(tokens, 0) >= 0)
        REFUSE(assembly->job, "the decoder's input '%.200s' has a fixed batch", tokens->name);
    if (takes_prompt && !assembly->parts[PART_ENCODER] && static_dim(tokens, 1) >= 0)
        REFUSE(assembly->job, "the decoder's input '%.200s' has a fixed length, so no prompt fits",
               tokens->name);
}

/* The states and the caches are bound already. */
static Beams take_step(Assembly *assembly, Splice *splice, const StepWiring *step,
                       const Beams *beams)
{
    Graph *g = splice->graph;
    for (const Wire *wire = step->wires; wire < step->wires + step->n_wires; wire++) {
        const Value *input = part_input(splice->part, wire->name);
        Value *given = from_beams(assembly, g, wire, beams);
        if (wire->role == WIRE_TOKENS)
            check_tokens(assembly, input, g == assembly->outer || !assembly->parts[PART_FIRST]);
        if (given)
            splice_bind(splice, input, put_cast(g, given, input->type));
    }
    splice_nodes(splice);
    Value *last = PUT_ON_AXIS(g, Gather, 1, spliced_output(splice, step->logits),
                              put_number(g, DT_INT64, -1));
    return beams_advance(g, &assembly->search, beams, put_cast(g, last, DT_FLOAT));
}

static bool is_cache(const Wire *wire)
{
    return wire->role == WIRE_CACHE || wire->role == WIRE_FIXED_CACHE;
}

static Beams take_first_step(Assembly *assembly, Splice *first, const Beams *beams)
{
    const StepWiring *step = &assembly->generator->first;
    for (const Wire *wire = step->wires; wire < step->wires + step->n_wires; wire++) {
        const Value *input = part_input(first->part, wire->name);
        splice_bind(first, input,
                    is_cache(wire) ? empty_cache(assembly, wire, input->type)
                                   : from_encoder(assembly, wire, input->type));
    }
    return take_step(assembly, first, step, beams);
}

/* What a later step gets from before the loop; NULL for the inputs that the beams give. */
static Value *from_outside(Assembly *assembly, Splice *first, const Wire *wire, const Value *input)
{
    Graph *g = assembly->outer;
    if (is_cache(wire) && !first->part)
        return empty_cache(assembly, wire, input->type);
    Value *given = is_cache(wire) ? spliced_output(first, wire->source)
                                  : from_encoder(assembly, wire, input->type);
    Symbols *symbols = input->graph->model->symbols;
    if (!given || wire->role == WIRE_CACHE ||
        sym_equal(dim_of(input, 0), sym_named(symbols, STORED_ROWS)))
        return given;
    return put_repeated(g, given, PUT(g, Mul, assembly->search.sources, assembly->search.beams));
}

/* A Loop that is not in its graph yet, as what its body reads is still being added there. */
typedef struct {
    Node *node;
    Graph *body;
    Onnx__Graph *proto;
    int n_carried;
} OpenLoop;

static OpenLoop open_loop(Graph *outer, int n_carried)
{
    Job *job = outer->model->job;
    OpenLoop loop = {.node = node_new(outer, OP_Loop, LOOP_CARRIED + n_carried, n_carried)};
    loop.body = graph_new(outer->model, loop.node, BODY_CARRIED + n_carried);
    loop.body->proto = loop.proto = declare_graph(job, "step", BODY_CARRIED + (size_t)n_carried);
    attr_set(loop.node, (Attr){.name = "body", .type = ATTR_GRAPH});
    loop.node->attributes[0]->g = loop.proto;
    loop.node->bodies = CLONE(job, &loop.body);
    loop.node->n_bodies = 1;
    put_input(loop.body, declare_shaped(job, "iteration", DT_INT64, 0, NULL));
    put_input(loop.body, declare_shaped(job, "goes_on", DT_BOOL, 0, NULL));
    loop.proto->output[0] = declare_shaped(job, "goes_on", DT_BOOL, 0, NULL);
    return loop;
}

/* Gives the body's input for a value that each step hands on. */
static Value *carry(OpenLoop *loop, Value *start, DType type)
{
    Job *job = loop->body->model->job;
    int index = loop->n_carried++;
    use_set(&loop->node->inputs[LOOP_CARRIED + index], start);
    node_add_output(loop->node, index, "search");
    loop->proto->output[BODY_CARRIED + index] = declare_tensor(job, "next", type);
    return put_input(loop->body, declare_tensor(job, "carried", type));
}

static Beams take_later_steps(Assembly *assembly, Splice *first, const Beams *start)
{
    const StepWiring *step = &assembly->generator->later;
    const Wire *end = step->wires + step->n_wires;
    int n_carried = BEAM_FIELD_COUNT;
    for (const Wire *wire = step->wires; wire < end; wire++)
        n_carried += wire->role == WIRE_CACHE;
    OpenLoop loop = open_loop(assembly->outer, n_carried);
    Splice later = {assembly->parts[PART_LATER], loop.body, &assembly->weights, {0}};

    Beams beams;
    for (int i = 0; i < BEAM_FIELD_COUNT; i++)
        beams.of[i] = carry(&loop, start->of[i], beam_types[i]);
    for (const Wire *wire = step->wires; wire < end; wire++) {
        const Value *input = part_input(later.part, wire->name);
        Value *given = from_outside(assembly, first, wire, input);
        if (wire->role == WIRE_CACHE)
            given =
                PUT(loop.body, Gather, carry(&loop, given, input->type), beams.of[BEAM_PARENTS]);
        splice_bind(&later, input, given);
    }

    beams = take_step(assembly, &later, step, &beams);
    Use *result = loop.body->exit->inputs;
    use_set(result++, beams_go_on(loop.body, &beams));
    for (int i = 0; i < BEAM_FIELD_COUNT; i++) {
        use_set(result++, beams.of[i]);
        beams.of[i] = loop.node->outputs[i];
    }
    for (const Wire *wire = step->wires; wire < end; wire++) {
        if (wire->role == WIRE_CACHE)
            use_set(result++, spliced_output(&later, wire->next));
    }
    use_set(&loop.node->inputs[1], beams_go_on(assembly->outer, start));
    node_place(loop.node, assembly->outer->exit);
    return beams;
}

static Model *new_model(Job *job, Model *const parts[PART_COUNT])
{
    Onnx__Graph *proto = declare_graph(job, "search", 1);
    proto->output[0] = declare_shaped(job, GENERATOR_OUTPUT, DT_INT32, 3,
                                      (const char *[]){"prompt_rows", NULL, "total_length"});
    return splice_new_model((const Model *const *)parts, PART_COUNT, proto);
}

Model *generator_build(const Generator *generator, Model *const parts[PART_COUNT])
{
    Job *job = parts[PART_LATER]->job;
    Model *model = new_model(job, parts);
    Assembly assembly = {generator, parts, job, .outer = model->graph};
    Splice first = {parts[PART_FIRST], model->graph, &assembly.weights, {0}};
    add_encoder(&assembly);
    add_search_inputs(&assembly);

    Beams beams = beams_start(model->graph, &assembly.search, assembly.prompt);
    if (first.part)
        beams = take_first_step(&assembly, &first, &beams);
    beams = take_later_steps(&assembly, &first, &beams);
    use_set(&model->graph->exit->inputs[0], beams_result(model->graph, &beams));
    graph_prune(model->graph);
    return model;
}
