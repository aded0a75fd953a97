/* Which groups of sites change their form together in a race, and in which order. */
#ifndef PIPELINE_SEARCH_TEAMS_H
#define PIPELINE_SEARCH_TEAMS_H

#include "pipeline/draft.h"

/* A group of several sites is a team by itself. One site is seldom enough of a model for a race to
 * tell its forms apart, so the lone sites of a rule that took the same form are one team. */
typedef struct {
    const GroupOutcome **at;
    size_t count;
    double seconds; /* estimated for all of its sites */
    bool has_raced;
} Team;

/* Those that take longest come first, in case time runs out. A zeroed one is empty. */
typedef struct {
    Team *at;
    size_t count;
    const GroupOutcome **groups; /* of all teams */
} Teams;

/* Of the draft's groups, but those whose form its plan has chosen. They point into the draft. False
 * when out of memory; call teams_free either way. */
bool teams_form(Teams *teams, const Draft *draft);

void teams_free(Teams *teams);

/* Whether the group can take that form in place of its own, and the estimates leave it a chance. */
bool group_may_gain_by(const GroupOutcome *group, const char *form);

/* NULL if none of its groups may. */
const GroupOutcome *team_first_to_gain_by(const Team *team, const char *form);

#endif
