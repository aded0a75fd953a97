#include "pipeline/result.h"

#include "pipeline/folder.h"
#include "pipeline/verify.h"

#include <string.h>

bool result_collect(json_t *reports, const char *path, const char *text, Problem *problem)
{
    json_auto_t *report = json_loads(text, 0, NULL);
    json_auto_t *entry = json_pack("{so}", "path", text_to_json(path));

    return (json_object_update(entry, report) == 0 && json_array_append(reports, entry) == 0) ||
           FAIL_MEMORY(problem);
}

static json_int_t count_nodes(const json_t *reports, const char *when)
{
    json_int_t nodes = 0;

    for (size_t i = 0; i < json_array_size(reports); i++)
        nodes += json_integer_value(
            json_object_get(json_object_get(json_array_get(reports, i), when), "nodes"));
    return nodes;
}

static void add_status(char *line, size_t size, const json_t *report)
{
    const json_t *verification = json_object_get(report, "verification");
    bool slower = json_is_true(json_object_get(json_object_get(verification, "latency"), "slower"));
    json_auto_t *misfit = verification_misfit(verification);

    text_append(line, size, "%s%s %s%s%s", *line ? ", " : "", text_member(report, "path"),
                text_member(verification, "status"), slower ? " (slower)" : "",
                misfit ? " (given inputs did not fit)" : "");
}

static size_t count_status(const json_t *reports, const char *status)
{
    size_t count = 0;

    for (size_t i = 0; i < json_array_size(reports); i++) {
        const json_t *verification = json_object_get(json_array_get(reports, i), "verification");
        count += strcmp(text_member(verification, "status"), status) == 0;
    }
    return count;
}

static bool any_misfit(const json_t *reports)
{
    for (size_t i = 0; i < json_array_size(reports); i++) {
        json_auto_t *misfit =
            verification_misfit(json_object_get(json_array_get(reports, i), "verification"));
        if (misfit)
            return true;
    }
    return false;
}

/* Each model by name, or where the line has no room for that, how many have each status. */
static void summarize_verification(const json_t *reports, char *line, size_t size)
{
    static const char *const statuses[] = {"passed", "inconclusive", "failed"};
    static const char heading[] = "; verification:";
    char models[512] = "";

    if (count_status(reports, "skipped") == json_array_size(reports))
        return;
    for (size_t i = 0; i < json_array_size(reports); i++)
        add_status(models, sizeof models, json_array_get(reports, i));
    if (strlen(line) + sizeof heading + strlen(models) >= size) {
        *models = '\0';
        for (size_t i = 0; i < COUNT(statuses); i++)
            text_append(models, sizeof models, "%s%zu %s", i ? ", " : "",
                        count_status(reports, statuses[i]), statuses[i]);
        if (any_misfit(reports))
            text_append(models, sizeof models, "; warning: given inputs did not fit");
    }
    text_append(line, size, "%s %s", heading, models);
}

bool result_merge(json_t *reports, json_t *program, OnnxfuseResult *result, Problem *problem)
{
    json_auto_t *report = json_pack("{si sO}", "schema", 1, "models", reports);

    json_object_update(report, program);
    snprintf(result->summary, sizeof result->summary, "%zu models, %lld -> %lld nodes",
             json_array_size(reports), count_nodes(reports, "before"),
             count_nodes(reports, "after"));
    summarize_verification(reports, result->summary, sizeof result->summary);
    result->report = text_from_json(report, JSON_INDENT(2));
    return result->report || FAIL_MEMORY(problem);
}

json_t *folder_split_report(const char *report)
{
    json_auto_t *whole = json_loads(report, 0, NULL);
    json_t *models = json_object_get(whole, "models");

    return models ? json_incref(models) : json_pack("[O]", whole);
}
