/* The driver's side of forms.h: groups of like sites, and the prices of their forms. */
#ifndef REWRITE_GROUPS_H
#define REWRITE_GROUPS_H

#include "rewrite/forms.h"
#include "rewrite/staging.h"

/* What a form takes away from a site, and what it puts there. */
typedef struct {
    Cost removed, emitted;
} Price;

typedef struct Candidate {
    const Price *price; /* NULL until it has fitted a site */
    uint64_t round;     /* the first site of each round is priced anew, as a second run would */
    uint64_t n_taken;
} Candidate;

typedef struct Group {
    const Rule *rule;
    const char *key;
    const char *planned; /* the form that the Plan names, or NULL */
    bool warned;         /* that it did not fit */
    uint64_t n_left;     /* sites, once they are counted */
    Candidate *forms;    /* one for each of the rule's */
} Group;

/* groups.c */

Group *group_of_site(Match *m, const FormChoice *choice);

/* It counts for the group unless a later sweep passes it over, or its root goes. */
void group_leave_site(Match *m, Group *group);

/* For each form of the Plan whose group no site was in. */
void groups_warn_of_unknown(const Staging *staging, Model *model, const Plan *plan);

/* Lists the groups in the Outcome. */
void groups_list(Staging *staging, const Model *model, const Target *target, uint64_t since_sweep);

/* price.c */

Price price_staged(Match *m);
Price price_of_tradeoff(const Tradeoff *tradeoff);

/* The time of a site in the form, with the nodes that only `rival` would remove. */
Cost price_beside(const Price *price, const Price *rival);

#endif
