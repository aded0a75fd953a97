#include "pipeline/search/blame.h"

#include "pipeline/options.h"
#include "pipeline/search/rules.h"
#include "pipeline/search/search.h"

#include <string.h>

typedef struct {
    Search search;
    const Draft *failed;
    json_t *verification;
    json_t *rules; /* that fired */
} Inquiry;

static bool passes(Inquiry *inquiry, json_t *options)
{
    Draft draft;
    bool passed = search_passes(&inquiry->search, options, &draft);

    draft_discard(&draft);
    return passed;
}

static const char *rule_at(const Inquiry *inquiry, size_t index)
{
    return json_string_value(json_array_get(inquiry->rules, index));
}

static bool passes_without(Inquiry *inquiry, size_t first, size_t end)
{
    json_t *options = json_deep_copy(inquiry->failed->options);

    for (size_t i = first; i < end; i++)
        options_switch_rule(options, "disable", rule_at(inquiry, i));
    return passes(inquiry, options);
}

static bool blame_precision(Inquiry *inquiry)
{
    const char *precision = onnxfuse_options_get(inquiry->search.run->options, "precision");

    if (strcmp(precision, "keep") == 0 || !passes(inquiry, options_exact(inquiry->failed->options)))
        return false;
    json_object_set_new(inquiry->verification, "culprit",
                        json_pack("{ss}", "precision", precision));
    status_add(inquiry->verification,
               "precision=%s is at fault: the result passes with precision=keep", precision);
    return true;
}

static void name_rule(Inquiry *inquiry, size_t first, size_t end)
{
    char disabled[512] = "";

    for (size_t i = first; i < end; i++)
        text_append(disabled, sizeof disabled, "%s%s", i > first ? "," : "", rule_at(inquiry, i));
    json_object_set_new(inquiry->verification, "hint",
                        json_sprintf("optimize again with disable=%s", disabled));
    json_object_set_new(inquiry->verification, "culprit",
                        json_pack("{ss}", "rule", rule_at(inquiry, first)));
    status_add(inquiry->verification,
               "the rule '%s' is at fault: the result passes with disable=%s",
               rule_at(inquiry, first), disabled);
}

/* Later rules build on earlier ones, so the rules are turned off from the last one backwards. The
 * bisection finds the one whose turn makes the result pass. */
static bool blame_rule(Inquiry *inquiry)
{
    size_t count = json_array_size(inquiry->rules);
    size_t low = 0, high = count; /* without the rules from low - 1 on it passes; from high, not */

    while (low < high && search_goes_on(&inquiry->search)) {
        size_t middle = (low + high) / 2;
        if (passes_without(inquiry, middle, count))
            low = middle + 1;
        else if (search_goes_on(&inquiry->search))
            high = middle;
    }
    if (low == 0 || low < high)
        return false;
    name_rule(inquiry, low - 1,
              low == count || passes_without(inquiry, low - 1, low) ? low : count);
    return true;
}

bool blame_draft(ModelRun *run, const Draft *failed, const Progress *progress)
{
    double budget = run->pipeline->settings->max_blame_time;
    json_auto_t *rules = rules_select(failed->report, RULE_FUSED | RULE_CLEANED, false);
    Inquiry inquiry = {search_begin(run, "blame", budget, progress), failed,
                       draft_verification(failed), rules};
    bool found = blame_precision(&inquiry) || blame_rule(&inquiry);

    json_object_set_new(inquiry.verification, "search", search_to_json(&inquiry.search));
    if (!found && inquiry.search.ran_out)
        status_add(inquiry.verification,
                   "the search for a culprit ran out of time; raise max_blame_time (%g s)", budget);
    else if (!found)
        status_add(inquiry.verification, "no single rule was found at fault");
    return !inquiry.search.broken;
}
