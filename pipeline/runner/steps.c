#include "pipeline/runner/steps.h"

#include "api/program.h"
#include "pipeline/options.h"
#include "pipeline/runner/outputs.h"
#include "pipeline/runner/paths.h"
#include "pipeline/runner/reply.h"
#include "pipeline/samples/read.h"

#include <stdlib.h>
#include <string.h>

typedef struct {
    size_t from, to;
    char *output, *input;
    bool is_cache;
} Handover;

typedef struct {
    Runtime *runtime;
    Task task;
    bool stands_in;
    Handover *links;
    size_t n_links;
    Values (*made)[MODEL_COUNT]; /* for each member, the outputs of its earliest step */
    json_t *ran, *refused, *outputs;
    int32_t coarsest;
} Steps;

/* The one member whose models are loaded. */
typedef struct {
    const json_t *request;
    size_t index;
    Path original;
    OnnxfuseJob job;
    OrtSession *sessions[MODEL_COUNT];
    bool takes_first, takes_later; /* steps */
} Member;

typedef struct {
    Comparison comparison;
    Values handed[MODEL_COUNT];
    bool is_later;
    Path label;
} ChainStep;

static void *checked(void *memory)
{
    if (!memory)
        reply_last(OBSTACLE, "out of memory");
    return memory;
}

static void read_links(Steps *steps, const json_t *links)
{
    steps->n_links = json_array_size(links);
    steps->links = checked(calloc(steps->n_links + 1, sizeof(Handover)));
    for (size_t i = 0; i < steps->n_links; i++) {
        const json_t *link = json_array_get(links, i);
        steps->links[i] =
            (Handover){(size_t)json_integer_value(json_object_get(link, "from")),
                       (size_t)json_integer_value(json_object_get(link, "to")),
                       checked(strdup(path_from_json(json_object_get(link, "output")).text)),
                       checked(strdup(path_from_json(json_object_get(link, "input")).text)),
                       json_is_true(json_object_get(link, "cache"))};
    }
}

/* One that gets its cache from another takes no first step. */
static void choose_steps(const Steps *steps, Member *member)
{
    member->takes_first = true;
    for (const Handover *link = steps->links; link < steps->links + steps->n_links; link++) {
        if (link->to != member->index || !link->is_cache)
            continue;
        member->takes_later = true;
        member->takes_first &= link->from == member->index;
    }
}

static bool is_handed(const Handover *link, const Member *member, bool is_later)
{
    return link->to == member->index && (!link->is_cache || is_later) &&
           (link->from != member->index || member->takes_first);
}

/* False if a step that it reads did not run. */
static bool gather_handed(const Steps *steps, const Member *member, ChainStep *step)
{
    for (int model = 0; model < MODEL_COUNT; model++) {
        Values *handed = &step->handed[model];
        handed->names = checked(calloc(steps->n_links + 1, sizeof *handed->names));
        handed->values = checked(calloc(steps->n_links + 1, sizeof *handed->values));
    }
    for (const Handover *link = steps->links; link < steps->links + steps->n_links; link++) {
        for (int model = 0; model < MODEL_COUNT && is_handed(link, member, step->is_later);
             model++) {
            const Values *made = &steps->made[link->from][model];
            Values *handed = &step->handed[model];
            size_t output = values_find(made, link->output);
            if (output == made->count)
                return false;
            handed->names[handed->count] = link->input;
            handed->values[handed->count++] = made->values[output];
        }
    }
    return true;
}

/* The next original must get what the original gave, whatever became of the result's output. */
static void leave_links_uncut(const Steps *steps, const Member *member, Comparison *comparison)
{
    const Values *outputs = &comparison->outputs[ORIGINAL];

    for (const Handover *link = steps->links; link < steps->links + steps->n_links; link++)
        if (link->from == member->index)
            comparison->cuts[values_find(outputs, link->output)].kind = CUT_NOTHING;
}

static bool try_feed(void *context, const OnnxfuseFeed *feed)
{
    ChainStep *step = context;
    OnnxfuseFeed labelled = *feed;

    labelled.label = step->label.text;
    return comparison_try(&step->comparison, &labelled);
}

static bool has_run(const ChainStep *step)
{
    return json_array_size(step->comparison.ran) > 0;
}

/* A set that does not fit is told of in the model's own verification. */
static void run_given_feed(const Member *member, ChainStep *step)
{
    samples_read(&member->job, json_object_get(member->request, "given"),
                 (SampleReader){try_feed, .context = step, .wants_one = true});
    json_object_del(step->comparison.refused, step->label.text);
}

static void run_made_feed(const Member *member, ChainStep *step)
{
    const Values *handed = &step->handed[ORIGINAL];
    Array *arrays = checked(calloc(handed->count + 1, sizeof *arrays));
    OnnxfuseTensor *given = checked(calloc(handed->count + 1, sizeof *given));
    OnnxfuseStep request = {given, handed->count, step->is_later, try_feed, step};
    OnnxfuseError error;

    for (size_t i = 0; i < handed->count; i++) {
        array_read(step->comparison.runtime, handed->values[i], &arrays[i]);
        given[i] = (OnnxfuseTensor){handed->names[i], arrays[i].type, arrays[i].rank,
                                    .dims = arrays[i].dims};
    }
    bool made = onnxfuse_make_step_feed(&member->job, &request, &error) == ONNXFUSE_OK;
    if (!has_run(step))
        comparison_refuse(&step->comparison, step->label.text,
                          made ? "it takes other sizes than it is given" : error.detail);
    free(given);
    free(arrays);
}

/* A step that reads no link shows nothing that the model's own verification has not. */
static void note_findings(const Steps *steps, const ChainStep *step)
{
    const Comparison *comparison = &step->comparison;
    const Values *outputs = &comparison->outputs[ORIGINAL];

    if (*comparison->fault)
        reply_last(FAULT, "%s", comparison->fault);
    json_array_extend(steps->ran, comparison->ran);
    for (size_t i = 0; has_run(step) && step->handed[ORIGINAL].count && i < outputs->count; i++)
        json_array_append_new(steps->outputs, difference_to_json(&comparison->differences[i],
                                                                 PATH("%s: %s", step->label.text,
                                                                      outputs->names[i])));
}

static void run_step(const Steps *steps, const Member *member, bool is_later)
{
    const char *kind = is_later ? ", later step" : member->takes_later ? ", first step" : "";
    ChainStep step = {{.runtime = steps->runtime,
                       .task = steps->task,
                       .narrow = option_is(member->job.options, "input_type", "int32"),
                       .sessions = {member->sessions[ORIGINAL], member->sessions[RESULT]},
                       .handed = step.handed,
                       .ran = json_array(),
                       .refused = steps->refused},
                      .is_later = is_later,
                      .label = path_format("%s%s", text_member(member->request, "name"), kind)};

    if (gather_handed(steps, member, &step)) {
        outputs_pair(&step.comparison, &member->job);
        leave_links_uncut(steps, member, &step.comparison);
        if (!step.handed[ORIGINAL].count)
            run_given_feed(member, &step);
        if (!has_run(&step))
            run_made_feed(member, &step);
        note_findings(steps, &step);
    }
    for (int model = 0; model < MODEL_COUNT; model++) {
        if (has_run(&step) && !(is_later && member->takes_first))
            steps->made[member->index][model] = step.comparison.outputs[model];
        else
            values_free(steps->runtime, &step.comparison.outputs[model]);
        free(step.handed[model].names);
        free(step.handed[model].values);
    }
}

static void note_rounding(Steps *steps, const Member *member)
{
    static const int32_t finest_first[] = {TYPE_FLOAT, TYPE_FLOAT16, TYPE_BFLOAT16, TYPE_INT8};
    int32_t own, so_far = steps->coarsest;
    OnnxfuseError error;

    if (onnxfuse_coarsest_type(&member->job, &own, &error))
        reply_last(OBSTACLE, "the original cannot be read: %s", error.detail);
    for (size_t i = 0; i < COUNT(finest_first); i++)
        if (finest_first[i] == own || finest_first[i] == so_far)
            steps->coarsest = finest_first[i];
}

static void run_member(Steps *steps, const json_t *request, size_t index)
{
    Member member = {request, index, path_from_json(json_object_get(request, "original")),
                     .job.input = member.original.text};

    member.job.options = checked(options_parse(json_object_get(request, "options"), &(Problem){0}));
    choose_steps(steps, &member);
    for (int model = 0; model < MODEL_COUNT; model++)
        member.sessions[model] = comparison_load(steps->runtime, json_object_get(request, "models"),
                                                 model, steps->stands_in);
    reply_step(STEP_COMPARE);
    note_rounding(steps, &member);
    if (member.takes_first)
        run_step(steps, &member, false);
    if (member.takes_later)
        run_step(steps, &member, true);
    for (int model = 0; model < MODEL_COUNT; model++)
        steps->runtime->api.ReleaseSession(member.sessions[model]);
}

static void release_unread(const Steps *steps, size_t next)
{
    for (size_t member = 0; member < next; member++) {
        bool is_read = false;
        for (size_t i = 0; i < steps->n_links; i++)
            is_read |= steps->links[i].from == member && steps->links[i].to >= next;
        for (int model = 0; !is_read && model < MODEL_COUNT; model++)
            values_free(steps->runtime, &steps->made[member][model]);
    }
}

void steps_run(const json_t *request, Runtime *runtime, Task task, bool stands_in)
{
    const json_t *members = json_object_get(request, "members");
    Steps steps = {runtime,
                   task,
                   stands_in,
                   .made = checked(calloc(json_array_size(members), sizeof *steps.made)),
                   .ran = json_array(),
                   .refused = json_object(),
                   .outputs = json_array(),
                   .coarsest = TYPE_FLOAT};

    read_links(&steps, json_object_get(request, "links"));
    for (size_t i = 0; i < json_array_size(members); i++) {
        run_member(&steps, json_array_get(members, i), i);
        release_unread(&steps, i + 1);
    }
    reply_with(json_pack("{so so so si}", "inputs", steps.ran, "refused_inputs", steps.refused,
                         "outputs", steps.outputs, "coarsest", steps.coarsest));
    free(steps.made);
}
