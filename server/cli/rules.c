/* onnxfuse rules: the rule list, for people. */
#include "server/cli/cli.h"

#include <stdlib.h>

static void print_rule(const json_t *rule)
{
    const json_t *targets = json_object_get(rule, "targets");
    char names[64] = "";

    for (size_t i = 0; i < json_array_size(targets); i++)
        text_append(names, sizeof names, "%s%s", i ? "," : "",
                    json_string_value(json_array_get(targets, i)));
    printf("%-22s %-20s %s\n", text_member(rule, "name"), names, text_member(rule, "summary"));
}

int cli_rules(const Arguments *arguments)
{
    (void)arguments;
    char *text = onnxfuse_rules_json();
    json_auto_t *document = json_loads(text, 0, NULL);
    const json_t *rules = json_object_get(document, "rules");
    free(text);
    if (!rules)
        return cli_fail(&(Problem){PROBLEM_INTERNAL_ERROR, "out of memory"}, EXIT_FAILED);
    for (size_t i = 0; i < json_array_size(rules); i++)
        print_rule(json_array_get(rules, i));
    return EXIT_DONE;
}
