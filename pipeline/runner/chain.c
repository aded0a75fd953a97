/* The parent's side of a chain's run; steps.c is the child's. */
#include "api/internal.h"
#include "pipeline/runner/check.h"
#include "pipeline/runner/paths.h"
#include "pipeline/runner/readable.h"
#include "pipeline/runner/supervise.h"

typedef struct {
    const Check *check;
    Task task;
    Readable readable;
    uint64_t model_bytes; /* of the largest pair: the child loads one at a time */
    uint64_t spelled_out;
    OnnxfuseError error;
} Preparation;

static Path scratch_path(const Preparation *preparation, const char *kind, size_t member)
{
    return path_format("%s/%s-%zu.onnx", preparation->check->baseline->scratch, kind, member);
}

/* The two files that the child loads for a member. */
static bool make_copies(Preparation *preparation, size_t member, Path models[2])
{
    const Check *check = preparation->check;

    if (preparation->task == TASK_NOISE) {
        models[1] = scratch_path(preparation, "nudged", member);
        OnnxfuseJob job = check_job(check, models[0].text, models[1].text);
        if (onnxfuse_nudge(&job, &preparation->error))
            return false;
    }
    for (size_t i = 0; check->baseline->stands_in && i < 2; i++) {
        Path copy = scratch_path(preparation, i ? "second" : "first", member);
        OnnxfuseJob job = check_job(check, models[i].text, copy.text);
        uint64_t count;
        if (onnxfuse_spell_out(&job, &count, &preparation->error))
            return false;
        models[i] = count ? copy : models[i];
        preparation->spelled_out += i ? count : 0;
    }
    return true;
}

static json_t *describe_member(Preparation *preparation, size_t index)
{
    const Chain *chain = preparation->check->chain;
    const ChainMember *member = &chain->members[index];
    Path original = path_format("%s/%s", chain->input, member->path);
    Path models[] = {original, path_format("%s/%s", chain->output, member->path)};
    Readable *readable = &preparation->readable;

    if (!make_copies(preparation, index, models))
        return NULL;
    readable->bytes = 0;
    for (size_t i = 0; i < COUNT(models); i++)
        readable_add_model(readable, models[i].text);
    if (readable->bytes > preparation->model_bytes)
        preparation->model_bytes = readable->bytes;
    readable_add_model(readable, original.text);
    return json_pack(
        "{so so s[oo] so so}", "name", text_to_json(member->path), "original",
        path_to_json(original.text), "models", path_to_json(models[0].text),
        path_to_json(models[1].text), "options", onnxfuse_options_spell(member->options, NULL),
        "given", readable_add_sets(readable, original.text, preparation->check->baseline->samples));
}

/* NULL where a copy cannot be made, or memory has run out. */
static json_t *describe_chain(Preparation *preparation)
{
    const Check *check = preparation->check;
    const Chain *chain = check->chain;
    json_auto_t *members = json_array(), *links = json_array();

    for (size_t i = 0; i < chain->n_members; i++)
        if (json_array_append_new(members, describe_member(preparation, i)))
            return NULL;
    for (const ChainLink *link = chain->links; link < chain->links + chain->n_links; link++)
        if (json_array_append_new(
                links, json_pack("{sI sI so so sb}", "from", (json_int_t)link->from, "to",
                                 (json_int_t)link->to, "output", path_to_json(link->output),
                                 "input", path_to_json(link->input), "cache", link->is_cache)))
            return NULL;
    return json_pack("{si so so sO sO sO}", "task", (int)preparation->task, "library",
                     path_to_json(check->baseline->settings->ort_library), "options",
                     onnxfuse_options_spell(check->options, NULL), "members", members, "links",
                     links, "readable", preparation->readable.paths);
}

Findings *check_run_chain(const Check *check, Task task, Problem *problem)
{
    json_auto_t *paths = json_array();
    Preparation preparation = {check, task,
                               .readable = {paths, .job = check_job(check, NULL, NULL)}};

    if (!check_find_provider(check, problem))
        return NULL;
    json_auto_t *request = describe_chain(&preparation);
    if (!request && !preparation.error.status) {
        (void)FAIL_MEMORY(problem);
        return NULL;
    }
    if (!request)
        return progress_report(&check->progress, "verify", 0, problem)
                   ? findings_of_obstacle(preparation.error.detail, problem)
                   : NULL;

    ChildRequest child = {check->baseline->settings, request, preparation.model_bytes,
                          check->deadline, check->progress};
    Findings *findings = findings_read(supervise(&child, problem), problem);
    if (findings) {
        findings->stood_in = check->baseline->stands_in;
        findings->spelled_out = (int64_t)preparation.spelled_out;
    }
    return findings;
}
