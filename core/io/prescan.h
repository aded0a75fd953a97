/* One pass over a model's wire format, ahead of protobuf-c.
 *
 * protobuf-c copies every payload, recurses without limit and fails without a reason. This pass
 * checks the structure against the same descriptors, and copies all but the large payloads, each
 * of which it replaces by its place in the file. So it does with the lists of a large
 * ai.onnx.ml node, such as a tree ensemble, which would take twenty times their size to decode. */
#ifndef IO_PRESCAN_H
#define IO_PRESCAN_H

#include "onnx.pb-c.h"
#include "weights/source.h"

#define CLASSICAL_ML_DOMAIN "ai.onnx.ml"

typedef struct {
    uint8_t *bytes;
    size_t size, capacity;
    bool has_lifted_lists;
} Skeleton;

const Skeleton *prescan(Job *job, const Source *file);

/* Gives the attributes their lifted lists back, undecoded, for the writer to pass on. */
void prescan_restore_lists(const Source *file, Onnx__Model *proto);

/* Fails with `cause`, unless the file is one of the usual mix-ups: then it names that. */
_Noreturn void fail_unreadable(Job *job, const Source *file, OnnxfuseStatus status,
                               const char *cause);

#endif
