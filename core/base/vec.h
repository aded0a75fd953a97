/* Growing arrays in a job's arena. A zeroed one is empty. */
#ifndef BASE_VEC_H
#define BASE_VEC_H

#include <string.h>

#include "base/job.h"

#define VEC(type)                                          \
    struct {                                               \
        type *at; /* NOLINT(bugprone-macro-parentheses) */ \
        size_t count, capacity;                            \
    }

static inline void *vec_with_room(Job *job, void *items, size_t count, size_t *capacity,
                                  size_t size)
{
    if (count < *capacity)
        return items;
    *capacity = MAX(2 * count, 4);
    void *grown = job_alloc(job, *capacity, size);
    return count ? memcpy(grown, items, count * size) : grown;
}

/* The item must not touch the same vector. */
#define PUSH(job, vec, ...)                                                                        \
    ((vec)->at = vec_with_room(job, (vec)->at, (vec)->count, &(vec)->capacity, sizeof *(vec)->at), \
     (void)((vec)->at[(vec)->count++] = __VA_ARGS__))

#define POP(vec) ((vec)->at[--(vec)->count])

#endif
