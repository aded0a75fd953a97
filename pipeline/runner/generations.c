#include "pipeline/runner/generations.h"

#include "api/generator.h"
#include "api/program.h"
#include "pipeline/options.h"
#include "pipeline/runner/array.h"
#include "pipeline/runner/comparison.h"
#include "pipeline/runner/decoding.h"
#include "pipeline/runner/paths.h"
#include "pipeline/runner/reply.h"
#include "pipeline/samples/read.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

enum { N_CASES = 2, N_SEARCH_INPUTS = 4, NEW_TOKENS = 12, PROMPT_WITHOUT_ENCODER = 5 };

typedef struct {
    const json_t *request;
    Runtime *runtime;
    const OnnxfuseJob *job;
    bool stands_in;
    GeneratorRequest parts;
    const Generator *generator;
    SearchCase cases[N_CASES];
    bool has_run;
} Trial;

static void *checked(void *memory)
{
    if (!memory)
        reply_last(OBSTACLE, "out of memory");
    return memory;
}

static const char *text_of(const json_t *path)
{
    return json_is_string(path) ? checked(strdup(path_from_json(path).text)) : NULL;
}

static GeneratorRequest read_parts(const json_t *generator)
{
    const json_t *listed = json_object_get(generator, "links");
    PartLink *links = checked(calloc(json_array_size(listed) + 1, sizeof *links));
    GeneratorRequest parts = {.links = links,
                              .n_links = json_array_size(listed),
                              .config = json_object_get(generator, "config")};

    for (Part part = 0; part < PART_COUNT; part++) {
        parts.originals[part] =
            text_of(json_array_get(json_object_get(generator, "originals"), part));
        parts.results[part] = text_of(json_array_get(json_object_get(generator, "results"), part));
    }
    for (size_t i = 0; i < parts.n_links; i++) {
        const json_t *link = json_array_get(listed, i);
        links[i] = (PartLink){(Part)json_integer_value(json_object_get(link, "from")),
                              (Part)json_integer_value(json_object_get(link, "to")),
                              text_of(json_object_get(link, "output")),
                              text_of(json_object_get(link, "input"))};
    }
    return parts;
}

/* A greedy search, and one with beams. Without a start token, the prompt is arbitrary tokens. */
static void make_cases(Trial *trial)
{
    const Generator *generator = trial->generator;
    Sequence prompt = {{generator->settings.start}, 1};

    if (generator->settings.start == NO_TOKEN) {
        prompt.length = trial->parts.originals[PART_ENCODER] ? 1 : PROMPT_WITHOUT_ENCODER;
        for (size_t i = 0; i < prompt.length; i++)
            prompt.tokens[i] = (int64_t)(307 + 131 * i) % generator->vocabulary;
    }
    for (size_t i = 0; i < N_CASES; i++)
        trial->cases[i] = (SearchCase){prompt, i ? MAX_REFERENCE_BEAMS : 1,
                                       prompt.length + NEW_TOKENS / 2, prompt.length + NEW_TOKENS};
}

static bool is_narrow(const Trial *trial)
{
    return option_is(trial->job->options, "input_type", "int32");
}

static Sequence read_sequence(Runtime *runtime, const Values *outputs)
{
    Sequence sequence = {.length = 0};
    Array array;

    if (!array_read(runtime, outputs->values[0], &array) || array.type != TYPE_INT32 ||
        array.count > MAX_REFERENCE_LENGTH)
        reply_last(FAULT, "it gives no sequence within max_length");
    for (; sequence.length < array.count; sequence.length++)
        sequence.tokens[sequence.length] = ((const int32_t *)array.data)[sequence.length];
    return sequence;
}

static Sequence generate(const Trial *trial, OrtSession *session, const OnnxfuseFeed *source,
                         const SearchCase *search)
{
    int32_t prompt[MAX_REFERENCE_LENGTH];
    const int32_t limits[] = {(int32_t)search->max_length, (int32_t)search->min_length,
                              (int32_t)search->beams};
    const int64_t dims[] = {1, (int64_t)search->prompt.length};
    const OnnxfuseTensor own[N_SEARCH_INPUTS] = {
        {GENERATOR_PROMPT, TYPE_INT32, 2, dims, prompt,
         .bytes = search->prompt.length * sizeof *prompt},
        {GENERATOR_MAX_LENGTH, TYPE_INT32, 1, dims, &limits[0], .bytes = sizeof *limits},
        {GENERATOR_MIN_LENGTH, TYPE_INT32, 1, dims, &limits[1], .bytes = sizeof *limits},
        {GENERATOR_BEAMS, TYPE_INT32, 1, dims, &limits[2], .bytes = sizeof *limits}};
    const OnnxfuseTensor **all = checked(calloc(N_SEARCH_INPUTS + source->n_inputs, sizeof *all));
    OnnxfuseFeed feed = {.inputs = all, .n_inputs = N_SEARCH_INPUTS + source->n_inputs};
    Runtime *runtime = trial->runtime;
    Values inputs = {0}, outputs = {0};

    for (size_t i = 0; i < search->prompt.length; i++)
        prompt[i] = (int32_t)search->prompt.tokens[i];
    for (size_t i = 0; i < feed.n_inputs; i++)
        all[i] = i < N_SEARCH_INPUTS ? &own[i] : source->inputs[i - N_SEARCH_INPUTS];
    if (!runtime_take_feed(runtime, &feed, is_narrow(trial), &inputs) ||
        !runtime_name_outputs(runtime, session, &outputs) ||
        !runtime_run(runtime, session, &inputs, &outputs))
        reply_last(FAULT, "it does not run: %s", runtime->error);
    Sequence sequence = read_sequence(runtime, &outputs);
    values_free(runtime, &inputs);
    values_free(runtime, &outputs);
    free(all);
    return sequence;
}

static void generate_all(const Trial *trial, const OnnxfuseFeed *source, Sequence *made)
{
    const json_t *generator = json_object_get(trial->request, "generator");
    json_auto_t *models = json_pack("[nO]", json_object_get(generator, "model"));
    OrtSession *session = comparison_load(trial->runtime, models, RESULT, trial->stands_in);

    reply_step(STEP_RUN_RESULT);
    for (size_t i = 0; i < N_CASES; i++)
        made[i] = generate(trial, session, source, &trial->cases[i]);
    trial->runtime->api.ReleaseSession(session);
}

static bool are_same(const Sequence *a, const Sequence *b)
{
    return a->length == b->length &&
           memcmp(a->tokens, b->tokens, a->length * sizeof *a->tokens) == 0;
}

static json_t *describe_loop(const Found *found, const Sequence *made)
{
    return json_pack("{sb sf}", "same", are_same(&found->best, made), "margin",
                     fmin(found->margin, 1));
}

/* Whether the originals and the results both round to float32 or finer. */
static bool is_exact(const Trial *trial)
{
    OnnxfuseJob job = {.input = trial->parts.originals[PART_LATER]};
    int32_t coarsest;

    return options_are_exact(trial->job->options) &&
           onnxfuse_coarsest_type(&job, &coarsest, &(OnnxfuseError){0}) == ONNXFUSE_OK &&
           coarsest == TYPE_FLOAT;
}

static void compare(const Trial *trial, const OnnxfuseFeed *source)
{
    Decoding decoding = {trial->runtime, trial->generator, trial->parts.originals, source, false};
    Found originals[N_CASES], results[N_CASES];
    Sequence made[N_CASES];
    json_t *generations = json_array();
    bool runs_results = false;

    reply_step(STEP_RUN_ORIGINAL);
    decoding_run(&decoding, trial->cases, N_CASES, originals);
    generate_all(trial, source, made);
    reply_step(STEP_COMPARE);
    for (size_t i = 0; i < N_CASES; i++)
        runs_results |= !are_same(&originals[i].best, &made[i]);
    runs_results = runs_results && !is_exact(trial);
    decoding.paths = trial->parts.results;
    decoding.narrow = is_narrow(trial);
    if (runs_results)
        decoding_run(&decoding, trial->cases, N_CASES, results);
    for (size_t i = 0; i < N_CASES; i++)
        json_array_append_new(
            generations,
            json_pack("{si si so so*}", "num_beams", (int)trial->cases[i].beams, "tokens",
                      (int)made[i].length, "original", describe_loop(&originals[i], &made[i]),
                      "results", runs_results ? describe_loop(&results[i], &made[i]) : NULL));
    reply_with(json_pack("{so}", "generations", generations));
}

/* The reference searches for one source, so a set that holds a batch is passed over. */
static bool try_source(void *context, const OnnxfuseFeed *feed)
{
    Trial *trial = context;

    for (size_t i = 0; i < feed->n_inputs; i++)
        if (feed->inputs[i]->rank && feed->inputs[i]->dims[0] != 1)
            return false;
    compare(trial, feed);
    return trial->has_run = true;
}

static void try_generator(void *context, const Generator *generator)
{
    Trial *trial = context;
    const json_t *given = json_object_get(trial->request, "given");
    OnnxfuseError error;

    trial->generator = generator;
    make_cases(trial);
    if (!trial->parts.originals[PART_ENCODER])
        try_source(trial, &(OnnxfuseFeed){0});
    samples_read(trial->job, given,
                 (SampleReader){try_source, .context = trial, .wants_one = true});
    if (!trial->has_run)
        onnxfuse_make_step_feed(trial->job,
                                &(OnnxfuseStep){.try_feed = try_source, .context = trial}, &error);
    if (!trial->has_run)
        reply_last(OBSTACLE, "there are no inputs of one row for the encoder");
}

void generations_run(const json_t *request, Runtime *runtime, const OnnxfuseJob *job,
                     bool stands_in)
{
    Trial trial = {request, runtime, job, stands_in,
                   .parts = read_parts(json_object_get(request, "generator"))};
    OnnxfuseError error;

    if (onnxfuse_read_generator(job, &trial.parts, try_generator, &trial, &error))
        reply_last(OBSTACLE, "the originals cannot be read: %s", error.detail);
}
