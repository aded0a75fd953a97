#include "pipeline/search/rules.h"

#include "onnxfuse.h"
#include "support/text.h"

#include <stdlib.h>
#include <string.h>

/* Entries of other sections than "declined" have the reason "". */
static bool is_listed(const json_t *section, const json_t *name, const char *reason)
{
    for (size_t i = 0; i < json_array_size(section); i++) {
        const json_t *entry = json_array_get(section, i);
        if (json_equal(json_is_object(entry) ? json_object_get(entry, "rule") : entry, name) &&
            strcmp(text_member(entry, "reason"), reason) == 0)
            return true;
    }
    return false;
}

static unsigned parts_of(const json_t *report, const json_t *name)
{
    return (is_listed(json_object_get(report, "fusions"), name, "") ? RULE_FUSED : 0U) |
           (is_listed(json_object_get(report, "cleanups"), name, "") ? RULE_CLEANED : 0U) |
           (is_listed(json_object_get(report, "declined"), name, "not_profitable")
                ? RULE_UNPROFITABLE
                : 0U);
}

json_t *rules_select(const json_t *report, unsigned parts, bool unforced)
{
    const json_t *forced = json_object_get(json_object_get(report, "options"), "force");
    char *text = onnxfuse_rules_json();
    json_auto_t *catalogue = json_loads(text, 0, NULL);
    json_t *names = json_array(), *rule;
    size_t index;

    free(text);
    json_array_foreach (json_object_get(catalogue, "rules"), index, rule) {
        json_t *name = json_object_get(rule, "name");
        if ((parts_of(report, name) & parts) && !(unforced && is_listed(forced, name, "")))
            json_array_append(names, name);
    }
    return names;
}
