/* A child generates with search.onnx and with the folder's own loop, and this side judges. */
#include "pipeline/generation.h"

#include "pipeline/options.h"
#include "pipeline/runner/child.h"
#include "pipeline/runner/paths.h"
#include "pipeline/runner/readable.h"
#include "pipeline/runner/supervise.h"
#include "pipeline/verification.h"

/* Scores this near may change places by rounding, and then any other tokens may follow. */
#define EXACT_TIE 1e-3
#define LOSSY_TIE 2e-2

static json_t *list_paths(Readable *readable, const char *const paths[PART_COUNT])
{
    json_t *list = json_array();

    for (Part part = 0; part < PART_COUNT; part++) {
        json_array_append_new(list, paths[part] ? path_to_json(paths[part]) : json_null());
        if (paths[part])
            readable_add_model(readable, paths[part]);
    }
    return list;
}

static json_t *list_links(const GeneratorRequest *request)
{
    json_t *list = json_array();

    for (const PartLink *link = request->links; link < request->links + request->n_links; link++)
        json_array_append_new(list, json_pack("{si si so so}", "from", (int)link->from, "to",
                                              (int)link->to, "output", path_to_json(link->output),
                                              "input", path_to_json(link->input)));
    return list;
}

static json_t *ask_child(const Pipeline *pipeline, const Generation *generation,
                         const OnnxfuseOptions *options, Problem *problem)
{
    const GeneratorRequest *parts = &generation->request;
    const char *encoder = parts->originals[PART_ENCODER];
    Path model = path_format("%s/%s", generation->output, generation->path.text);
    json_auto_t *paths = json_array();
    Readable readable = {paths, .job = {.max_memory = pipeline->settings->max_job_memory}};

    json_t *originals = list_paths(&readable, parts->originals);
    readable_add_model(&readable, model.text);
    uint64_t bytes = readable.bytes;
    json_t *generator = json_pack("{so so so sO so}", "originals", originals, "results",
                                  list_paths(&readable, parts->results), "links", list_links(parts),
                                  "config", parts->config, "model", path_to_json(model.text));
    json_auto_t *request = json_pack(
        "{si so so so so so sO}", "task", (int)TASK_COMPARE, "library",
        path_to_json(pipeline->settings->ort_library), "options",
        onnxfuse_options_spell(options, NULL), "original", path_to_json(encoder ? encoder : ""),
        "given", encoder ? readable_add_sets(&readable, encoder, pipeline->samples) : json_array(),
        "generator", generator, "readable", paths);
    if (!request) {
        (void)FAIL_MEMORY(problem);
        return NULL;
    }
    return supervise(&(ChildRequest){pipeline->settings, request, bytes,
                                     progress_clock() + pipeline->settings->max_verify_time,
                                     pipeline->progress},
                     problem);
}

static bool is_same(const json_t *loop)
{
    return json_is_true(json_object_get(loop, "same"));
}

/* Lossy results may leave the originals' tokens. Their own verification has measured how far. */
static Verdict judge_generation(const json_t *generation, Verification *verification)
{
    const json_t *original = json_object_get(generation, "original"),
                 *results = json_object_get(generation, "results");
    double margin = json_number_value(json_object_get(results ? results : original, "margin"));
    bool is_tie = margin < (results ? LOSSY_TIE : EXACT_TIE);

    verification_remark(
        verification, "with num_beams %d %s",
        (int)json_integer_value(json_object_get(generation, "num_beams")),
        is_same(original) ? "it generates the same tokens as the original models"
        : is_same(results)
            ? "it generates the same tokens as the lossy models, which differ from the originals'"
        : is_tie ? "the models met a near tie, and generate different tokens"
                 : "it generates different tokens than the models do in a decoding loop");
    return is_same(original) || is_same(results) ? VERDICT_PASSED
           : is_tie                              ? VERDICT_INCONCLUSIVE
                                                 : VERDICT_FAILED;
}

static void judge(const Findings *findings, Verification *verification)
{
    const json_t *generations = json_object_get(findings->reply, "generations");

    if (*findings->fault || findings->result_alone) {
        verification_conclude(verification, VERDICT_FAILED, "%s",
                              *findings->fault ? findings->fault : findings->mishap);
        return;
    }
    verification_conclude(verification,
                          json_array_size(generations) ? VERDICT_PASSED : VERDICT_INCONCLUSIVE,
                          "%s", json_array_size(generations) ? "" : findings_cause(findings));
    for (size_t i = 0; i < json_array_size(generations); i++) {
        Verdict verdict = judge_generation(json_array_get(generations, i), verification);
        if (verdict > verification->verdict)
            verification->verdict = verdict;
    }
}

json_t *generation_check(const Pipeline *pipeline, const Generation *generation,
                         const OnnxfuseOptions *options, Verdict *verdict, Problem *problem)
{
    Findings *findings = findings_read(ask_child(pipeline, generation, options, problem), problem);
    Verification verification = {.verdict = VERDICT_INCONCLUSIVE};

    if (!findings)
        return NULL;
    judge(findings, &verification);
    findings_free(findings);
    *verdict = verification.verdict;
    json_t *report = json_pack("{ss so}", "status", verdict_name(*verdict), "detail",
                               text_to_json(verification.detail));
    if (!report)
        (void)FAIL_MEMORY(problem);
    return report;
}
