/* What the program needs of the core beyond the public header. It is not installed. */
#ifndef API_INTERNAL_H
#define API_INTERNAL_H

#include "api/outcome.h"
#include "probing.h"
#include "request/calibration.h"
#include "request/plan.h"
#include "request/shared_data.h"

typedef struct {
    const Plan *plan;   /* in place of the choices that the options spell */
    double excerpt;     /* the share of the model's layers to keep, for timing; 0 keeps all */
    SharedData *shared; /* optional: takes the weights, in place of a file of their own */
} OnnxfuseOrder;

/* As onnxfuse_optimize, for a caller that itself sees to the option `plan` and to those that run
 * the model. On failure `outcome` is empty. */
OnnxfuseStatus onnxfuse_optimize_by_plan(const OnnxfuseJob *job, OnnxfuseOrder order,
                                         OnnxfuseOutcome *outcome, OnnxfuseError *error);

/* Visits what calibration must measure under the job's options: nothing, where it would not pay. */
OnnxfuseStatus onnxfuse_survey(const OnnxfuseJob *job, OnnxfuseSurvey survey, OnnxfuseError *error);

/* Writes the job's result under int4, and visits its MatMuls on blocks. */
OnnxfuseStatus onnxfuse_survey_blocks(const OnnxfuseJob *job, OnnxfuseVisitBlockMatMul visit,
                                      void *context, OnnxfuseError *error);

/* The choices that the options spell. */
const Plan *onnxfuse_options_plan(const OnnxfuseOptions *options);

/* An array of "name=value": the options that shape a result's bytes, and those that spell `plan`,
 * which may be NULL. NULL when out of memory. */
struct json_t *onnxfuse_options_spell(const OnnxfuseOptions *options, const Plan *plan);

/* What the option `plan` names: the plans of one or more models. It is untrusted. */
typedef struct PlanFile PlanFile;

#define MAX_PLAN_FILE_BYTES (8 << 20)

/* Each takes a plan, or a report on one model or on several. NULL on failure. */
PlanFile *plan_file_read(const char *path, OnnxfuseError *error);
PlanFile *plan_file_parse(const char *text, size_t size, OnnxfuseError *error);
void plan_file_free(PlanFile *file);

/* New options for `job->input`: those of its plan, with the job's own for verification. NULL if the
 * file has no plan for this model, or if the job's options contradict that. */
OnnxfuseOptions *plan_file_follow(const PlanFile *file, const OnnxfuseJob *job,
                                  OnnxfuseError *error);

#endif
