/* What a child gets in place of two models, or beside them: steadied copies where they draw random
 * numbers or have oscillators, and probes where they have branches. */
#ifndef PIPELINE_RUNNER_COPIES_H
#define PIPELINE_RUNNER_COPIES_H

#include "pipeline/runner/check.h"

typedef struct {
    Path models[2], probes[2];
    bool seeded;
    size_t branches[2]; /* that each probe tells of; with 0 there is none */
} Copies;

/* A model that cannot be read here stays as it is, and fails in the child, which says why. */
Copies copies_make(const Check *check, Task task, const char *const models[2]);

#endif
