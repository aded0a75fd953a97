/* Runs rules over a model until none applies. */
#ifndef REWRITE_DRIVER_H
#define REWRITE_DRIVER_H

#include "rewrite/outcome.h"

typedef struct {
    const Rule *const *rules; /* within a stage, earlier ones get the first try at a node */
    int n_rules;
    const Plan *plan; /* NULL for an empty one */
    const Target *target;
    void *context; /* for Match.context */
} RuleSet;

/* Leaves the facts as a fresh run on the result would find them. */
Outcome rewrite_model(Model *model, const RuleSet *rule_set);

#endif
