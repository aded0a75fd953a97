#include "pipeline/search/blame.h"

#include "pipeline/options.h"
#include "pipeline/search/search.h"

typedef struct {
    Search search;
    const Draft *failed;
    Verification *verification;
    Plan suspects; /* disables each rule that fired */
} Inquiry;

static bool passes(Inquiry *inquiry, DraftOrder order)
{
    Draft draft;
    bool passed = search_passes(&inquiry->search, order, &draft);

    draft_discard(&draft);
    return passed;
}

static bool passes_without(Inquiry *inquiry, size_t first, size_t end)
{
    return passes(inquiry,
                  draft_variant(inquiry->failed, &inquiry->suspects.at[first], end - first));
}

/* The options that shape the result have no `tolerance`, which is in a lossy result's measure. */
static bool passes_at_full_precision(Inquiry *inquiry)
{
    json_auto_t *list = onnxfuse_options_spell(inquiry->failed->options, NULL);
    Problem *problem = inquiry->search.run->problem;
    OnnxfuseOptions *exact =
        (list || FAIL_MEMORY(problem)) && options_add(list, "precision", "keep", problem)
            ? options_parse(list, problem)
            : NULL;
    bool passed = exact ? passes(inquiry, (DraftOrder){exact, .base = &inquiry->failed->plan})
                        : search_note_failure(&inquiry->search);

    onnxfuse_options_free(exact);
    return passed;
}

static bool blame_precision(Inquiry *inquiry)
{
    const OnnxfuseOptions *options = inquiry->failed->options;
    ShortText *culprit = &inquiry->verification->culprit_precision;

    if (options_are_exact(options) || !passes_at_full_precision(inquiry))
        return false;
    text_copy(culprit->text, sizeof culprit->text, onnxfuse_options_get(options, "precision"));
    verification_remark(inquiry->verification,
                        "precision=%s is at fault: the result passes with precision=keep",
                        culprit->text);
    return true;
}

static void name_rule(Inquiry *inquiry, size_t first, size_t end)
{
    Verification *verification = inquiry->verification;
    const Choice *suspects = inquiry->suspects.at;
    ShortText *culprit = &verification->culprit_rule;
    char disabled[512] = "";

    for (size_t i = first; i < end; i++)
        text_append(disabled, sizeof disabled, "%s%s", i > first ? "," : "", suspects[i].subject);
    snprintf(verification->hint, sizeof verification->hint, "optimize again with disable=%s",
             disabled);
    text_copy(culprit->text, sizeof culprit->text, suspects[first].subject);
    verification_remark(verification,
                        "the rule '%s' is at fault: the result passes with disable=%s",
                        culprit->text, disabled);
}

/* Later rules build on earlier ones, so the rules are turned off from the last one backwards. The
 * bisection finds the one whose turn makes the result pass. */
static bool blame_rule(Inquiry *inquiry)
{
    size_t count = inquiry->suspects.count;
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

static bool has_fired(const Draft *draft, const RuleOutcome *rule)
{
    (void)draft;
    return rule->count > 0;
}

bool blame_draft(ModelRun *run, Draft *failed, const Progress *progress)
{
    double budget = run->pipeline->settings->max_blame_time;
    Inquiry inquiry = {search_begin(run, "blame", budget, progress), failed,
                       .verification = &failed->verification};

    search_choose_rules(&inquiry.search, failed, has_fired, CHOICE_DISABLE, &inquiry.suspects);
    bool found = blame_precision(&inquiry) || blame_rule(&inquiry);
    plan_free(&inquiry.suspects);

    inquiry.verification->was_blamed = true;
    inquiry.verification->blame_cost = search_cost(&inquiry.search);
    if (!found && inquiry.search.ran_out)
        verification_remark(
            inquiry.verification,
            "the search for the rule at fault ran out of time; raise max_blame_time (%g s)",
            budget);
    else if (!found)
        verification_remark(inquiry.verification, "no single rule was found at fault");
    return !inquiry.search.broken;
}
