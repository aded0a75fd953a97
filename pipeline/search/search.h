/* A series of drafts under a time budget of its own: what blame, repair and tune have in common. */
#ifndef PIPELINE_SEARCH_SEARCH_H
#define PIPELINE_SEARCH_SEARCH_H

#include "pipeline/draft.h"

typedef struct {
    ModelRun *run;
    Progress whole;
    double start, budget;
    double done; /* the share of its work, where that is known */
    unsigned trials;
    bool ran_out; /* of its budget, or of the job's time */
    bool broken;  /* the job must end, for the reason in the run's problem */
} Search;

/* `stage` is shown as the job's for as long as the search lasts. */
Search search_begin(ModelRun *run, const char *stage, double budget, const Progress *progress);

double search_seconds_left(const Search *search);

/* False from the moment that it has run out or is broken. */
bool search_goes_on(Search *search);

/* draft_make. A plan that the core refuses for this model only loses its trial. */
bool search_make(Search *search, DraftOrder order, Draft *draft);

/* draft_check, untimed and within the budget. */
Check search_check(const Search *search, const Draft *draft);

/* Takes note of why a step of a trial failed. Always false. */
bool search_note_failure(Search *search);

/* Makes a draft and verifies it. Call draft_discard whatever it returns. */
bool search_passes(Search *search, DraftOrder order, Draft *draft);

SearchCost search_cost(const Search *search);

typedef bool RuleFilter(const Draft *draft, const RuleOutcome *rule);

/* Adds a choice of this kind for each rule that `wanted` takes, in the order in which they run.
 * Without memory the search is broken. */
void search_choose_rules(Search *search, const Draft *draft, RuleFilter *wanted, ChoiceKind kind,
                         Plan *choices);

/* Adds it to `choices`. Where memory runs out, the search is broken. */
void search_choose(Search *search, Plan *choices, Choice choice);

#endif
