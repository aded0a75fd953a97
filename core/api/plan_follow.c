/* From a plan file and a job's own options to the options that make the plan's bytes again. */
#include <inttypes.h>
#include <jansson.h>

#include "api/internal.h"
#include "api/plan_file.h"
#include "base/list.h"
#include "base/text.h"
#include "io/io.h"

static void take_fingerprint(Job *job, void *fingerprint)
{
    *(Fingerprint *)fingerprint = model_fingerprint(model_load(job, job->request.input));
}

/* The length of `tail` where `path` ends with those steps; else 0. */
static size_t shared_tail(const char *path, const char *tail)
{
    size_t length = strlen(path), wanted = strlen(tail);
    if (wanted > length || strcmp(path + length - wanted, tail) != 0)
        return 0;
    return wanted == length || path[length - wanted - 1] == '/' ? wanted : 0;
}

/* A folder may hold one model twice, with a plan for each. */
static const SavedPlan *find_plan(const PlanFile *file, const Fingerprint *model, const char *path)
{
    const SavedPlan *found = NULL;
    for (const SavedPlan *each = file->plans; each < file->plans + file->count; each++) {
        if (strcmp(each->model.text, model->text) == 0 &&
            (!found || shared_tail(path, each->path) > shared_tail(path, found->path)))
            found = each;
    }
    return found;
}

static bool has_item(const char *list, ListItem wanted)
{
    FOR_ITEMS (item, list) {
        if (item.length == wanted.length && memcmp(item.text, wanted.text, item.length) == 0)
            return true;
    }
    return false;
}

static bool has_all_items(const char *list, const char *wanted)
{
    FOR_ITEMS (item, wanted) {
        if (!has_item(list, item))
            return false;
    }
    return true;
}

/* A folder adds to keep_whole by itself, so the plan's may be longer. */
static bool agrees(OptionId id, const char *planned, const char *given)
{
    if (id == OPTION_KEEP_WHOLE)
        return has_all_items(planned, given);
    if (id == OPTION_OUTPUTS)
        return has_all_items(planned, given) && has_all_items(given, planned);
    return text_equal(planned, given);
}

static bool has_pin(const OnnxfuseOptions *options, const Pin *wanted)
{
    const Pin *pin = options->pins;
    while (pin && strcmp(pin->name, wanted->name) != 0)
        pin = pin->next;
    return pin && pin->size == wanted->size;
}

#define CONTRADICTED(error, format, ...)                                                 \
    error_set(error, ONNXFUSE_INVALID_OPTION,                                            \
              "the plan was made " format "; leave that option out, or make a new plan", \
              __VA_ARGS__)

static OnnxfuseStatus check_agreement(const OnnxfuseOptions *planned, const OnnxfuseOptions *given,
                                      OnnxfuseError *error)
{
    for (OptionId id = 0; id < OPTION_COUNT; id++) {
        const char *name = option_name(id), *value = option_value(given, id);
        const char *other = option_value(planned, id);
        if (!given->given[id] || option_is_outside_plan(id) || agrees(id, other, value))
            continue;
        return other
                   ? CONTRADICTED(error, "with %s=%.200s, not %s=%.200s", name, other, name, value)
                   : CONTRADICTED(error, "without %s=%.200s", name, value);
    }
    for (const Pin *pin = given->pins; pin; pin = pin->next) {
        if (!has_pin(planned, pin))
            return CONTRADICTED(error, "without dim=%.200s=%" PRId64, pin->name, pin->size);
    }
    for (size_t i = 0; i < given->plan.count; i++) {
        const Choice *choice = &given->plan.at[i];
        if (!plan_find(&planned->plan, choice->kind, choice->subject, choice->group))
            return CONTRADICTED(error, "without %s=%.200s", choice_kind_name(choice->kind),
                                choice->subject);
    }
    return ONNXFUSE_OK;
}

static OnnxfuseStatus combine(OnnxfuseOptions *options, const OnnxfuseOptions *planned,
                              const OnnxfuseOptions *given, OnnxfuseError *error)
{
    json_auto_t *pairs = onnxfuse_options_spell(planned, NULL);
    if (!options || !pairs || !plan_derive(&options->plan, &planned->plan, NULL, 0))
        return error_set_memory(error);

    OnnxfuseStatus status = plan_set_options(options, pairs, error);
    for (OptionId id = 0; status == ONNXFUSE_OK && id < OPTION_COUNT; id++) {
        const OnnxfuseOptions *from = given->given[id] ? given : planned;
        if (option_is_outside_plan(id) && id != OPTION_PLAN && option_is_set(from, id))
            status = onnxfuse_options_set(options, option_name(id), option_value(from, id), error);
    }
    return status;
}

OnnxfuseOptions *plan_file_follow(const PlanFile *file, const OnnxfuseJob *job,
                                  OnnxfuseError *error)
{
    Fingerprint model;
    if (job_run(job, error, take_fingerprint, &model) != ONNXFUSE_OK)
        return NULL;

    const SavedPlan *saved = find_plan(file, &model, job->input);
    if (!saved) {
        error_set(error, ONNXFUSE_INVALID_OPTION,
                  "the plan is for another model: this one's fingerprint is %s; give the original "
                  "that the plan was made from, or make a new plan",
                  model.text);
        return NULL;
    }
    if (check_agreement(saved->options, job->options, error) != ONNXFUSE_OK)
        return NULL;

    OnnxfuseOptions *options = onnxfuse_options_new();
    if (combine(options, saved->options, job->options, error) == ONNXFUSE_OK)
        return options;
    onnxfuse_options_free(options);
    return NULL;
}
