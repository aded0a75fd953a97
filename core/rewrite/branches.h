/* Staging nodes with bodies: a choice that is made at run time, and a step for each slice. */
#ifndef REWRITE_BRANCHES_H
#define REWRITE_BRANCHES_H

#include "rewrite/rule.h"

/* Emits one branch as a rule would, and gives a value of its own making for each result. It may
 * read any value of the root's graph, but has only the sizes that it offers itself. */
typedef void BranchEmitter(Match *m, const void *context, Value *results[]);

typedef struct {
    BranchEmitter *if_true, *if_false;
    const void *context;
    int n_results;
} Branches;

/* `condition` is one bool. */
void emit_if(Match *m, Value *condition, Branches branches, Value *results[]);

/* Emits one step likewise. It has a slice of each input, without the first axis. */
typedef Value *StepEmitter(Match *m, const void *context, Value *const slices[]);

/* The steps' results, stacked. The inputs have one length along their first axis. */
Value *emit_scan(Match *m, Inputs inputs, StepEmitter *emitter, const void *context);

#endif
