/* The driver's side of a match, shared by the files of rewrite/. */
#ifndef REWRITE_STAGING_H
#define REWRITE_STAGING_H

#include "rewrite/outcome.h"

typedef struct {
    Value *value; /* all of its uses, or */
    Use *use;     /* only this one */
    Value *replacement;
} Replacement;

typedef struct {
    size_t first, end;
} EmittedSpan;

/* A node that was there already, and was moved up to be reused. */
typedef struct {
    Node *node, *old_successor;
} MovedTwin;

typedef struct Staging {
    /* For the whole job. */
    Outcome *outcome;
    Map twins;             /* a node's hash to the node */
    uint64_t sweep, round; /* the first sweep of the round stands for it */
    NodeList scratch;
    VEC(struct Group *) groups;
    VEC(struct LeftSite *) left; /* sites that had a form, and did not take it */
    Map left_by_root;

    /* For one sweep of one graph. */
    Map *holders; /* a size to where it can be read */

    /* For one root. */
    Node *twin;
    int steps; /* of the pattern search */

    /* For one attempt. */
    NodeList claimed, emitted;
    VEC(Replacement) replacements;
    VEC(const char *) assumptions;
    VEC(MovedTwin) moves;
    VEC(EmittedSpan) shared;
    struct Candidate *taken;
    Graph *hoisted;
    Node *cursor, *fused;
    Site site;
    bool spoiled;
    int progress; /* how far the attempt has got, to rank its decline */
    Decline *last_decline;
} Staging;

/* Above the count of pattern nodes that any partial match reaches. */
enum { PROGRESS_MATCHED = 1000, PROGRESS_STAGED = 2000 };

/* match.c: offers the rule each binding of its pattern at the root. */
bool match_rule(Match *m);

/* commit.c: runs the rule on the present binding, and commits or rolls back. */
bool attempt_rewrite(Match *m);

/* How far an attempt had got. */
typedef struct {
    size_t n_claimed, n_emitted, n_replacements, n_assumptions, n_moves, n_shared;
    int n_notes, progress;
    Graph *hoisted;
    Node *cursor, *fused, *site;
    bool spoiled;
} StagingMark;

StagingMark staging_mark(const Match *m);
void staging_roll_back(Match *m, const StagingMark *mark);

/* Whether what is staged could be committed; if not, it declines. */
bool staging_would_hold(Match *m);

/* twins.c: another node that computes the same, before or after this one; or NULL. */
Node *find_twin(Staging *staging, Node *node);

#endif
