/* The outcome of a verification, as the report's "verification" object states it. */
#ifndef PIPELINE_JUDGE_STATUS_H
#define PIPELINE_JUDGE_STATUS_H

#include "support/text.h"

/* From best to worst. */
typedef enum { VERDICT_PASSED, VERDICT_INCONCLUSIVE, VERDICT_FAILED } Verdict;

const char *verdict_name(Verdict verdict);

/* Sets "status" and "detail", and returns `verdict`. */
Verdict status_set(json_t *verification, Verdict verdict, const char *format, ...)
    PRINTF_LIKE(3, 4);

/* Adds a clause to "detail". */
void status_add(json_t *verification, const char *format, ...) PRINTF_LIKE(2, 3);

Verdict status_of(const json_t *verification);

#endif
