/* ONNX Runtime runs an uploaded model, and can crash or swell on one that looks valid. So it runs
 * in a confined process of its own: this program again, as `onnxfuse verify-child`.
 *
 * The child only measures; its parent judges. It reads one JSON request from its standard input:
 *
 *   task      a Task                          original  the model that the inputs are made for
 *   library   the runtime                     models    the two that it runs
 *   options   as in pipeline/options.h        given     the user's sets of inputs
 *   readable  the files that it may read      only      if there, the sets to run and no others
 *   timed     to time and profile them too    brief     to time them only briefly
 *   seeded    the models draw random numbers  probe     tells which of so many `branches` ran
 *   bytes     of the two models
 *   members   if there, it runs a chain: see steps.h
 *   generator if there, it runs search.onnx: see generations.h
 *
 * It answers on REPLY_DESCRIPTOR with one JSON object a line, each of which adds to the earlier
 * ones, so that a crash loses no finding. "step" is the Step that it begins. */
#ifndef PIPELINE_RUNNER_CHILD_H
#define PIPELINE_RUNNER_CHILD_H

#define CHILD_COMMAND "verify-child"

enum { REPLY_DESCRIPTOR = 3 };

typedef enum {
    TASK_OPEN,    /* tell whether the library loads, and call nothing in it */
    TASK_PROBE,   /* load no model, and tell the provider */
    TASK_COMPARE, /* the original and a result */
    TASK_NOISE,   /* the original and its nudged copy, which gets nudged inputs too */
    TASK_TRACE,   /* two models with their inner values exposed: those that both have */
    TASK_RACE,    /* two results: their times alone */
    TASK_RANGES,  /* one model with its inner values exposed: see ranges.h */
    TASK_MOMENTS  /* likewise: see moments.h */
} Task;

typedef enum {
    STEP_START,
    STEP_LOAD_ORIGINAL,
    STEP_LOAD_RESULT,
    STEP_RUN_ORIGINAL,
    STEP_RUN_RESULT,
    STEP_COMPARE,
    STEP_TIME,
    STEP_PROFILE,
    STEP_COUNT
} ChildStep;

/* Returns only if there is no request. */
int child_main(void);

#endif
