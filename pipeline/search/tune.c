#include "pipeline/search/tune.h"

#include "pipeline/search/race.h"
#include "pipeline/search/teams.h"

#include <math.h>
#include <string.h>

#define RACED 0.85 /* on the progress bar; the rest is for verifying the winner */
#define SHORTEST_EXCERPT (1.0 / 16)

/* A draft that others try to beat, and the share of the model's layers that they all have. */
typedef struct {
    const Draft *first;
    Draft better;   /* empty while the first leads */
    double excerpt; /* 0 for the whole model */
    double lead;    /* its speed-up over the default */
} Heat;

typedef struct {
    Search search;
    Search overtime; /* for the last two races, which max_tune_time does not limit */
    Heat whole;
    Teams teams;
    Plan chosen; /* the default's, and the forms that won in an excerpt */
    bool original_raced;
    double longest_race;
    json_t *candidates; /* for the report */
} Tournament;

static const Draft *leader_of(const Heat *heat)
{
    return draft_exists(&heat->better) ? &heat->better : heat->first;
}

/* Each figure is on the default's scale, however the machine's load changed. */
static void list_candidate(Tournament *tournament, const Heat *heat, json_t *entry,
                           const Draft *draft, Score score)
{
    double speedup = heat->lead * score.speedup;
    double ms = verification_latency(&tournament->whole.first->verification)->after_ms / speedup;

    json_object_update_new(
        entry, json_pack("{sI sf sf sb so*}", "nodes", (json_int_t)draft->outcome.after.nodes, "ms",
                         ms, "speedup", speedup, "kept", score.wins, "sets", score.sets));
    if (heat->excerpt > 0)
        json_object_set_new(entry, "excerpt", json_real(heat->excerpt));
    json_array_append(tournament->candidates, entry);
}

/* Takes over `entry`, which names the candidate. Returns whether it was timed, or leads already. */
static bool challenge(Tournament *tournament, Search *search, Heat *heat, json_t *entry,
                      DraftOrder order)
{
    double start = progress_clock();
    Draft challenger;

    order.excerpt = heat->excerpt;
    bool made =
        search_make(search, order, &challenger) && drafts_take_same_calls(&challenger, heat->first);
    bool leads = made && !drafts_differ(&challenger, leader_of(heat));
    Score score = made && !leads ? race(search, leader_of(heat), &challenger) : (Score){0};
    bool timed = score.sets != NULL;
    if (timed)
        list_candidate(tournament, heat, entry, &challenger, score);
    if (score.wins) {
        heat->lead *= score.speedup;
        draft_replace(&heat->better, &challenger);
    }
    json_decref(entry);
    draft_discard(&challenger);
    tournament->longest_race = fmax(tournament->longest_race, progress_clock() - start);
    return leads || timed;
}

/* Leaves room for the last two races, so that those seldom pass the budget. */
static bool has_time_for_another(Tournament *tournament)
{
    Search *search = &tournament->search;

    search->ran_out |= search_seconds_left(search) < 3 * tournament->longest_race;
    return search_goes_on(search);
}

static void race_form(Tournament *tournament, Heat *heat, const Team *team, const char *form)
{
    const GroupOutcome *first = team_first_to_gain_by(team, form);
    json_int_t n_sites = 0;
    Plan changes = {0};

    for (size_t i = 0; i < team->count; i++) {
        const GroupOutcome *group = team->at[i];
        if (!group_may_gain_by(group, form))
            continue;
        n_sites += (json_int_t)group->n_sites;
        search_choose(&tournament->search, &changes,
                      (Choice){CHOICE_FORM, group->rule, group->key, form});
    }
    if (has_time_for_another(tournament))
        challenge(tournament, &tournament->search, heat,
                  json_pack("{ss ss* sI}", "name", PATH("%s:%s", first->rule, form), "group",
                            changes.count == 1 ? first->key : NULL, "sites", n_sites),
                  draft_variant(leader_of(heat), changes.at, changes.count));
    plan_free(&changes);
}

static void race_team(Tournament *tournament, Heat *heat, Team *team)
{
    team->has_raced = true;
    for (size_t i = 0; i < team->count; i++)
        for (size_t k = 0; k < team->at[i]->n_forms; k++)
            if (team_first_to_gain_by(team, team->at[i]->forms[k].name) == team->at[i])
                race_form(tournament, heat, team, team->at[i]->forms[k].name);
    tournament->search.done += 1 / (double)(tournament->teams.count + 1);
}

/* A lone site may depend on all that follows it, as a classifier's last layer does. */
static bool stands_for(const Draft *excerpt, const GroupOutcome *group)
{
    const OnnxfuseOutcome *outcome = &excerpt->outcome;

    for (size_t i = 0; group->n_sites > 1 && i < outcome->n_groups; i++)
        if (strcmp(outcome->groups[i].rule, group->rule) == 0 &&
            strcmp(outcome->groups[i].key, group->key) == 0)
            return strcmp(outcome->groups[i].taken, group->taken) == 0;
    return false;
}

static void race_teams(Tournament *tournament, Heat *heat)
{
    Teams *teams = &tournament->teams;

    for (Team *team = teams->at; team < teams->at + teams->count; team++)
        if (!team->has_raced && (heat->excerpt == 0 || stands_for(heat->first, team->at[0])))
            race_team(tournament, heat, team);
}

static void race_in_excerpt(Tournament *tournament, double share)
{
    DraftOrder order = {tournament->whole.first->options, &tournament->chosen, .excerpt = share};
    Draft excerpt;
    Heat heat = {&excerpt, .excerpt = share, .lead = 1};

    if (search_make(&tournament->search, order, &excerpt))
        race_teams(tournament, &heat);
    for (size_t i = 0; i < heat.better.plan.count; i++)
        search_choose(&tournament->search, &tournament->chosen, heat.better.plan.at[i]);
    draft_discard(&heat.better);
    draft_discard(&excerpt);
}

/* Not what the user asked for: a rule that they forced, or one of their lower precision. */
static bool is_optional(const Draft *first, const RuleOutcome *rule)
{
    return !rule->is_lossy && !plan_has(&first->plan, CHOICE_FORCE, rule->name);
}

/* It always gets its race, so that the result is never slower than the original. Rules that did not
 * fire are off too, as they would take the place of those that did. */
static void race_original(Tournament *tournament)
{
    const Draft *first = tournament->whole.first;
    Plan off = {0};

    tournament->overtime.done = 1;
    search_choose_rules(&tournament->overtime, first, is_optional, CHOICE_DISABLE, &off);
    tournament->original_raced =
        challenge(tournament, &tournament->overtime, &tournament->whole,
                  json_pack("{ss}", "name", "original"), draft_variant(first, off.at, off.count));
    plan_free(&off);
}

/* Each team races in the shortest excerpt that has it. The winners must then win as a whole. */
static void hold(Tournament *tournament)
{
    Search *search = &tournament->search, *overtime = &tournament->overtime;
    const Draft *first = tournament->whole.first;
    json_auto_t *entry = json_pack("{ss}", "name", "default");

    list_candidate(tournament, &tournament->whole, entry, first, (Score){NULL, 1, true});
    if (!teams_form(&tournament->teams, first) ||
        !plan_derive(&tournament->chosen, &first->plan, NULL, 0))
        search->broken = !FAIL_MEMORY(search->run->problem);
    for (int layers = 1; layers * SHORTEST_EXCERPT < 1 && search_goes_on(search); layers *= 2)
        race_in_excerpt(tournament, layers * SHORTEST_EXCERPT);
    if (!search->broken && tournament->chosen.count > first->plan.count)
        challenge(tournament, overtime, &tournament->whole, json_pack("{ss}", "name", "winners"),
                  (DraftOrder){first->options, &tournament->chosen, .excerpt = 0});
    race_teams(tournament, &tournament->whole);
    if (!search->broken)
        race_original(tournament);
    search->trials += overtime->trials;
    search->broken |= overtime->broken;
    search->ran_out |= overtime->ran_out;
    teams_free(&tournament->teams);
    plan_free(&tournament->chosen);
}

/* Returns a sentence on the outcome; NULL where the job must end. */
static const char *verify_winner(Tournament *tournament, Draft *draft, const Progress *progress)
{
    ModelRun *run = tournament->search.run;
    Draft *leader = &tournament->whole.better;

    if (tournament->search.broken)
        return NULL;
    if (!draft_exists(leader))
        return "no candidate was clearly faster than the default";

    Check check = draft_check(run, leader, progress);
    if (!draft_verify(run, leader, &check))
        return NULL;
    if (leader->verification.verdict > draft->verification.verdict) {
        tournament->whole.lead = 1;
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
        text_append(detail, sizeof detail,
                    "; time ran out before every candidate was timed; raise max_tune_time (%g s)",
                    tournament->search.budget);
    if (!tournament->original_raced)
        text_append(detail, sizeof detail, "; the original %s",
                    tournament->whole.first->outcome.n_shared_rows
                        ? "does not support beams=shared, so it was not timed"
                        : "could not be timed");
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
        search_begin(run, "tune", INFINITY, &racing), .whole = {draft, .lead = 1},
        .candidates = candidates};

    if (!verification_latency(&draft->verification))
        return give_up(draft, tuned);
    hold(&tournament);

    SearchCost cost = search_cost(&tournament.search);
    const char *detail = verify_winner(&tournament, draft, &verifying);
    draft_discard(&tournament.whole.better);
    if (detail)
        *tuned =
            (Tuned){json_array_size(candidates),
                    json_pack("{so sf so sO so}", "detail", explain(&tournament, detail), "speedup",
                              tournament.whole.lead, "options", draft_options_to_json(draft),
                              "candidates", candidates, "search", search_cost_to_json(&cost))};
    return detail != NULL;
}
