/* From the options that say where a result will run to the job's target, and from the rewritten
 * model to what it then needs. */
#ifndef API_DEPLOYMENT_H
#define API_DEPLOYMENT_H

#include "api/options.h"
#include "target/target.h"

/* For the table of options: each value alone, and then the two together. */
OnnxfuseStatus check_runtime(const char *value, OnnxfuseError *error);
OnnxfuseStatus check_opset(const char *value, OnnxfuseError *error);
OnnxfuseStatus check_growth(const char *value, OnnxfuseError *error);
OnnxfuseStatus deployment_check(const OnnxfuseOptions *options, OnnxfuseError *error);

/* Raises an imported model's opset, if the options ask for it. */
Target deployment_prepare(Model *model, const OnnxfuseOptions *options);

/* Both give the result's min_runtime, and warn where the model's own nodes defeat an option. The
 * first is for an exported model, which it stamps. */
Release deployment_finish(Model *model, const OnnxfuseOptions *options, const Target *target);
Release deployment_pass_through(Model *model, const OnnxfuseOptions *options, const char *obstacle);

#endif
