/* What the two branches of an If have in common.
 *
 * An alignment runs both as one list of stretches. A shared stretch is one node that both have, on
 * operands that stand for each other. A fork is what each does otherwise, and stays under an If.
 * Either branch is thus run node for node as before, whatever the other one means. */
#ifndef RULES_GENERATION_ALIGNMENT_H
#define RULES_GENERATION_ALIGNMENT_H

#include "ir/graph.h"

enum { THEN, ELSE, N_SIDES };

/* A value of each branch. In a fork's results, one is NULL where only the other is read. */
typedef struct {
    Value *of[N_SIDES];
} Pair;

typedef struct {
    bool is_fork;
    NodeList nodes[N_SIDES]; /* in order */
    VEC(Pair) results;       /* of a fork */
} Stretch;

typedef struct {
    VEC(Stretch *) stretches; /* in order */
    size_t n_forks;
    uint64_t shared_bytes; /* of the weights that shared nodes multiply by */
    bool copies_result;    /* a result is made in a fork that cannot make its counterpart */
} Alignment;

Alignment align_branches(Job *job, Graph *const branches[N_SIDES]);

#endif
