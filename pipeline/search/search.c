#include "pipeline/search/search.h"

#include <math.h>

Search search_begin(ModelRun *run, const char *stage, double budget, const Progress *progress)
{
    Search search = {run, *progress, .start = progress_clock(), .budget = budget};

    search.whole.stage = stage;
    return search;
}

static double seconds_spent(const Search *search)
{
    return progress_clock() - search->start;
}

double search_seconds_left(const Search *search)
{
    return search->budget - seconds_spent(search);
}

/* The bar shows how much of the work or of the budget is spent, and stands still within a step. */
static Progress progress_now(const Search *search)
{
    double spent = fmin(fmax(seconds_spent(search) / search->budget, search->done), 1);

    return progress_part(&search->whole, spent, spent);
}

bool search_goes_on(Search *search)
{
    search->ran_out |= seconds_spent(search) > search->budget;
    return !search->ran_out && !search->broken;
}

bool search_note_failure(Search *search)
{
    ProblemCode code = search->run->problem->code;

    search->ran_out |= code == PROBLEM_TIME_LIMIT;
    search->broken |= code != PROBLEM_TIME_LIMIT && code != PROBLEM_INVALID_OPTION;
    return false;
}

bool search_make(Search *search, DraftOrder order, Draft *draft)
{
    Progress progress = progress_now(search);

    if (!search_goes_on(search)) {
        *draft = (Draft){0};
        return false;
    }
    search->trials++;
    return draft_make(search->run, order, &progress, draft) || search_note_failure(search);
}

Check search_check(const Search *search, const Draft *draft)
{
    Progress progress = progress_now(search);
    Check check = draft_check(search->run, draft, &progress);

    check.timed = false;
    check.deadline = fmin(check.deadline, search->start + search->budget);
    return check;
}

bool search_passes(Search *search, DraftOrder order, Draft *draft)
{
    if (!search_make(search, order, draft))
        return false;

    Check check = search_check(search, draft);
    if (!draft_verify(search->run, draft, &check))
        return search_note_failure(search);
    if (draft->verification.verdict == VERDICT_PASSED)
        return true;
    search_goes_on(search); /* a check that was cut short proves nothing */
    return false;
}

SearchCost search_cost(const Search *search)
{
    return (SearchCost){search->trials, seconds_spent(search), search->budget, search->ran_out};
}

void search_choose(Search *search, Plan *choices, Choice choice)
{
    if (!plan_add(choices, choice))
        search->broken = !FAIL_MEMORY(search->run->problem);
}

void search_choose_rules(Search *search, const Draft *draft, RuleFilter *wanted, ChoiceKind kind,
                         Plan *choices)
{
    for (size_t i = 0; !search->broken && i < draft->outcome.n_rules; i++) {
        const RuleOutcome *rule = &draft->outcome.rules[i];
        if (wanted(draft, rule))
            search_choose(search, choices, (Choice){kind, .subject = rule->name});
    }
}
