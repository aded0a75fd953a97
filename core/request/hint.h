/* An option that the job was not given, and that would make its result faster or smaller. */
#ifndef REQUEST_HINT_H
#define REQUEST_HINT_H

#include <stdbool.h>
#include <stdint.h>

typedef struct {
    const char *option; /* as name=value */
    const char
        *alongside;     /* another that it needs and that the job lacks, or NULL; lasts for ever */
    const char *detail; /* what it does, and what it asks of the caller */
    bool is_lossy;

    /* Estimates, against this result; 0 for none. */
    double speedup;
    const char *workload; /* that the speed-up is for, or NULL for any; lasts for ever */
    uint64_t bytes_saved;
} Hint;

#endif
