/* What the rules did and did not do, as the report needs it. */
#ifndef REWRITE_OUTCOME_H
#define REWRITE_OUTCOME_H

#include "rewrite/rule.h"

typedef struct {
    const char *node;
    Note notes[MAX_NOTES];
    int n_notes;
} Site;

/* One for each rule and operator. */
typedef struct {
    const Rule *rule;
    Op op;
    uint64_t count, nodes_removed;
    VEC(Site) sites;
} Tally;

/* Kept on the node that names the site, so it goes when that node is fused after all. */
typedef struct Decline {
    struct Decline *next;
    const Rule *rule;
    Why why;
    const char *format; /* declines with one format are one entry of the report */
    const char *detail, *hint;
    Op elsewhere; /* what another target would have emitted */
    uint64_t sweep;
    int progress;
} Decline;

typedef struct {
    const Decline *first;
    VEC(const char *) nodes;
} DeclineGroup;

typedef struct {
    const Rule *rule;
    const char *detail;
    uint64_t count; /* of the sites that need it */
} Assumption;

/* A weight under a lossy precision. It has been converted if any of `stored` is in use. */
typedef struct {
    const char *name, *role; /* the role may be NULL */
    const Tensor *tensor;    /* as it was */
    int bits;
    ValueList stored;
    VEC(const char *) outputs; /* the values that are computed from it */
} ListedMatrix;

typedef struct {
    const char *name; /* for a Plan; the last of a group leaves its sites alone */
    double seconds;   /* estimated, for one site; 0 on a target without rates */
    uint64_t n_sites; /* that took it */
} PossibleForm;

/* Like sites of a rule that has a choice. */
typedef struct {
    const Rule *rule;
    const char *key; /* the same in every run; it holds no name from the model */
    uint64_t n_sites;
    const char *taken; /* the form that most of them took */
    VEC(PossibleForm) forms;
} SiteGroup;

/* Multiplications in one run, at REPORTED_SIZES where the shapes leave a size open. */
typedef struct {
    double before, after;
    double in_float; /* of those after; under precision=fp16, in a wider float */
} WorkDone;

typedef struct {
    VEC(Hint) hints;
    VEC(Assumption) assumptions;
    VEC(Tally) tallies;
    VEC(DeclineGroup) declined;
    VEC(ListedMatrix *) matrices;
    VEC(SiteGroup) groups;
    WorkDone work;
} Outcome;

const char *why_code(Why why);

/* For the lossy rules: a zeroed entry in the report, whether or not the match is committed. */
ListedMatrix *list_matrix(Match *m);

Tally *outcome_tally(Job *job, Outcome *outcome, const Rule *rule, Op op);
void outcome_assume(Job *job, Outcome *outcome, const Rule *rule, const char *detail);

/* Groups the declines that this sweep or a later one left on the surviving nodes. */
void outcome_gather_declines(Outcome *outcome, const Model *model, const Target *target,
                             uint64_t since_sweep);

#endif
