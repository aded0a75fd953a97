#include "pipeline/calibrate/measure.h"

#include "pipeline/runner/paths.h"
#include "pipeline/runner/readable.h"

#include <math.h>
#include <stdlib.h>

typedef struct {
    Measurement *measurement;
    bool out_of_memory;
} Listing;

static void list_value(void *context, const OnnxfuseRanged *value)
{
    Listing *listing = context;

    listing->out_of_memory |=
        json_object_set_new(
            listing->measurement->values, value->name,
            json_pack("{sI ss*}", "group", (json_int_t)value->group, "addend", value->addend)) != 0;
}

static void list_layer(void *context, const OnnxfuseCalibratedLayer *layer)
{
    Listing *listing = context;

    listing->out_of_memory |=
        json_array_append_new(listing->measurement->layers,
                              json_pack("{ss ss ss sf}", "result", layer->result, "input",
                                        layer->input, "weights", layer->weights, "seconds",
                                        fmin(layer->seconds_saved, INT32_MAX))) != 0;
}

bool measurement_survey(Measurement *measurement, const ModelRun *run, const Progress *progress)
{
    ProgressRelay relay = {.progress = progress};
    OnnxfuseJob job = pipeline_job(run->pipeline, run->input, &relay);
    Listing listing = {measurement, false};
    OnnxfuseError error;

    measurement->values = json_object();
    measurement->layers = json_array();
    job.options = run->options;
    if (onnxfuse_survey(&job, (OnnxfuseSurvey){list_value, list_layer, &listing}, &error))
        return pipeline_job_failed(&relay, &error, run->problem);
    return !listing.out_of_memory || FAIL_MEMORY(run->problem);
}

static bool expose(const Measurement *measurement, const ModelRun *run, const char *copy,
                   const Progress *progress)
{
    ProgressRelay relay = {.progress = progress};
    const char *model = measurement->matrices ? measurement->data_free.text : run->input;
    OnnxfuseJob job = pipeline_job(run->pipeline, model, &relay);
    json_t *values = measurement->values;
    const char **names = calloc(json_object_size(values) + 1, sizeof *names);
    OnnxfuseExposure exposure = {names, .n_names = 0};
    OnnxfuseError error;

    if (!names)
        return FAIL_MEMORY(run->problem);
    for (void *at = json_object_iter(values); at; at = json_object_iter_next(values, at))
        names[exposure.n_names++] = json_object_iter_key(at);
    job.output = copy;
    bool ok = onnxfuse_expose(&job, &exposure, &error) == ONNXFUSE_OK ||
              pipeline_job_failed(&relay, &error, run->problem);
    free((void *)names);
    return ok;
}

static Findings *send_child(const Measurement *measurement, const Check *check, const char *copy,
                            const json_t *samples, Problem *problem)
{
    const Baseline *baseline = check->baseline;
    json_auto_t *paths = json_array();
    Readable readable = {paths, .job = check_job(check, NULL, NULL)};

    readable_add_model(&readable, copy);
    uint64_t model_bytes = readable.bytes;
    readable_add_model(&readable, baseline->original);

    json_auto_t *request = json_pack(
        "{si so so s[o] so so sO sO sO* sO*}", "task",
        measurement->matrices ? TASK_MOMENTS : TASK_RANGES, "library",
        path_to_json(baseline->settings->ort_library), "original", path_to_json(baseline->original),
        "models", path_to_json(copy), "options", onnxfuse_options_spell(check->options, NULL),
        "given", readable_add_sets(&readable, baseline->original, samples), "readable", paths,
        "values", measurement->values, "layers", measurement->layers, "matrices",
        measurement->matrices);
    return check_send(check, request, model_bytes, problem);
}

/* The core checks the numbers, as those of any plan. */
static bool add_choices(Plan *plan, ChoiceKind kind, const Findings *findings, const char *key)
{
    json_t *numbers = json_object_get(findings->reply, key);
    bool ok = true;

    for (void *at = json_object_iter(numbers); ok && at; at = json_object_iter_next(numbers, at)) {
        const char *name = json_object_iter_key(at);
        ok = plan_add(plan, (Choice){kind, name, .form = text_member(numbers, name)});
    }
    return ok;
}

static bool make_plans(Measurement *measurement, const ModelRun *run)
{
    const Findings *findings = measurement->findings;

    return (plan_derive(&measurement->plain, onnxfuse_options_plan(run->options), NULL, 0) &&
            add_choices(&measurement->plain, CHOICE_RANGE, findings, "ranges") &&
            add_choices(&measurement->plain, CHOICE_MEANS, findings, "means") &&
            add_choices(&measurement->plain, CHOICE_MOMENTS, findings, "moments") &&
            add_choices(&measurement->ranking, CHOICE_SURGE, findings, "surges") &&
            add_choices(&measurement->equalizing, CHOICE_RANGE, findings, "equalized_ranges") &&
            add_choices(&measurement->equalizing, CHOICE_FACTORS, findings, "factors")) ||
           FAIL_MEMORY(run->problem);
}

bool measurement_take(Measurement *measurement, ModelRun *run, const json_t *samples,
                      const Progress *progress)
{
    Path copy = path_format("%s/ranged/original.onnx", run->scratch.text);
    Progress writing = progress_part(progress, 0, 0);

    if (!files_make_parents(copy.text))
        return FAIL_ERRNO(run->problem, "cannot write '%s'", run->output);
    if (expose(measurement, run, copy.text, &writing)) {
        Check check = draft_check(run, &(Draft){.options = run->options}, progress);
        measurement->findings = send_child(measurement, &check, copy.text, samples, run->problem);
    }
    files_remove_tree(path_folder(copy.text).text);
    return measurement->findings && make_plans(measurement, run);
}

void measurement_free(Measurement *measurement)
{
    json_decref(measurement->values);
    json_decref(measurement->layers);
    json_decref(measurement->matrices);
    if (*measurement->data_free.text)
        files_remove_tree(path_folder(measurement->data_free.text).text);
    plan_free(&measurement->plain);
    plan_free(&measurement->equalizing);
    plan_free(&measurement->ranking);
    findings_free(measurement->findings);
    baseline_free(&measurement->trials);
}

double findings_distance(const Findings *findings)
{
    double largest = findings && findings->compared && !*findings->fault ? 0 : INFINITY;

    for (size_t i = 0; findings && i < findings->n_outputs; i++)
        largest = fmax(largest, findings->outputs[i].cosine_distance);
    return largest;
}

double measure_draft(Measurement *measurement, Search *search, DraftOrder order, Draft *draft)
{
    if (!search_make(search, order, draft))
        return INFINITY;

    Check check = search_check(search, draft);
    check.baseline = &measurement->trials;
    Findings *findings =
        check_run(&check, TASK_COMPARE, search->run->input, draft->path.text, search->run->problem);
    if (!findings)
        search_note_failure(search);
    double distance = findings_distance(findings);
    findings_free(findings);
    return distance;
}
