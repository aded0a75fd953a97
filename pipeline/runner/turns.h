/* All children of this process share max_verify_memory. Each asks for what it expects to need, and
 * they start in the order in which they asked. */
#ifndef PIPELINE_RUNNER_TURNS_H
#define PIPELINE_RUNNER_TURNS_H

#include "support/progress.h"

typedef struct Turn {
    uint64_t budget, expected; /* set by the caller */
    uint64_t used;
    bool running;
    struct Turn *next;
} Turn;

/* False, with the turn ended, if the job was cancelled meanwhile. The wait counts toward no limit.
 */
bool turn_wait(Turn *turn, const Progress *progress, Problem *problem);

typedef enum {
    MEMORY_FITS,
    MEMORY_CONTESTED, /* together they need too much, and this one came last */
    MEMORY_EXCEEDED   /* by this one alone */
} MemoryState;

MemoryState turn_use(Turn *turn, uint64_t bytes);
void turn_end(Turn *turn);

#endif
