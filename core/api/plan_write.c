/* Options and choices as JSON. */
#include <inttypes.h>
#include <jansson.h>

#include "api/internal.h"
#include "api/plan_file.h"

/* These give NULL once anything has failed. */
static json_t *append(json_t *array, json_t *item)
{
    if (json_array_append_new(array, item) == 0)
        return array;
    json_decref(array);
    return NULL;
}

static json_t *append_option(json_t *pairs, const char *name, const char *value)
{
    return append(pairs, json_sprintf("%s=%s", name, value));
}

json_t *onnxfuse_options_spell(const OnnxfuseOptions *options, const Plan *plan)
{
    json_t *pairs = json_array();
    for (OptionId id = 0; id < OPTION_COUNT; id++) {
        if (option_is_set(options, id) && !option_is_outside_plan(id))
            pairs = append_option(pairs, option_name(id), option_value(options, id));
    }
    for (const Pin *pin = options->pins; pin; pin = pin->next)
        pairs = append(pairs, json_sprintf("dim=%s=%" PRId64, pin->name, pin->size));
    bool is_calibrated = false;
    for (size_t i = 0; plan && i < plan->count; i++) {
        const Choice *choice = &plan->at[i];
        is_calibrated |= choice_is_measured(choice->kind);
        if (choice_is_measured(choice->kind))
            continue;
        pairs = choice->kind == CHOICE_FORM
                    ? append(pairs, json_sprintf("form=%s:%s:%s", choice->subject, choice->form,
                                                 choice->group))
                    : append_option(pairs, choice_kind_name(choice->kind), choice->subject);
    }
    return is_calibrated ? append_option(pairs, option_name(OPTION_CALIBRATE), "on") : pairs;
}

static json_t *choice_to_json(const Choice *choice)
{
    const char *kind = choice_kind_name(choice->kind);
    if (choice->kind == CHOICE_FORM)
        return json_pack("{ss ss ss ss}", "kind", kind, "name", choice->subject, "group",
                         choice->group, "form", choice->form);
    return json_pack("{ss ss ss*}", "kind", kind, "name", choice->subject, "numbers", choice->form);
}

json_t *plan_to_json(const OnnxfuseOptions *options, const Fingerprint *model)
{
    json_t *pairs = onnxfuse_options_spell(options, NULL), *choices = json_array();
    /* It changes no model, but without it a folder would lack a file. */
    if (option_is_set(options, OPTION_SEARCH))
        pairs = append_option(pairs, option_name(OPTION_SEARCH), "on");
    for (size_t i = 0; i < options->plan.count; i++)
        choices = append(choices, choice_to_json(&options->plan.at[i]));
    return json_pack("{si ss so so}", "schema", PLAN_SCHEMA, "model", model->text, "options", pairs,
                     "choices", choices);
}
