/* A result for the CPU loads on the WebGPU provider too, where its fused attention is silently
 * wrong on some GPUs (see rules/attention/scores_output.c). Every form that avoids this is slower
 * on the CPU. So such a result gets two tiny nodes that nothing reads, and on which WebGPU fails.
 */
#ifndef IO_WEBGPU_GUARD_H
#define IO_WEBGPU_GUARD_H

#include "ir/graph.h"

/* Of a model that is not exported yet: whether rules fused its attention, now or in an earlier job
 * that left the guard. */
bool webgpu_guard_is_needed(const Model *model);

/* The set of the guard's nodes, whatever their names: attention that nothing reads, of one
 * dequantized value to itself under key padding. */
Map webgpu_guard_find(Job *job, const Onnx__Graph *graph);

/* From a model that is not imported yet. */
void webgpu_guard_remove(Model *model);

/* To an exported model. */
void webgpu_guard_add(Model *model);

#endif
