/* What a child replied, and how it ended. The reply is untrusted, and is read here alone. */
#ifndef PIPELINE_RUNNER_FINDINGS_H
#define PIPELINE_RUNNER_FINDINGS_H

#include "pipeline/judge/figures.h"
#include "support/problem.h"

/* The second model against the first, on one set of inputs. */
typedef struct {
    const char *inputs;
    double before_ms, after_ms;
    double speedup, speedup_low, speedup_high;
    int64_t runs;
} Timing;

/* An operator's part of the first Timing. */
typedef struct {
    char op[64]; /* printable */
    double before_ms, after_ms;
} OperatorTime;

/* What the child did not get to is "", 0 or NULL. */
typedef struct {
    const char *fault;    /* why the second model is wrong */
    const char *obstacle; /* why nothing can be said of it */
    const char *mishap;   /* the bad end that the child came to */
    bool result_alone;    /* the second model caused the mishap */

    bool library_fails;
    const char *runtime, *provider;
    json_t *confinement; /* as the report has it */

    bool stood_in;       /* the CPU, for a GPU */
    int64_t spelled_out; /* nodes of the second model, for that */
    int32_t coarsest;    /* the type that the original rounds to */

    int64_t given, given_ran; /* the user's sets of inputs */
    json_t *sets;             /* those that ran, as the report and a later request have them */
    json_t *refusals;         /* from the label of each other set to the cause, as tried */
    json_t *unreached; /* the second model's branches that no set took, as the report has them */

    bool compared; /* so that `outputs` is whole */
    OutputFigures *outputs;
    Timing *timings;
    OperatorTime *profile; /* by the larger of the two times, largest first */
    size_t n_outputs, n_timings, n_operators;

    json_t *reply; /* which holds the texts */
} Findings;

/* Takes over `reply`. NULL where that is NULL, or memory ran out. */
Findings *findings_read(json_t *reply, Problem *problem);

/* For a child that could not be sent. */
Findings *findings_of_obstacle(const char *obstacle, Problem *problem);

void findings_free(Findings *findings);

/* Why they have no outputs; "" where nothing went wrong. */
static inline const char *findings_cause(const Findings *findings)
{
    return *findings->obstacle ? findings->obstacle : findings->mishap;
}

typedef struct {
    const char *node, *branch;
} Unreached;

/* The first branch that was changed and never ran; both are NULL if there is none. */
Unreached findings_first_untried(const Findings *findings);

json_t *timing_to_json(const Timing *timing);
json_t *findings_timings_json(const Findings *findings);
json_t *findings_profile_json(const Findings *findings);

#endif
