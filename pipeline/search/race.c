#include "pipeline/search/race.h"

#include <math.h>

/* A challenger must gain this much over all sets, and lose no more than that on any. */
#define LEAST_GAIN 1.02
#define MOST_LOSS 0.97

bool drafts_differ(const Draft *a, const Draft *b)
{
    const ModelSize *one = &a->outcome.after, *other = &b->outcome.after;

    return one->bytes != other->bytes || one->operators != other->operators;
}

bool drafts_take_same_calls(const Draft *a, const Draft *b)
{
    return a->outcome.n_shared_rows == b->outcome.n_shared_rows;
}

static Score score_of(const Findings *findings)
{
    double logarithms = 0, low_logarithms = 0;
    bool loses_any = false;

    for (const Timing *set = findings->timings; set < findings->timings + findings->n_timings;
         set++) {
        logarithms += log(set->speedup);
        low_logarithms += log(set->speedup_low);
        loses_any |= set->speedup_high < MOST_LOSS;
    }
    double speedup = exp(logarithms / (double)findings->n_timings);
    return (Score){findings_timings_json(findings), speedup,
                   !loses_any && speedup >= LEAST_GAIN && low_logarithms > 0};
}

Score race(Search *search, const Draft *leader, const Draft *challenger)
{
    Check check = search_check(search, challenger);

    check.timed = true;
    Findings *findings = check_run(&check, TASK_RACE, leader->path.text, challenger->path.text,
                                   search->run->problem);
    if (!findings)
        search_note_failure(search);
    Score score = findings && findings->n_timings ? score_of(findings) : (Score){0};
    findings_free(findings);
    return score;
}
