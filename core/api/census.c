/* Counting a model's operators. */
#include <stdio.h>
#include <stdlib.h>

#include "api/report.h"
#include "base/text.h"
#include "io/io.h"
#include "io/webgpu_guard.h"

typedef struct {
    Job *job;
    Census census;
    Map by_name;
    Map guard; /* nodes that do no work */
} Counter;

static void count_node(void *context, void *message, const ProtobufCFieldDescriptor *field)
{
    (void)field;
    Counter *counter = context;
    const Onnx__Node *node = message;
    const char *name = text_or_empty(node->op_type);
    char qualified[256];
    if (map_pointer_get(&counter->guard, node))
        return;
    if (!domain_is_standard(node->domain)) {
        snprintf(qualified, sizeof qualified, "%s.%s", node->domain, name);
        name = qualified;
    }
    void **slot = map_text_slot(counter->job, &counter->by_name, name);
    if (!*slot) {
        *slot = CLONE(counter->job, (&(OpCount){.op = job_format(counter->job, "%s", name)}));
        PUSH(counter->job, &counter->census.ops, *slot);
    }
    ((OpCount *)*slot)->count++;
    counter->census.nodes++;
}

static int by_name(const void *a, const void *b)
{
    return strcmp((*(OpCount *const *)a)->op, (*(OpCount *const *)b)->op);
}

Census census_take(const Model *model, uint64_t bytes)
{
    Counter counter = {.job = model->job,
                       .census.bytes = bytes,
                       .guard = webgpu_guard_find(model->job, model->proto->graph)};
    /* An imported model has its functions inlined. */
    ProtobufCMessage *root = model->graph ? &model->proto->graph->base : &model->proto->base;
    proto_walk(root, &onnx__node__descriptor, count_node, &counter);
    if (counter.census.ops.count)
        qsort(counter.census.ops.at, counter.census.ops.count, sizeof(OpCount *), by_name);
    return counter.census;
}
