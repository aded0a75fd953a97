#include "pipeline/search/tune.h"

#include "pipeline/search/search.h"

#include <math.h>

#define RACED 0.85 /* on the progress bar; the rest is for verifying the winner */

/* A challenger must gain this much over all sets, and lose no more than that on any. */
#define LEAST_GAIN 1.02
#define MOST_LOSS 0.97

typedef struct {
    Search search;
    Search overtime; /* for the original's race, which max_tune_time does not limit */
    bool original_raced;
    const Draft *first; /* the default */
    Draft leader;       /* empty while the default leads */
    double lead;        /* its speed-up over the default */
    double longest_race;
    json_t *candidates; /* for the report */
} Tournament;

static const Draft *leader_of(const Tournament *tournament)
{
    return draft_exists(&tournament->leader) ? &tournament->leader : tournament->first;
}

static bool is_same_model(const Draft *a, const Draft *b)
{
    const ModelSize *one = &a->outcome.after, *other = &b->outcome.after;

    return one->bytes == other->bytes && one->operators == other->operators;
}

/* A challenger against the leader, over all sets. */
typedef struct {
    double speedup; /* the geometric mean */
    bool wins;
} Score;

static Score score_of(const Findings *race)
{
    double logarithms = 0, low_logarithms = 0;
    bool loses_any = false;

    for (const Timing *set = race->timings; set < race->timings + race->n_timings; set++) {
        logarithms += log(set->speedup);
        low_logarithms += log(set->speedup_low);
        loses_any |= set->speedup_high < MOST_LOSS;
    }
    double speedup = exp(logarithms / (double)race->n_timings);
    return (Score){speedup, !loses_any && speedup >= LEAST_GAIN && low_logarithms > 0};
}

/* Takes over `sets`. Each figure is on the default's scale, however the machine's load changed. */
static void list_candidate(Tournament *tournament, const char *name, const Draft *draft,
                           Score score, json_t *sets)
{
    double speedup = tournament->lead * score.speedup;
    double ms = verification_latency(&tournament->first->verification)->after_ms / speedup;

    json_array_append_new(tournament->candidates,
                          json_pack("{ss sI sf sf sb so*}", "name", name, "nodes",
                                    (json_int_t)draft->outcome.after.nodes, "ms", ms, "speedup",
                                    speedup, "kept", score.wins, "sets", sets));
}

/* Makes the challenger the leader if it wins. Returns whether it was timed. */
static bool race(Tournament *tournament, Search *search, const char *name, Draft *challenger)
{
    Check check = search_check(search, challenger);

    check.timed = true;
    Findings *findings = check_run(&check, TASK_RACE, leader_of(tournament)->path.text,
                                   challenger->path.text, search->run->problem);
    if (!findings)
        return search_note_failure(search);

    bool timed = findings->n_timings > 0;
    Score score = timed ? score_of(findings) : (Score){0};
    if (timed)
        list_candidate(tournament, name, challenger, score, findings_timings_json(findings));
    if (score.wins) {
        tournament->lead *= score.speedup;
        draft_replace(&tournament->leader, challenger);
    }
    findings_free(findings);
    return timed;
}

/* Returns whether it was timed, or is the leader already. */
static bool challenge(Tournament *tournament, Search *search, const char *name, DraftOrder order)
{
    double start = progress_clock();
    Draft challenger;
    bool had_turn = search_make(search, order, &challenger) &&
                    (is_same_model(&challenger, leader_of(tournament)) ||
                     race(tournament, search, name, &challenger));

    draft_discard(&challenger);
    tournament->longest_race = fmax(tournament->longest_race, progress_clock() - start);
    return had_turn;
}

/* Leaves room for the original's race, so that this seldom passes the budget. */
static bool has_time_for_another(Tournament *tournament)
{
    Search *search = &tournament->search;

    return search_goes_on(search) && search_seconds_left(search) > 2.5 * tournament->longest_race;
}

/* Returns whether each had its turn. */
static bool try_each(Tournament *tournament, const Plan *changes)
{
    for (size_t i = 0; i < changes->count; i++) {
        const Choice *change = &changes->at[i];
        if (!has_time_for_another(tournament))
            return false;
        challenge(tournament, &tournament->search,
                  PATH("%s=%s", choice_kind_name(change->kind), change->subject),
                  draft_variant(leader_of(tournament), change, 1));
        tournament->search.done += 1 / (double)(changes->count + 1);
    }
    return true;
}

/* Not what the user asked for: a rule that they forced, or one of their lower precision. */
static bool is_optional(const Draft *first, const RuleOutcome *rule)
{
    return !rule->is_lossy && !plan_has(&first->plan, CHOICE_FORCE, rule->name);
}

static bool has_fused(const Draft *first, const RuleOutcome *rule)
{
    return is_optional(first, rule) && rule->count && !rule->is_cleanup;
}

static bool is_forcible(const Draft *first, const RuleOutcome *rule)
{
    return has_fused(first, rule) || (is_optional(first, rule) && rule->was_unprofitable);
}

/* It always gets its race, so that the result is never slower than the original. Rules that did not
 * fire are off too, as they would take the place of those that did. */
static void try_original_form(Tournament *tournament)
{
    const Draft *first = tournament->first;
    Plan off = {0};

    tournament->overtime.done = 1;
    search_choose_rules(&tournament->overtime, first, is_optional, CHOICE_DISABLE, &off);
    tournament->original_raced = challenge(tournament, &tournament->overtime, "original",
                                           draft_variant(first, off.at, off.count));
    plan_free(&off);
}

static void hold(Tournament *tournament)
{
    Search *search = &tournament->search, *overtime = &tournament->overtime;
    Plan changes = {0};

    list_candidate(tournament, "default", tournament->first, (Score){1, true}, NULL);
    search_choose_rules(search, tournament->first, is_forcible, CHOICE_FORCE, &changes);
    search_choose_rules(search, tournament->first, has_fused, CHOICE_DISABLE, &changes);
    bool all_raced = try_each(tournament, &changes) && search_goes_on(search);
    plan_free(&changes);
    if (!search->broken)
        try_original_form(tournament);
    search->trials += overtime->trials;
    search->broken |= overtime->broken;
    search->ran_out |= !all_raced || overtime->ran_out;
}

/* Returns a sentence on the outcome; NULL where the job must end. */
static const char *verify_winner(Tournament *tournament, Draft *draft, const Progress *progress)
{
    ModelRun *run = tournament->search.run;
    Draft *leader = &tournament->leader;

    if (tournament->search.broken)
        return NULL;
    if (!draft_exists(leader))
        return "no candidate was clearly faster than the default";

    Check check = draft_check(run, leader, progress);
    if (!draft_verify(run, leader, &check))
        return NULL;
    if (leader->verification.verdict > draft->verification.verdict) {
        tournament->lead = 1;
        return "the fastest candidate did not verify, so the default stays";
    }
    draft_replace(draft, leader);
    return "a candidate was faster than the default";
}

/* The outcome, with what it does not cover. */
static json_t *explain(const Tournament *tournament, const char *outcome)
{
    char detail[256] = "";

    text_append(detail, sizeof detail, "%s", outcome);
    if (tournament->overtime.ran_out)
        text_append(detail, sizeof detail, "; the job's time ran out; raise max_job_time");
    else if (tournament->search.ran_out)
        text_append(
            detail, sizeof detail,
            "; time ran out before every candidate had its race; raise max_tune_time (%g s)",
            tournament->search.budget);
    if (!tournament->original_raced)
        text_append(detail, sizeof detail, "; the original could not be timed");
    return json_string(detail);
}

static bool give_up(const Draft *draft, Tuned *tuned)
{
    const char *detail = "nothing was tuned, since verification could not time the model here";

    json_array_append_new(draft->outcome.warnings, json_string(detail));
    tuned->description = json_pack("{ss s[] so}", "detail", detail, "candidates", "options",
                                   draft_options_to_json(draft));
    return true;
}

bool tune_draft(ModelRun *run, Draft *draft, const Progress *progress, Tuned *tuned)
{
    Progress racing = progress_part(progress, 0, RACED),
             verifying = progress_part(progress, RACED, 1);
    json_auto_t *candidates = json_array();
    Tournament tournament = {
        search_begin(run, "tune", run->pipeline->settings->max_tune_time, &racing),
        search_begin(run, "tune", INFINITY, &racing), .first = draft, .lead = 1,
        .candidates = candidates};

    if (!verification_latency(&draft->verification))
        return give_up(draft, tuned);
    hold(&tournament);

    SearchCost cost = search_cost(&tournament.search);
    const char *detail = verify_winner(&tournament, draft, &verifying);
    draft_discard(&tournament.leader);
    if (detail)
        *tuned =
            (Tuned){json_array_size(candidates),
                    json_pack("{so sf so sO so}", "detail", explain(&tournament, detail), "speedup",
                              tournament.lead, "options", draft_options_to_json(draft),
                              "candidates", candidates, "search", search_cost_to_json(&cost))};
    return detail != NULL;
}
