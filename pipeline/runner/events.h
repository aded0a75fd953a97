/* Reads what ONNX Runtime's profiler wrote about one run. */
#ifndef PIPELINE_RUNNER_EVENTS_H
#define PIPELINE_RUNNER_EVENTS_H

#include <jansson.h>

/* An object from each operator's name to the microseconds of its nodes. One that ran others, as an
 * If does, is left out in their favour. NULL where the text is cut off, or memory runs out. */
json_t *events_by_operator(const char *text, size_t size);

#endif
