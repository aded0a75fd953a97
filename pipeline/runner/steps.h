/* The child's run of a chain: the originals after one another, beside the results after one
 * another. Each side goes on from its own outputs. In place of "models" its request has:
 *
 *   members  in the order in which they run: {"name", "original", "models", "options", "given"}
 *   links    {"from", "to", "output", "input", "cache"}, with the members by their places
 *
 * It answers as for one model, whose outputs are those of all steps that read a link. */
#ifndef PIPELINE_RUNNER_STEPS_H
#define PIPELINE_RUNNER_STEPS_H

#include "pipeline/runner/comparison.h"

void steps_run(const json_t *request, Runtime *runtime, Task task, bool stands_in);

#endif
