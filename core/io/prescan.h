/* One pass over a model's wire format, ahead of protobuf-c.
 *
 * protobuf-c copies every payload, recurses without limit and fails without a reason. This pass
 * checks the structure against the same descriptors, and copies all but the large payloads, each
 * of which it replaces by its place in the file. */
#ifndef IO_PRESCAN_H
#define IO_PRESCAN_H

#include "ir/source.h"

typedef struct {
    uint8_t *bytes;
    size_t size, capacity;
} Skeleton;

const Skeleton *prescan(Job *job, const Source *file);

/* Fails with `cause`, unless the file is one of the usual mix-ups: then it names that. */
_Noreturn void fail_unreadable(Job *job, const Source *file, OnnxfuseStatus status,
                               const char *cause);

#endif
