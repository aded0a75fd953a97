/* The remedies are ranked by the error that they remove for each byte that they cost. Verification
 * then finds the shortest run of them that passes, and drops from it the dear ones that it can. */
#include "pipeline/search/repair.h"

#include "pipeline/options.h"
#include "pipeline/search/trace.h"

#include <float.h>
#include <math.h>
#include <stdlib.h>

#define SEARCHED 0.9        /* on the progress bar; the rest is for timing the result */
#define WORTH_A_TRIAL 0.005 /* of the original's bytes */

enum { MOST_DROPS = 6 };

typedef struct {
    Choice choice;
    double bytes; /* that it adds */
    double share; /* of the error, that it removes */
    size_t place; /* among the matrices, which settles ties */
    bool chosen;
} Remedy;

typedef struct {
    Search search;
    const Draft *failed;
    Draft best;
    Remedy *remedies;
    Choice *changes;           /* room for those that are chosen */
    size_t count, n_overflows; /* those come first */
    double least_bytes;        /* that are worth a trial */
} Repair;

static void add_remedy(Repair *repair, ChoiceKind kind, const char *name, double bytes,
                       double share)
{
    repair->remedies[repair->count] =
        (Remedy){{kind, .subject = name}, fmax(bytes, 1), share, repair->count, false};
    repair->count++;
}

/* Eight bits remove all but a 256th of the squared error of four. */
static void add_matrix(Repair *repair, const MatrixOutcome *matrix, double share)
{
    double bytes = (double)matrix->bytes;

    if (matrix->bits == 4) {
        add_remedy(repair, CHOICE_KEEP_8BIT, matrix->name, bytes, share);
        share /= 256;
        bytes *= 2;
    }
    if (matrix->bits < 32)
        add_remedy(repair, CHOICE_KEEP_FLOAT, matrix->name, (double)matrix->float_bytes - bytes,
                   share);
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
    const OnnxfuseOutcome *outcome = &repair->failed->outcome;
    bool is_half = option_is(repair->failed->options, "precision", "fp16");

    repair->n_overflows = is_half ? json_array_size(trace->overflows) : 0;
    size_t most = repair->n_overflows + 2 * outcome->n_matrices + 1;
    repair->remedies = calloc(most, sizeof *repair->remedies);
    repair->changes = calloc(most, sizeof *repair->changes);
    if (!repair->remedies || !repair->changes || !trace->shares)
        return false;
    for (size_t i = 0; i < repair->n_overflows; i++)
        add_remedy(repair, CHOICE_KEEP_FLOAT,
                   json_string_value(json_array_get(trace->overflows, i)), 0, 0);
    for (size_t i = 0; i < outcome->n_matrices; i++)
        add_matrix(repair, &outcome->matrices[i], trace->shares[i]);
    qsort(repair->remedies + repair->n_overflows, repair->count - repair->n_overflows,
          sizeof(Remedy), by_worth);
    return true;
}

static void choose_first(Repair *repair, size_t count)
{
    for (size_t i = 0; i < repair->count; i++)
        repair->remedies[i].chosen = i < count;
}

/* Into `changes`. Returns their number. */
static size_t gather_chosen(const Repair *repair)
{
    size_t count = 0;

    for (size_t i = 0; i < repair->count; i++)
        if (repair->remedies[i].chosen)
            repair->changes[count++] = repair->remedies[i].choice;
    return count;
}

/* Each that passes costs less than the one before it. */
static bool chosen_pass(Repair *repair)
{
    DraftOrder order = draft_variant(repair->failed, repair->changes, gather_chosen(repair));
    Draft draft;
    bool passed = search_passes(&repair->search, order, &draft);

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
    double all = 0, removed = 0, excess = repair->failed->verification.excess;
    size_t count = 0;

    if (repair->n_overflows)
        return repair->n_overflows;
    for (size_t i = 0; i < repair->count; i++)
        all += repair->remedies[i].share;
    do
        removed += repair->remedies[count++].share;
    while (count < repair->count && excess > 1 && excess < DBL_MAX &&
           removed < all * (1 - 1 / excess));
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

Repaired repair_describe(const Search *search, const Draft *failed, const Draft *best,
                         const Choice *changes, size_t n_changes)
{
    bool worked = draft_exists(best);
    const Draft *last = worked ? best : failed;
    size_t n_kept = worked ? n_changes : 0;
    SearchCost cost = search_cost(search);
    json_t *kept = json_array();

    for (const Choice *choice = changes; choice < changes + n_kept; choice++)
        json_array_append_new(kept, json_pack("{ss ss}", "name", choice->subject, "option",
                                              choice_kind_name(choice->kind)));
    return (Repaired){
        n_kept,
        json_pack("{sb so so sI so so}", "repaired", worked, "failure",
                  text_to_json(failed->verification.detail), "kept", kept, "added_bytes",
                  (json_int_t)last->outcome.after.bytes - (json_int_t)failed->outcome.after.bytes,
                  "options", draft_options_to_json(last), "search", search_cost_to_json(&cost))};
}

static bool conclude(Repair *repair, Draft *draft, const Progress *progress, Repaired *repaired)
{
    Search *search = &repair->search;

    if (search->broken)
        return false;
    *repaired =
        repair_describe(search, draft, &repair->best, repair->changes, gather_chosen(repair));
    if (draft_exists(&repair->best))
        draft_replace(draft, &repair->best);
    else if (search->ran_out)
        verification_remark(&draft->verification,
                            "the repair ran out of time; raise max_repair_time (%g s)",
                            search->budget);
    else
        verification_remark(&draft->verification,
                            "keeping parts in higher precision did not repair it");

    Check timed = draft_check(search->run, draft, progress);
    return draft->verification.verdict == VERDICT_FAILED ||
           draft_verify(search->run, draft, &timed);
}

bool repair_draft(ModelRun *run, Draft *draft, const Progress *progress, Repaired *repaired)
{
    Progress searching = progress_part(progress, 0, SEARCHED),
             timing = progress_part(progress, SEARCHED, 1);
    Repair repair = {
        search_begin(run, "repair", run->pipeline->settings->max_repair_time, &searching), draft,
        .least_bytes = WORTH_A_TRIAL * (double)draft->outcome.before.bytes};
    Trace trace = trace_error(&repair.search, draft);
    bool ok = rank_remedies(&repair, &trace) || FAIL_MEMORY(run->problem);
    size_t count = ok && repair.count ? find_shortest_run(&repair) : 0;

    if (count)
        drop_needless(&repair, count);
    ok = ok && conclude(&repair, draft, &timing, repaired);
    draft_discard(&repair.best);
    free(repair.remedies);
    free(repair.changes);
    trace_free(&trace);
    return ok;
}
