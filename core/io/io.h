/* From a file to a graph and back:
 *
 *   model_load -> model_import -> (rewriting) -> model_export -> model_write
 *
 * A model that is loaded but not imported can be written as it is. */
#ifndef IO_IO_H
#define IO_IO_H

#include "ir/graph.h"
#include "request/shared_data.h"

#define MAX_MODEL_FILE_BYTES INT32_MAX /* protobuf's limit */
#define MAX_GRAPH_NESTING 30           /* bodies and function calls inside one another */
#define OLDEST_OPSET 7
#define NEWEST_OPSET 29

/* load.c: parses the file, and gives each tensor in it a handle in place of its payload. */
Model *model_load(Job *job, const char *path);
uint64_t model_input_bytes(const Model *model); /* with its data files */

/* Why the model must pass through as it is, or NULL if it can be imported. */
const char *model_obstacle(const Model *model);

/* import.c: builds the graph, with local functions inlined. */
void model_import(Model *model);

/* inputs.c: makes the int64 inputs int32. It comes after the rewriting. */
void model_narrow_inputs(Model *model);

/* export.c: replaces the proto's graph by the rewritten one. */
void model_export(Model *model);

typedef struct {
    uint64_t bytes; /* of all files */
    bool external_data;
    VEC(struct Sink *) sinks; /* the model's last */
} Written;

/* write.c: the files stay under temporary names until model_publish. */
Written model_write(Model *model, const char *path);
void model_publish(const Written *written);

/* The same, but unless `shared` is NULL, the weights go into its files, and at once. */
Written model_write_sharing(Model *model, const char *path, SharedData *shared);

/* walk.c: visits each message of one type inside `root`, with the field that holds it. */
typedef void (*ProtoVisitor)(void *context, void *message, const ProtobufCFieldDescriptor *field);
void proto_walk(ProtobufCMessage *root, const ProtobufCMessageDescriptor *type, ProtoVisitor visit,
                void *context);

#endif
