/* The child's run of one model, with its inner values exposed, on the given sets, one at a time.
 * It replies with "given_ran" and "refused_inputs". */
#ifndef PIPELINE_RUNNER_OBSERVER_H
#define PIPELINE_RUNNER_OBSERVER_H

#include "pipeline/runner/array.h"

#include <jansson.h>

typedef struct Observer Observer;

typedef struct {
    /* After each run. */
    void (*take_in)(void *context, const Observer *observer, const OnnxfuseFeed *feed);
    void *context;
    bool narrow; /* as in runtime_take_feed */
} Observation;

void observer_run(const json_t *request, Runtime *runtime, const OnnxfuseJob *job,
                  Observation observation);

/* An exposed value or an input, of the latest run. False unless it has elements in float32. */
bool observer_read(const Observer *observer, const char *name, Array *array);

bool observer_is_input(const Observer *observer, const char *name);

/* Ends the child where an allocation has failed. */
void *observer_need(void *memory);

#endif
