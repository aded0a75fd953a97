#include "rules/rules.h"

#include <jansson.h>

#include "base/text.h"

const Rule *const all_rules[RULE_COUNT] = {
#define RULE(name) &rule_##name,
#include "rules/rules.def"
};

static bool can_act(const Rule *rule, const Provider *provider)
{
    Target target = target_new(provider, rule->precision, 0);
    return !provider->refuses[rule->precision] &&
           (!rule->needs || provider_has(provider, rule->needs)) &&
           (!rule->suits || rule->suits(&target));
}

char *onnxfuse_rules_json(void)
{
    json_t *rules = json_array();
    int failed = 0;
    for (int i = 0; i < RULE_COUNT; i++) {
        const Rule *rule = all_rules[i];
        json_t *names = json_array();
        for (int k = 0; k < PROVIDER_COUNT; k++) {
            if (can_act(rule, &providers[k]))
                failed |= json_array_append_new(names, json_string(providers[k].name));
        }
        failed |=
            json_array_append_new(rules, json_pack("{ss ss so}", "name", rule->name, "summary",
                                                   rule->summary, "targets", names));
    }
    json_t *document = json_pack("{so}", "rules", rules);
    char *text = failed ? NULL : text_of_json(document);
    json_decref(document);
    return text;
}
