/* Verification: a child measures a result against its original, and this side judges. */
#ifndef PIPELINE_VERIFY_H
#define PIPELINE_VERIFY_H

#include "pipeline/runner/check.h"
#include "pipeline/verification.h"

/* Whatever becomes of the child, that is the answer: false means that the job itself was
 * cancelled, or ran out of time or memory. Call verification_free whatever it returns. */
bool verify_result(const Check *check, Verification *verification, Problem *problem);

#endif
