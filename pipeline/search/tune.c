#include "pipeline/search/tune.h"

#include "pipeline/search/race.h"

#include <math.h>
#include <string.h>

#define RACED 0.85 /* on the progress bar; the rest is for verifying the winner */
#define SHORTEST_EXCERPT (1.0 / 16)
#define HOPELESS \
    2.0 /* times the estimate for the form that was taken: no processor makes that up */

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
    Plan raced;  /* a choice for each group that has had its races */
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
    bool made = search_make(search, order, &challenger);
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

static bool is_worth_a_race(const GroupOutcome *group, const FormOutcome *form)
{
    for (const FormOutcome *taken = group->forms; taken < group->forms + group->n_forms; taken++)
        if (strcmp(taken->name, group->taken) == 0)
            return form != taken &&
                   !(taken->seconds > 0 && form->seconds > HOPELESS * taken->seconds);
    return true;
}

static void race_forms(Tournament *tournament, Heat *heat, const GroupOutcome *group)
{
    Choice choice = {CHOICE_FORM, group->rule, group->key, group->taken};

    if (!plan_add(&tournament->raced, choice))
        tournament->search.broken = !FAIL_MEMORY(tournament->search.run->problem);
    for (const FormOutcome *form = group->forms; form < group->forms + group->n_forms; form++) {
        choice.form = form->name;
        if (is_worth_a_race(group, form) && has_time_for_another(tournament))
            challenge(tournament, &tournament->search, heat,
                      json_pack("{ss ss sI}", "name", PATH("%s:%s", group->rule, form->name),
                                "group", group->key, "sites", (json_int_t)group->n_sites),
                      draft_variant(leader_of(heat), &choice, 1));
    }
    tournament->search.done += 1 / (double)(tournament->whole.first->outcome.n_groups + 1);
}

/* What the user chose stays. */
static bool awaits_race(const Tournament *tournament, const GroupOutcome *group)
{
    const Plan *asked = &tournament->whole.first->plan;

    return !plan_find(&tournament->raced, CHOICE_FORM, group->rule, group->key) &&
           !plan_find(asked, CHOICE_FORM, group->rule, group->key) &&
           !plan_has(asked, CHOICE_FORCE, group->rule);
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

static void race_groups(Tournament *tournament, Heat *heat)
{
    const OnnxfuseOutcome *outcome = &tournament->whole.first->outcome;

    for (const GroupOutcome *group = outcome->groups; group < outcome->groups + outcome->n_groups;
         group++)
        if (awaits_race(tournament, group) &&
            (heat->excerpt == 0 || stands_for(heat->first, group)))
            race_forms(tournament, heat, group);
}

static void race_in_excerpt(Tournament *tournament, double share)
{
    DraftOrder order = {tournament->whole.first->options, &tournament->chosen, .excerpt = share};
    Draft excerpt;
    Heat heat = {&excerpt, .excerpt = share, .lead = 1};

    if (search_make(&tournament->search, order, &excerpt))
        race_groups(tournament, &heat);
    for (size_t i = 0; i < heat.better.plan.count; i++)
        if (!plan_add(&tournament->chosen, heat.better.plan.at[i]))
            tournament->search.broken = !FAIL_MEMORY(tournament->search.run->problem);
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

/* Each group races in the shortest excerpt that has it. The winners must then win as a whole. */
static void hold(Tournament *tournament)
{
    Search *search = &tournament->search, *overtime = &tournament->overtime;
    const Draft *first = tournament->whole.first;
    json_auto_t *entry = json_pack("{ss}", "name", "default");

    list_candidate(tournament, &tournament->whole, entry, first, (Score){NULL, 1, true});
    if (!plan_derive(&tournament->chosen, &first->plan, NULL, 0))
        search->broken = !FAIL_MEMORY(search->run->problem);
    for (int layers = 1; layers * SHORTEST_EXCERPT < 1 && search_goes_on(search); layers *= 2)
        race_in_excerpt(tournament, layers * SHORTEST_EXCERPT);
    if (!search->broken && tournament->chosen.count > first->plan.count)
        challenge(tournament, overtime, &tournament->whole, json_pack("{ss}", "name", "winners"),
                  (DraftOrder){first->options, &tournament->chosen, .excerpt = 0});
    race_groups(tournament, &tournament->whole);
    if (!search->broken)
        race_original(tournament);
    search->trials += overtime->trials;
    search->broken |= overtime->broken;
    search->ran_out |= overtime->ran_out;
    plan_free(&tournament->raced);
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
