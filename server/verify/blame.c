#include "server/verify/blame.h"

#include "server/base/clock.h"
#include "server/model/options.h"
#include "server/model/pipeline.h"

#include <stdlib.h>
#include <string.h>

/* The report gives an option as a string, a list of rules, or sizes by name. */
static void add_option(json_t *list, const char *name, json_t *value, const char *omitted)
{
    const char *key;
    size_t index;
    json_t *item;

    if (json_is_string(value) && !(omitted && strcmp(json_string_value(value), omitted) == 0))
        json_array_append_new(list, json_sprintf("%s=%s", name, json_string_value(value)));
    json_array_foreach (value, index, item)
        add_option(list, name, item, omitted);
    json_object_foreach (value, key, item)
        json_array_append_new(list,
                              json_sprintf("%s=%s=%lld", name, key, json_integer_value(item)));
}

json_t *options_of_report(const json_t *report, const char *name, const char *value)
{
    json_t *list = json_array(), *given;
    const char *key;

    /* A rule cannot be both forced and disabled. */
    json_object_foreach (json_object_get(report, "options"), key, given)
        add_option(list, key, given, value);
    if (name)
        json_array_append_new(list, json_sprintf("%s=%s", name, value));
    return list;
}

static bool passes_with(const Check *failed, const json_t *report, const char *name,
                        const char *value)
{
    json_auto_t *list = options_of_report(report, name, value);
    json_auto_t *verification = NULL;
    Problem problem;
    OnnxfuseOptions *options = options_parse(list, &problem);
    OnnxfuseResult result = {0};
    Check check = *failed;

    check.options = list;
    check.timed = false;
    if (options && clock_seconds() < check.deadline &&
        pipeline_optimize(&(Pipeline){check.settings, options, check.progress}, check.original,
                          check.result, &result, &problem))
        verification = supervise(&check, &problem);
    free(result.report);
    onnxfuse_options_free(options);
    return status_of(verification) == VERDICT_PASSED;
}

/* Later rules go first: turning off an earlier one also silences those that build on it. */
static const char *blame_among(const Check *failed, const json_t *report, const char *section)
{
    const json_t *entries = json_object_get(report, section);
    const char *tried = "";

    for (size_t i = json_array_size(entries); i--;) {
        const char *rule = text_member(json_array_get(entries, i), "rule");
        if (strcmp(rule, tried) != 0 && passes_with(failed, report, "disable", rule))
            return rule;
        tried = rule;
    }
    return NULL;
}

void blame(const Check *failed, const json_t *report, json_t *verification)
{
    const char *precision = text_member(json_object_get(report, "options"), "precision");

    if (strcmp(precision, "keep") != 0 && passes_with(failed, report, "precision", "keep")) {
        json_object_set_new(verification, "culprit", json_pack("{ss}", "precision", precision));
        status_add(verification, "precision=%s is at fault: the result passes with precision=keep",
                   precision);
        return;
    }
    const char *rule = blame_among(failed, report, "fusions");
    if (!rule)
        rule = blame_among(failed, report, "cleanups");
    if (!rule) {
        status_add(verification, "no single rule was found at fault");
        return;
    }
    json_object_set_new(verification, "culprit", json_pack("{ss}", "rule", rule));
    status_add(verification, "the rule '%s' is at fault: the result passes with disable=%s", rule,
               rule);
}
