#include "pipeline/search/teams.h"

#include <stdlib.h>
#include <string.h>

/* Times the estimate for the form that was taken: no processor makes that up. */
#define HOPELESS 2.0

static const FormOutcome *find_form(const GroupOutcome *group, const char *name)
{
    for (size_t i = 0; i < group->n_forms; i++)
        if (strcmp(group->forms[i].name, name) == 0)
            return &group->forms[i];
    return NULL;
}

bool group_may_gain_by(const GroupOutcome *group, const char *form)
{
    const FormOutcome *taken = find_form(group, group->taken), *other = find_form(group, form);

    return other && other != taken &&
           !(taken->seconds > 0 && other->seconds > HOPELESS * taken->seconds);
}

const GroupOutcome *team_first_to_gain_by(const Team *team, const char *form)
{
    for (size_t i = 0; i < team->count; i++)
        if (group_may_gain_by(team->at[i], form))
            return team->at[i];
    return NULL;
}

static bool is_chosen(const Plan *plan, const GroupOutcome *group)
{
    return plan_find(plan, CHOICE_FORM, group->rule, group->key) ||
           plan_has(plan, CHOICE_FORCE, group->rule);
}

static bool gains_unseen(const OnnxfuseOutcome *outcome, const GroupOutcome *group)
{
    for (size_t i = 0; i < outcome->n_rules; i++)
        if (strcmp(outcome->rules[i].name, group->rule) == 0)
            return outcome->rules[i].gains_unseen;
    return false;
}

/* Zero for the groups of one team. */
static int by_team(const void *left, const void *right)
{
    const GroupOutcome *a = *(const GroupOutcome *const *)left,
                       *b = *(const GroupOutcome *const *)right;

    if ((a->n_sites == 1) != (b->n_sites == 1))
        return a->n_sites == 1 ? 1 : -1;
    int order = strcmp(a->rule, b->rule);
    return order ? order : a->n_sites == 1 ? strcmp(a->taken, b->taken) : strcmp(a->key, b->key);
}

static int longest_first(const void *left, const void *right)
{
    const Team *a = left, *b = right;

    return a->seconds != b->seconds ? (a->seconds < b->seconds ? 1 : -1) : by_team(a->at, b->at);
}

bool teams_form(Teams *teams, const Draft *draft)
{
    const OnnxfuseOutcome *outcome = &draft->outcome;
    const GroupOutcome **groups = calloc(outcome->n_groups + 1, sizeof *groups);
    size_t n_groups = 0;

    *teams = (Teams){calloc(outcome->n_groups + 1, sizeof(Team)), .groups = groups};
    if (!teams->at || !groups)
        return false;
    for (size_t i = 0; i < outcome->n_groups; i++)
        if (!is_chosen(&draft->plan, &outcome->groups[i]) &&
            !gains_unseen(outcome, &outcome->groups[i]))
            groups[n_groups++] = &outcome->groups[i];
    qsort(groups, n_groups, sizeof *groups, by_team);
    for (size_t i = 0; i < n_groups; i++) {
        if (i == 0 || by_team(&groups[i - 1], &groups[i]) != 0)
            teams->at[teams->count++].at = &groups[i];
        Team *team = &teams->at[teams->count - 1];
        team->count++;
        team->seconds +=
            (double)groups[i]->n_sites * find_form(groups[i], groups[i]->taken)->seconds;
    }
    qsort(teams->at, teams->count, sizeof *teams->at, longest_first);
    return true;
}

void teams_free(Teams *teams)
{
    free(teams->at);
    free(teams->groups);
    *teams = (Teams){0};
}
