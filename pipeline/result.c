#include "pipeline/result.h"

#include "support/files.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

bool result_add(JobResult *result, const char *path, ModelResult model, Problem *problem)
{
    ModelResult *grown = reallocarray(result->models, result->n_models + 1, sizeof *grown);

    result->models = grown ? grown : result->models;
    model.path = grown ? strdup(path ? path : "") : NULL;
    if (!model.path) {
        onnxfuse_outcome_free(&model.outcome);
        return FAIL_MEMORY(problem);
    }
    onnxfuse_make_printable(model.path);
    result->models[result->n_models++] = model;
    return true;
}

void result_keep_first(JobResult *result, size_t n_models)
{
    while (result->n_models > n_models) {
        ModelResult *last = &result->models[--result->n_models];
        free(last->path);
        onnxfuse_outcome_free(&last->outcome);
    }
}

static void list_verdicts(const JobResult *result, char *line, size_t size)
{
    for (size_t i = 0; i < result->n_models; i++) {
        const ModelResult *model = &result->models[i];
        text_append(line, size, "%s%s %s", i ? ", " : "", model->path,
                    verdict_name(model->verdict));
        if (model->speedup > 0)
            text_append(line, size, " at %.2fx", model->speedup);
        text_append(line, size, "%s%s", model->is_slower ? " (slower)" : "",
                    model->has_misfit ? " (given inputs did not fit)" : "");
    }
}

static void count_verdicts(const JobResult *result, char *line, size_t size)
{
    size_t counts[VERDICT_FAILED + 1] = {0};
    bool any_misfit = false;

    for (size_t i = 0; i < result->n_models; i++) {
        counts[result->models[i].verdict]++;
        any_misfit |= result->models[i].has_misfit;
    }
    *line = '\0';
    for (Verdict verdict = VERDICT_PASSED; verdict <= VERDICT_FAILED; verdict++)
        text_append(line, size, "%s%zu %s", *line ? ", " : "", counts[verdict],
                    verdict_name(verdict));
    if (any_misfit)
        text_append(line, size, "; warning: given inputs did not fit");
}

/* Each model by name, or where the line has no room for that, how many have each verdict. */
static void summarize_verification(JobResult *result)
{
    static const char heading[] = "; verification:";
    char models[512] = "", chain[32] = "";

    if (json_array_size(result->chains))
        text_append(chain, sizeof chain, "; run together: %s", verdict_name(result->chain_verdict));
    list_verdicts(result, models, sizeof models);
    if (strlen(result->summary) + sizeof heading + strlen(models) + strlen(chain) >=
        sizeof result->summary)
        count_verdicts(result, models, sizeof models);
    text_append(result->summary, sizeof result->summary, "%s %s%s", heading, models, chain);
}

static void summarize_folder(JobResult *result)
{
    uint64_t before = 0, after = 0;

    for (size_t i = 0; i < result->n_models; i++) {
        before += result->models[i].outcome.before.nodes;
        after += result->models[i].outcome.after.nodes;
    }
    snprintf(result->summary, sizeof result->summary,
             "%zu models, %" PRIu64 " -> %" PRIu64 " nodes", result->n_models, before, after);
    if (result->models[0].verified)
        summarize_verification(result);
}

static json_t *folder_report(const JobResult *result)
{
    json_auto_t *entries = json_array();

    for (size_t i = 0; i < result->n_models; i++) {
        json_auto_t *entry = json_pack("{ss}", "path", result->models[i].path);
        if (json_object_update(entry, result->models[i].outcome.report) != 0 ||
            json_array_append(entries, entry) != 0)
            return NULL;
    }
    return json_pack("{si sO sO sO}", "schema", 1, "models", entries, "links", result->links,
                     "chains", result->chains);
}

static bool add_search(JobResult *result, json_t *report)
{
    bool verified = json_object_get(result->search, "verification");
    Path clause =
        path_format("; search.onnx %s", verified ? verdict_name(result->search_verdict) : "added");

    if (!result->search)
        return true;
    text_end_with(result->summary, sizeof result->summary, clause.text);
    return json_object_set(report, "search", result->search) == 0;
}

bool result_finish(JobResult *result, Problem *problem)
{
    if (!result->n_models)
        return true;

    const OnnxfuseOutcome *first = &result->models[0].outcome;
    json_auto_t *report = result->n_models > 1 ? folder_report(result) : json_incref(first->report);
    if (result->n_models > 1)
        summarize_folder(result);
    else
        text_copy(result->summary, sizeof result->summary, first->summary);
    result->report =
        report && add_search(result, report) ? text_from_json(report, JSON_INDENT(2)) : NULL;
    return result->report || FAIL_MEMORY(problem);
}

const char *result_min_runtime(const JobResult *result)
{
    const char *newest = "";

    for (size_t i = 0; i < result->n_models; i++)
        if (strverscmp(result->models[i].outcome.min_runtime, newest) > 0)
            newest = result->models[i].outcome.min_runtime;
    return newest;
}

void result_free(JobResult *result)
{
    result_keep_first(result, 0);
    free(result->models);
    json_decref(result->links);
    json_decref(result->chains);
    json_decref(result->search);
    free(result->report);
    *result = (JobResult){0};
}
