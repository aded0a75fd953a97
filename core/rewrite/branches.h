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
typedef void StepEmitter(Match *m, const void *context, Value *const slices[], Value *results[]);

typedef struct {
    StepEmitter *emitter;
    const void *context;
    int n_results;
} Steps;

/* Gives the steps' results, stacked. The inputs have one length along their first axis. */
void emit_scan(Match *m, Inputs inputs, Steps steps, Value *results[]);

#endif
