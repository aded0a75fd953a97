#include "pipeline/search/tune.h"

#include "pipeline/options.h"
#include "pipeline/search/rules.h"
#include "pipeline/search/search.h"

#include <math.h>
#include <string.h>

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
    return tournament->leader.report ? &tournament->leader : tournament->first;
}

static bool is_same_model(const Draft *a, const Draft *b)
{
    return json_equal(json_object_get(a->report, "after"), json_object_get(b->report, "after"));
}

static double geometric_mean(const json_t *timings, const char *key)
{
    double logarithms = 0;

    for (size_t i = 0; i < json_array_size(timings); i++)
        logarithms += log(json_number_value(json_object_get(json_array_get(timings, i), key)));
    return exp(logarithms / (double)json_array_size(timings));
}

static bool wins(const json_t *timings)
{
    for (size_t i = 0; i < json_array_size(timings); i++)
        if (json_number_value(json_object_get(json_array_get(timings, i), "speedup_high")) <
            MOST_LOSS)
            return false;
    return geometric_mean(timings, "speedup") >= LEAST_GAIN &&
           geometric_mean(timings, "speedup_low") > 1;
}

/* The challenger's timings against the leader, or NULL. */
static json_t *race(const Tournament *tournament, Search *search, const Draft *challenger)
{
    Check check = search_check(search, challenger);

    check.timed = true;
    json_auto_t *findings = check_run(&check, TASK_RACE, leader_of(tournament)->path.text,
                                      challenger->path.text, search->run->problem);
    json_t *timings = json_object_get(findings, "timings");
    if (!findings)
        search_note_failure(search);
    return json_array_size(timings) ? json_incref(timings) : NULL;
}

/* Takes over `name`. Each figure is on the default's scale, however the machine's load changed. */
static void list_candidate(Tournament *tournament, json_t *name, double speedup, json_t *timings)
{
    const json_t *latency = json_object_get(draft_verification(tournament->first), "latency");

    json_array_append_new(
        tournament->candidates,
        json_pack("{so sf sf sb sO*}", "name", name, "ms",
                  json_number_value(json_object_get(latency, "after_ms")) / speedup, "speedup",
                  speedup, "kept", !timings || wins(timings), "sets", timings));
}

/* Takes over `name` and `options`. Returns whether it was timed, or is the leader already. */
static bool challenge(Tournament *tournament, Search *search, json_t *name, json_t *options)
{
    double start = progress_clock();
    Draft challenger;
    bool made = search_make(search, options, &challenger);
    bool leads = made && is_same_model(&challenger, leader_of(tournament));
    json_auto_t *timings = made && !leads ? race(tournament, search, &challenger) : NULL;

    if (timings) {
        double speedup = tournament->lead * geometric_mean(timings, "speedup");
        list_candidate(tournament, json_incref(name), speedup, timings);
        if (wins(timings)) {
            tournament->lead = speedup;
            draft_replace(&tournament->leader, &challenger);
        }
    }
    json_decref(name);
    draft_discard(&challenger);
    tournament->longest_race = fmax(tournament->longest_race, progress_clock() - start);
    return leads || timings;
}

/* Leaves room for the original's race, so that this seldom passes the budget. */
static bool has_time_for_another(Tournament *tournament)
{
    Search *search = &tournament->search;

    return search_goes_on(search) && search_seconds_left(search) > 2.5 * tournament->longest_race;
}

/* Returns whether each had its turn. */
static bool try_each(Tournament *tournament, const char *option, const json_t *rules, double share)
{
    for (size_t i = 0; i < json_array_size(rules); i++) {
        const char *rule = json_string_value(json_array_get(rules, i));
        if (!has_time_for_another(tournament))
            return false;
        json_t *options = json_deep_copy(leader_of(tournament)->options);
        options_switch_rule(options, option, rule);
        challenge(tournament, &tournament->search, json_sprintf("%s=%s", option, rule), options);
        tournament->search.done += share;
    }
    return true;
}

/* It always gets its race, so that the result is never slower than the original. */
static void try_original_form(Tournament *tournament, const json_t *rules)
{
    json_t *options = json_deep_copy(tournament->first->options);

    for (size_t i = 0; i < json_array_size(rules); i++)
        options_switch_rule(options, "disable", json_string_value(json_array_get(rules, i)));
    tournament->overtime.done = 1;
    tournament->original_raced =
        challenge(tournament, &tournament->overtime, json_string("original"), options);
}

/* The rules of a lower precision are what the user asked for. They are those that an exact draft
 * does without. */
static json_t *exact_report(Tournament *tournament)
{
    const Draft *first = tournament->first;
    Draft exact;

    if (options_have(first->options, "precision", "keep"))
        return json_incref(first->report);
    json_t *report = search_make(&tournament->overtime, options_exact(first->options), &exact)
                         ? json_incref(exact.report)
                         : NULL;
    draft_discard(&exact);
    return report;
}

static void hold(Tournament *tournament)
{
    Search *search = &tournament->search, *overtime = &tournament->overtime;
    json_auto_t *report = exact_report(tournament);
    json_auto_t *forcible = rules_select(report, RULE_FUSED | RULE_UNPROFITABLE, true);
    json_auto_t *fused = rules_select(report, RULE_FUSED, true);
    json_auto_t *fired = rules_select(report, RULE_FUSED | RULE_CLEANED, true);
    double share = 1 / (double)(json_array_size(forcible) + json_array_size(fused) + 1);

    list_candidate(tournament, json_string("default"), 1, NULL);
    search->broken = overtime->broken;
    bool all_raced = try_each(tournament, "force", forcible, share) &&
                     try_each(tournament, "disable", fused, share) && search_goes_on(search);
    if (!search->broken)
        try_original_form(tournament, fired);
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
    if (!leader->report)
        return "no candidate was clearly faster than the default";

    Check check = draft_check(run, leader, progress);
    if (!draft_verify(run, leader, &check))
        return NULL;
    if (draft_verdict(leader) > draft_verdict(draft)) {
        tournament->lead = 1;
        return "the fastest candidate did not verify, so the default stays";
    }
    json_object_set(leader->report, "repair", json_object_get(draft->report, "repair"));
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

static bool give_up(const Draft *draft)
{
    const char *detail = "nothing was tuned, since verification could not time the model here";

    json_array_append_new(json_object_get(draft->report, "warnings"), json_string(detail));
    json_object_set_new(draft->report, "tuning",
                        json_pack("{ss s[] so}", "detail", detail, "candidates", "options",
                                  options_plain(draft->options)));
    return true;
}

bool tune_draft(ModelRun *run, Draft *draft, const Progress *progress)
{
    Progress racing = progress_part(progress, 0, RACED),
             verifying = progress_part(progress, RACED, 1);
    json_auto_t *candidates = json_array();
    Tournament tournament = {
        search_begin(run, "tune", run->pipeline->settings->max_tune_time, &racing),
        search_begin(run, "tune", INFINITY, &racing), .first = draft, .lead = 1,
        .candidates = candidates};

    if (!json_object_get(draft_verification(draft), "latency"))
        return give_up(draft);
    hold(&tournament);

    json_auto_t *search = search_to_json(&tournament.search);
    const char *detail = verify_winner(&tournament, draft, &verifying);
    draft_discard(&tournament.leader);
    if (detail)
        json_object_set_new(draft->report, "tuning",
                            json_pack("{so sf so sO sO}", "detail", explain(&tournament, detail),
                                      "speedup", tournament.lead, "options",
                                      options_plain(draft->options), "candidates", candidates,
                                      "search", search));
    return detail != NULL;
}
