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

bool search_make(Search *search, json_t *options, Draft *draft)
{
    Progress progress = progress_now(search);

    if (!search_goes_on(search)) {
        *draft = (Draft){.options = options};
        return false;
    }
    search->trials++;
    return draft_make(search->run, options, &progress, draft) || search_note_failure(search);
}

Check search_check(const Search *search, const Draft *draft)
{
    Progress progress = progress_now(search);
    Check check = draft_check(search->run, draft, &progress);

    check.timed = false;
    check.deadline = fmin(check.deadline, search->start + search->budget);
    return check;
}

bool search_passes(Search *search, json_t *options, Draft *draft)
{
    if (!search_make(search, options, draft))
        return false;

    Check check = search_check(search, draft);
    if (!draft_verify(search->run, draft, &check))
        return search_note_failure(search);
    if (draft_verdict(draft) == VERDICT_PASSED)
        return true;
    search_goes_on(search); /* a check that was cut short proves nothing */
    return false;
}

json_t *search_to_json(const Search *search)
{
    return json_pack("{si sf sf sb}", "trials", (int)search->trials, "seconds",
                     round(seconds_spent(search) * 10) / 10, "budget_seconds", search->budget,
                     "ran_out", search->ran_out);
}
