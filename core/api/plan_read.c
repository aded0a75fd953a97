/* Reads a plan file, which is as untrusted as a model. */
#include <errno.h>
#include <jansson.h>
#include <stdio.h>
#include <stdlib.h>

#include "api/internal.h"
#include "api/plan_file.h"
#include "rules/rules.h"

/* Lists of names are compared and joined in quadratic time. */
#define MAX_OPTIONS_BYTES (64 << 10)

#define DAMAGED(error, ...) error_set(error, ONNXFUSE_INVALID_OPTION, __VA_ARGS__)

static bool is_recorded_as_option(OptionId id)
{
    return id < OPTION_COUNT && (!option_is_outside_plan(id) || id == OPTION_SEARCH) &&
           option_choice_kind(id) == CHOICE_KIND_COUNT;
}

OnnxfuseStatus plan_set_options(OnnxfuseOptions *options, const json_t *pairs, OnnxfuseError *error)
{
    size_t bytes = 0;
    for (size_t i = 0; i < json_array_size(pairs); i++) {
        const char *pair = json_string_value(json_array_get(pairs, i));
        const char *equals = pair ? strchr(pair, '=') : NULL;
        if (!equals)
            return DAMAGED(error, "an option is not NAME=VALUE");
        if ((bytes += strlen(pair)) > MAX_OPTIONS_BYTES)
            return DAMAGED(error, "its options are over %d KiB", MAX_OPTIONS_BYTES >> 10);
        OptionId id = option_named(pair, (size_t)(equals - pair));
        if (!is_recorded_as_option(id))
            return DAMAGED(error, "'%.100s' is no option of a plan", pair);
        if (onnxfuse_options_set(options, option_name(id), equals + 1, error) != ONNXFUSE_OK)
            return error->status;
    }
    return ONNXFUSE_OK;
}

static bool is_rule(const char *name)
{
    for (int i = 0; i < RULE_COUNT; i++) {
        if (strcmp(all_rules[i]->name, name) == 0)
            return true;
    }
    return false;
}

static OnnxfuseStatus add_choice(OnnxfuseOptions *options, Choice choice, OnnxfuseError *error)
{
    switch (choice.kind) {
    case CHOICE_DISABLE:
    case CHOICE_FORCE:
    case CHOICE_AVOID: /* the option knows the valid names */
        return onnxfuse_options_set(options, choice_kind_name(choice.kind), choice.subject, error);
    case CHOICE_FORM:
        if (!is_rule(choice.subject))
            return DAMAGED(error, "a form is for the unknown rule '%.100s'", choice.subject);
        break;
    default: break;
    }
    return plan_add(&options->plan, choice) ? ONNXFUSE_OK : error_set_memory(error);
}

static int unpack_choice(json_t *entry, Choice *choice, json_error_t *fault)
{
    const char *kind;
    if (choice->kind == CHOICE_FORM)
        return json_unpack_ex(entry, fault, 0, "{ss ss ss ss !}", "kind", &kind, "name",
                              &choice->subject, "group", &choice->group, "form", &choice->form);
    if (choice_is_measured(choice->kind))
        return json_unpack_ex(entry, fault, 0, "{ss ss ss !}", "kind", &kind, "name",
                              &choice->subject, "numbers", &choice->form);
    return json_unpack_ex(entry, fault, 0, "{ss ss !}", "kind", &kind, "name", &choice->subject);
}

static OnnxfuseStatus read_choice(OnnxfuseOptions *options, json_t *entry, OnnxfuseError *error)
{
    const char *kind = json_string_value(json_object_get(entry, "kind"));
    Choice choice = {0};
    json_error_t fault;

    if (!kind)
        return DAMAGED(error, "a choice has no kind");
    while (choice.kind < CHOICE_KIND_COUNT && strcmp(kind, choice_kind_name(choice.kind)) != 0)
        choice.kind++;
    if (choice.kind == CHOICE_KIND_COUNT)
        return DAMAGED(error, "this release knows no choice of the kind '%.100s'", kind);
    if (unpack_choice(entry, &choice, &fault))
        return DAMAGED(error, "in a choice of the kind '%s': %s", kind, fault.text);
    return add_choice(options, choice, error);
}

static bool read_fingerprint(const char *text, Fingerprint *fingerprint)
{
    size_t digits = sizeof fingerprint->text - 1;
    if (strspn(text, "0123456789abcdef") != digits || text[digits])
        return false;
    memcpy(fingerprint->text, text, sizeof fingerprint->text);
    return true;
}

static OnnxfuseStatus read_plan(json_t *plan, SavedPlan *saved, OnnxfuseError *error)
{
    json_int_t schema;
    const char *model;
    json_t *pairs, *choices;
    json_error_t fault;

    if (json_unpack_ex(plan, &fault, 0, "{sI ss so so !}", "schema", &schema, "model", &model,
                       "options", &pairs, "choices", &choices))
        return DAMAGED(error, "%s", fault.text);
    if (schema != PLAN_SCHEMA)
        return DAMAGED(error, "its schema is %lld, and this release reads %d", schema, PLAN_SCHEMA);
    if (!read_fingerprint(model, &saved->model))
        return DAMAGED(error, "its model is no fingerprint");
    if (!json_is_array(pairs) || !json_is_array(choices))
        return DAMAGED(error, "its options and its choices must be arrays");
    if (plan_set_options(saved->options, pairs, error) != ONNXFUSE_OK)
        return error->status;
    for (size_t i = 0; i < json_array_size(choices); i++) {
        if (read_choice(saved->options, json_array_get(choices, i), error) != ONNXFUSE_OK)
            return error->status;
    }
    return onnxfuse_options_check(saved->options, error);
}

/* `entry` is a plan, or the report on one model. */
static OnnxfuseStatus read_entry(json_t *entry, SavedPlan *saved, OnnxfuseError *error)
{
    const char *path = json_string_value(json_object_get(entry, "path"));
    json_t *plan = json_object_get(entry, "plan");

    if (!plan && !json_object_get(entry, "choices"))
        return DAMAGED(error, "it is neither a plan nor a report that has one");
    saved->path = strdup(path ? path : "");
    saved->options = onnxfuse_options_new();
    if (!saved->path || !saved->options)
        return error_set_memory(error);
    return read_plan(plan ? plan : entry, saved, error);
}

static PlanFile *read_document(json_t *document, OnnxfuseError *error)
{
    json_t *models = json_object_get(document, "models");
    size_t count = MAX(json_array_size(models), 1);
    PlanFile *file = calloc(1, sizeof *file + count * sizeof *file->plans);
    OnnxfuseStatus status = file ? ONNXFUSE_OK : error_set_memory(error);

    for (size_t i = 0; file && status == ONNXFUSE_OK && i < count; i++)
        status = read_entry(models ? json_array_get(models, i) : document,
                            &file->plans[file->count++], error);
    if (status == ONNXFUSE_OK)
        return file;
    plan_file_free(file);
    return NULL;
}

PlanFile *plan_file_parse(const char *text, size_t size, OnnxfuseError *error)
{
    OnnxfuseError cause;
    json_error_t fault;
    json_t *document = NULL;
    PlanFile *file = NULL;

    if (size > MAX_PLAN_FILE_BYTES)
        DAMAGED(&cause, "it is over %d MiB", MAX_PLAN_FILE_BYTES >> 20);
    else if (!(document = json_loadb(text, size, JSON_REJECT_DUPLICATES, &fault)))
        DAMAGED(&cause, "it is not JSON (line %d: %s)", fault.line, fault.text);
    else
        file = read_document(document, &cause);
    json_decref(document);
    if (!file)
        error_set(error, cause.status, "the plan cannot be used: %s", cause.detail);
    return file;
}

/* It may be a pipe, whose size is not known beforehand. */
PlanFile *plan_file_read(const char *path, OnnxfuseError *error)
{
    char *text = malloc(MAX_PLAN_FILE_BYTES + 1), reason[128];
    FILE *stream = text ? fopen(path, "re") : NULL;
    size_t size = stream ? fread(text, 1, MAX_PLAN_FILE_BYTES + 1, stream) : 0;
    PlanFile *file = NULL;

    if (stream && !ferror(stream))
        file = plan_file_parse(text, size, error);
    else
        error_set(error, ONNXFUSE_IO_ERROR, "cannot read the plan '%.300s': %s", path,
                  strerror_r(errno, reason, sizeof reason));
    if (stream)
        fclose(stream);
    free(text);
    return file;
}

void plan_file_free(PlanFile *file)
{
    for (size_t i = 0; file && i < file->count; i++) {
        free(file->plans[i].path);
        onnxfuse_options_free(file->plans[i].options);
    }
    free(file);
}
