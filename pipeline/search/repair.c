/* The remedies are ranked by the error that they remove for each byte that they cost. Verification
 * then finds the shortest run of them that passes, and drops from it the dear ones that it can. */
#include "pipeline/search/repair.h"

#include "pipeline/options.h"
#include "pipeline/search/trace.h"

#include <math.h>
#include <stdlib.h>

#define SEARCHED 0.9        /* on the progress bar; the rest is for timing the result */
#define WORTH_A_TRIAL 0.005 /* of the original's bytes */

enum { MOST_DROPS = 6 };

typedef struct {
    const char *option, *name;
    double bytes; /* that it adds */
    double share; /* of the error, that it removes */
    size_t place; /* in the report, which settles ties */
    bool chosen;
} Remedy;

typedef struct {
    Search search;
    const Draft *failed;
    Draft best;
    Remedy *remedies;
    size_t count, n_overflows; /* those come first */
    double least_bytes;        /* that are worth a trial */
} Repair;

static double number(const json_t *object, const char *key)
{
    return json_number_value(json_object_get(object, key));
}

static double bytes_of(const Draft *draft, const char *when)
{
    return number(json_object_get(draft->report, when), "bytes");
}

static void add_remedy(Repair *repair, const char *option, const char *name, double bytes,
                       double share)
{
    repair->remedies[repair->count] =
        (Remedy){option, name, fmax(bytes, 1), share, repair->count, false};
    repair->count++;
}

/* Eight bits remove all but a 256th of the squared error of four. */
static void add_matrix(Repair *repair, const json_t *matrix, const json_t *shares)
{
    const char *name = text_member(matrix, "name");
    double share = number(shares, name), bytes = number(matrix, "bytes");

    if (number(matrix, "bits") == 4) {
        add_remedy(repair, "keep_8bit", name, bytes, share);
        share /= 256;
        bytes *= 2;
    }
    if (number(matrix, "bits") < 32)
        add_remedy(repair, "keep_float", name, number(matrix, "float_bytes") - bytes, share);
}

static int by_worth(const void *left, const void *right)
{
    const Remedy *a = left, *b = right;
    double a_worth = a->share / a->bytes, b_worth = b->share / b->bytes;

    if (a_worth != b_worth)
        return a_worth > b_worth ? -1 : 1;
    return (a->place > b->place) - (a->place < b->place);
}

static bool rank_remedies(Repair *repair, const Trace *trace)
{
    const json_t *matrices = json_object_get(repair->failed->report, "matrices");
    bool is_half = options_have(repair->failed->options, "precision", "fp16");

    repair->n_overflows = is_half ? json_array_size(trace->overflows) : 0;
    repair->remedies =
        calloc(repair->n_overflows + 2 * json_array_size(matrices) + 1, sizeof(Remedy));
    if (!repair->remedies)
        return false;
    for (size_t i = 0; i < repair->n_overflows; i++)
        add_remedy(repair, "keep_float", json_string_value(json_array_get(trace->overflows, i)), 0,
                   0);
    for (size_t i = 0; i < json_array_size(matrices); i++)
        add_matrix(repair, json_array_get(matrices, i), trace->shares);
    qsort(repair->remedies + repair->n_overflows, repair->count - repair->n_overflows,
          sizeof(Remedy), by_worth);
    return true;
}

static void choose_first(Repair *repair, size_t count)
{
    for (size_t i = 0; i < repair->count; i++)
        repair->remedies[i].chosen = i < count;
}

/* Each that passes costs less than the one before it. */
static bool chosen_pass(Repair *repair)
{
    json_t *options = json_deep_copy(repair->failed->options);
    Draft draft;

    for (const Remedy *remedy = repair->remedies; remedy < repair->remedies + repair->count;
         remedy++)
        if (remedy->chosen)
            json_array_append_new(options, json_sprintf("%s=%s", remedy->option, remedy->name));
    bool passed = search_passes(&repair->search, options, &draft);
    if (passed)
        draft_replace(&repair->best, &draft);
    draft_discard(&draft);
    return passed;
}

static bool first_pass(Repair *repair, size_t count)
{
    choose_first(repair, count);
    return chosen_pass(repair);
}

/* As many as would do if errors simply added up. */
static size_t first_guess(const Repair *repair)
{
    const json_t *worst = json_object_get(draft_verification(repair->failed), "worst");
    double all = 0, removed = 0, excess = number(worst, "excess");
    size_t count = 0;

    if (repair->n_overflows)
        return repair->n_overflows;
    for (size_t i = 0; i < repair->count; i++)
        all += repair->remedies[i].share;
    do
        removed += repair->remedies[count++].share;
    while (count < repair->count && excess > 1 && removed < all * (1 - 1 / excess));
    return count;
}

static double bytes_between(const Repair *repair, size_t first, size_t end)
{
    double bytes = 0;

    for (size_t i = first; i < end; i++)
        bytes += repair->remedies[i].bytes;
    return bytes;
}

/* Returns how many of the remedies the best draft has; 0 if none passed. */
static size_t find_shortest_run(Repair *repair)
{
    size_t failing = 0, passing = first_guess(repair);

    while (!first_pass(repair, passing)) {
        if (passing == repair->count || !search_goes_on(&repair->search))
            return 0;
        failing = passing;
        passing = 2 * passing < repair->count ? 2 * passing : repair->count;
    }
    while (passing - failing > 1 &&
           bytes_between(repair, failing + 1, passing) > repair->least_bytes &&
           search_goes_on(&repair->search)) {
        size_t middle = (failing + passing) / 2;
        *(first_pass(repair, middle) ? &passing : &failing) = middle;
    }
    return passing;
}

/* Without the last one it failed. Of the others, the less worthy are tried first. */
static void drop_needless(Repair *repair, size_t count)
{
    int trials = 0;

    choose_first(repair, count);
    for (size_t i = count - 1; i-- && trials < MOST_DROPS && search_goes_on(&repair->search);) {
        Remedy *remedy = &repair->remedies[i];
        if (remedy->bytes < repair->least_bytes)
            continue;
        trials++;
        remedy->chosen = false;
        remedy->chosen = !chosen_pass(repair);
    }
}

static json_t *describe(const Repair *repair)
{
    const Draft *outcome = repair->best.report ? &repair->best : repair->failed;
    json_t *kept = json_array();

    for (const Remedy *remedy = repair->remedies;
         repair->best.report && remedy < repair->remedies + repair->count; remedy++)
        if (remedy->chosen)
            json_array_append_new(
                kept, json_pack("{ss ss}", "name", remedy->name, "option", remedy->option));
    return json_pack(
        "{sb ss so sI so so}", "repaired", repair->best.report != NULL, "failure",
        text_member(draft_verification(repair->failed), "detail"), "kept", kept, "added_bytes",
        (json_int_t)(bytes_of(outcome, "after") - bytes_of(repair->failed, "after")), "options",
        options_plain(outcome->options), "search", search_to_json(&repair->search));
}

static bool conclude(Repair *repair, Draft *draft, const Progress *progress)
{
    Search *search = &repair->search;

    if (search->broken)
        return false;
    json_t *description = describe(repair);
    if (repair->best.report)
        draft_replace(draft, &repair->best);
    else if (search->ran_out)
        status_add(draft_verification(draft),
                   "the repair ran out of time; raise max_repair_time (%g s)", search->budget);
    else
        status_add(draft_verification(draft),
                   "keeping parts in higher precision did not repair it");
    json_object_set_new(draft->report, "repair", description);

    Check timed = draft_check(search->run, draft, progress);
    return draft_verdict(draft) == VERDICT_FAILED || draft_verify(search->run, draft, &timed);
}

bool repair_draft(ModelRun *run, Draft *draft, const Progress *progress)
{
    Progress searching = progress_part(progress, 0, SEARCHED),
             timing = progress_part(progress, SEARCHED, 1);
    Repair repair = {
        search_begin(run, "repair", run->pipeline->settings->max_repair_time, &searching), draft,
        .least_bytes = WORTH_A_TRIAL * bytes_of(draft, "before")};
    Trace trace = trace_error(&repair.search, draft);
    bool ok = rank_remedies(&repair, &trace) || FAIL_MEMORY(run->problem);
    size_t count = ok && repair.count ? find_shortest_run(&repair) : 0;

    if (count)
        drop_needless(&repair, count);
    ok = ok && conclude(&repair, draft, &timing);
    draft_discard(&repair.best);
    free(repair.remedies);
    trace_free(&trace);
    return ok;
}
