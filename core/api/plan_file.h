/* A plan as a report has it, and as the option `plan` takes it back:
 *
 *   {"schema": 1, "model": FINGERPRINT, "options": ["precision=int8"],
 *    "choices": [{"kind": "keep_float", "name": "lm_head"},
 *                {"kind": "form", "name": RULE, "group": GROUP, "form": FORM},
 *                {"kind": "range", "name": VALUE, "numbers": "-2.1 2.6"}]}
 *
 * internal.h has the functions that read and follow one. */
#ifndef API_PLAN_FILE_H
#define API_PLAN_FILE_H

#include "api/options.h"
#include "ir/graph.h"

#define PLAN_SCHEMA 1

typedef struct {
    char text[17]; /* hexadecimal */
} Fingerprint;

/* fingerprint.c: of a model as it was loaded. It tells a mix-up, not a forgery. */
Fingerprint model_fingerprint(const Model *model);

/* plan_write.c: NULL when out of memory. */
struct json_t *plan_to_json(const OnnxfuseOptions *options, const Fingerprint *model);

typedef struct {
    char *path; /* of the model in its folder; "" for a lone one */
    Fingerprint model;
    OnnxfuseOptions *options; /* with the choices */
} SavedPlan;

struct PlanFile {
    size_t count;
    SavedPlan plans[];
};

/* plan_read.c: sets each "name=value" of the array. */
OnnxfuseStatus plan_set_options(OnnxfuseOptions *options, const struct json_t *pairs,
                                OnnxfuseError *error);

#endif
