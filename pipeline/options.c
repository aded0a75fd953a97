#include "pipeline/options.h"

#include <stdio.h>
#include <string.h>

bool options_add(json_t *list, const char *name, const char *value, Problem *problem)
{
    if (strchr(name, '=') || json_array_append_new(list, json_sprintf("%s=%s", name, value)) != 0)
        return FAIL(problem, PROBLEM_INVALID_OPTION,
                    "the option '%.100s' is not a name and a value in UTF-8", name);
    return true;
}

static bool apply(OnnxfuseOptions *options, const char *pair, OnnxfuseError *error)
{
    size_t length = strcspn(pair, "=");
    char name[128];

    snprintf(name, sizeof name, "%.*s", (int)length, pair);
    return onnxfuse_options_set(options, name, pair + length + (pair[length] == '='), error) ==
           ONNXFUSE_OK;
}

OnnxfuseOptions *options_parse(const json_t *list, Problem *problem)
{
    OnnxfuseOptions *options = onnxfuse_options_new();
    OnnxfuseError error = {ONNXFUSE_INTERNAL_ERROR, "out of memory"};
    bool ok = options != NULL;

    for (size_t i = 0; ok && i < json_array_size(list); i++)
        ok = apply(options, json_string_value(json_array_get(list, i)), &error);
    if (ok && onnxfuse_options_check(options, &error) == ONNXFUSE_OK)
        return options;
    problem_set_core(problem, &error);
    if (options)
        onnxfuse_options_free(options);
    return NULL;
}

bool options_check(const json_t *list, Problem *problem)
{
    OnnxfuseOptions *options = options_parse(list, problem);

    if (options)
        onnxfuse_options_free(options);
    return options != NULL;
}

json_t *options_value(const json_t *list, const char *name)
{
    OnnxfuseOptions *options = options_parse(list, &(Problem){0});
    json_t *value = options ? json_string(onnxfuse_options_get(options, name)) : NULL;

    onnxfuse_options_free(options);
    return value;
}

bool options_have(const json_t *list, const char *name, const char *value)
{
    json_auto_t *given = options_value(list, name);

    return given && strcmp(json_string_value(given), value) == 0;
}

/* NULL if the pair has another name. */
static const char *value_of(const json_t *pair, const char *name)
{
    const char *rest = text_after(json_string_value(pair), name);

    return rest && *rest == '=' ? rest + 1 : NULL;
}

void options_remove(json_t *list, const char *name)
{
    for (size_t i = json_array_size(list); i--;)
        if (value_of(json_array_get(list, i), name))
            json_array_remove(list, i);
}

bool option_is(const OnnxfuseOptions *options, const char *name, const char *value)
{
    return strcmp(onnxfuse_options_get(options, name), value) == 0;
}

bool options_are_exact(const OnnxfuseOptions *options)
{
    return option_is(options, "precision", "keep");
}
