/* An image stays in float only if its maker and its readers all do, and each border costs time. So
 * layers are kept in spans of neighbours. Each span's error is measured with it alone in integers.
 */
#include "pipeline/calibrate/spans.h"

#include <stdlib.h>
#include <string.h>

enum { MOST_SPANS = 10 };

#define MARGIN 0.3           /* of the limit on the cosine distance */
#define PRICE_OF_MARGIN 0.25 /* the most of the saved time that is given up for it */
#define RANKED 0.7           /* on the progress bar */

typedef struct {
    size_t first, end; /* among the layers */
    double seconds;    /* that it saves, as a share of all */
    double error;
} Span;

typedef struct {
    Search search;
    Measurement *measurement;
    const Draft *draft;
    Span spans[MOST_SPANS];
    size_t count;
    Draft best;
    Plan kept;     /* by the latest trial */
    size_t n_best; /* the first of those, which the best draft has */
} Repair;

static const json_t *layer_of(const Repair *repair, size_t index)
{
    return json_array_get(repair->measurement->layers, index);
}

/* A layer that is there for its neighbours' sake saves nothing itself. */
static double seconds_of(const Repair *repair, size_t index)
{
    return json_number_value(json_object_get(layer_of(repair, index), "seconds")) + 1e-12;
}

/* Each saves about the same time. */
static void cut_spans(Repair *repair)
{
    size_t n_layers = json_array_size(repair->measurement->layers);
    double all = 0, done = 0;
    Span span = {0};

    for (size_t i = 0; i < n_layers; i++)
        all += seconds_of(repair, i);
    while (span.end < n_layers) {
        double share = seconds_of(repair, span.end++) / all;
        span.seconds += share;
        done += share;
        if (span.end == n_layers ||
            (repair->count + 1 < MOST_SPANS && done * MOST_SPANS >= (double)repair->count + 1)) {
            repair->spans[repair->count++] = span;
            span = (Span){.first = span.end, .end = span.end};
        }
    }
}

/* The draft's plan with means for the span's layers alone, and no other lossy rule. */
static bool plan_alone(const Repair *repair, const Span *span, Plan *plan)
{
    const Draft *draft = repair->draft;
    bool ok = true;

    for (const Choice *each = draft->plan.at; ok && each < draft->plan.at + draft->plan.count;
         each++)
        ok = each->kind == CHOICE_MEANS || each->kind == CHOICE_FORCE || plan_add(plan, *each);
    for (size_t i = span->first; ok && i < span->end; i++) {
        const Choice *means =
            plan_find(&draft->plan, CHOICE_MEANS, text_member(layer_of(repair, i), "result"), NULL);
        ok = !means || plan_add(plan, *means);
    }
    for (size_t i = 0; ok && i < draft->outcome.n_rules; i++) {
        const RuleOutcome *rule = &draft->outcome.rules[i];
        ok = !rule->is_lossy || strcmp(rule->name, CALIBRATED_RULE) == 0 ||
             plan_add(plan, (Choice){CHOICE_DISABLE, .subject = rule->name});
    }
    return ok;
}

static int by_worth(const void *left, const void *right)
{
    const Span *a = left, *b = right;
    double a_worth = a->error / a->seconds, b_worth = b->error / b->seconds;

    if (a_worth != b_worth)
        return a_worth > b_worth ? -1 : 1;
    return (a->first > b->first) - (a->first < b->first);
}

static void rank_spans(Repair *repair)
{
    Search *search = &repair->search;

    for (size_t i = 0; i < repair->count && search_goes_on(search); i++) {
        Plan plan = {0};
        Draft alone = {0};
        search->done = RANKED * (double)i / (double)repair->count;
        if (plan_alone(repair, &repair->spans[i], &plan))
            repair->spans[i].error =
                measure_draft(repair->measurement, search,
                              (DraftOrder){repair->draft->options, .base = &plan}, &alone);
        else
            search->broken = !FAIL_MEMORY(search->run->problem);
        draft_discard(&alone);
        plan_free(&plan);
    }
    qsort(repair->spans, repair->count, sizeof(Span), by_worth);
}

static bool has_passed(const Draft *draft)
{
    return draft_exists(draft) && draft->verification.verdict == VERDICT_PASSED;
}

static bool has_margin(const Draft *draft)
{
    const Verification *verification = &draft->verification;

    return findings_distance(verification->findings) <=
           MARGIN * verification->threshold.max_distance;
}

bool spans_are_needed(const Draft *draft)
{
    return has_passed(draft) ? !has_margin(draft) : draft->verification.verdict == VERDICT_FAILED;
}

static void keep(Repair *repair, const Span *span)
{
    for (size_t i = span->first; i < span->end; i++) {
        Choice choice = {CHOICE_KEEP_FLOAT, .subject = text_member(layer_of(repair, i), "weights")};
        if (!plan_add(&repair->kept, choice))
            repair->search.broken = !FAIL_MEMORY(repair->search.run->problem);
    }
}

/* The best draft is the first that has the margin, or else the first that passes. With all spans
 * kept, nothing would be calibrated. */
static void keep_in_turn(Repair *repair)
{
    bool passes = has_passed(repair->draft), is_done = false;
    double spent = 0;

    for (size_t i = 0; !is_done && i + 1 < repair->count; i++) {
        spent += repair->spans[i].seconds;
        if (passes && spent > PRICE_OF_MARGIN)
            return;
        keep(repair, &repair->spans[i]);

        Draft trial;
        DraftOrder order = draft_variant(repair->draft, repair->kept.at, repair->kept.count);
        repair->search.done = RANKED + (1 - RANKED) * spent;
        if (search_passes(&repair->search, order, &trial) &&
            ((is_done = has_margin(&trial)) || !passes)) {
            draft_replace(&repair->best, &trial);
            repair->n_best = repair->kept.count;
            passes = true;
        }
        draft_discard(&trial);
    }
}

bool repair_spans(ModelRun *run, Measurement *measurement, Draft *draft, const Progress *progress,
                  Repaired *repaired)
{
    Repair repair = {
        search_begin(run, "repair", run->pipeline->settings->max_repair_time, progress),
        measurement, .draft = draft};

    cut_spans(&repair);
    rank_spans(&repair);
    keep_in_turn(&repair);
    if (has_passed(draft))
        verification_remark(&draft->verification, "that is too narrow for so few samples");
    if (!repair.search.broken && draft_exists(&repair.best)) {
        *repaired =
            repair_describe(&repair.search, draft, &repair.best, repair.kept.at, repair.n_best);
        draft_replace(draft, &repair.best);
    } else if (repair.search.ran_out) {
        verification_remark(&draft->verification,
                            "the repair ran out of time; raise max_repair_time (%g s)",
                            repair.search.budget);
    }
    draft_discard(&repair.best);
    plan_free(&repair.kept);
    return !repair.search.broken;
}
