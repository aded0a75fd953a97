/* An output file that appears whole or not at all. */
#ifndef IO_SINK_H
#define IO_SINK_H

#include "weights/tensor.h"

typedef struct Sink Sink;

/* Writes go to a temporary file beside `path`, which is removed unless it is kept. */
Sink *sink_open(Job *job, const char *path, uint64_t expected_size);

/* Writes go to the end of `path` itself, which is made if need be. It is not published. */
Sink *sink_append(Job *job, const char *path);

/* The first offset from `end` on at which a data file may have the tensor. */
uint64_t data_offset_for(const Tensor *tensor, uint64_t end);

uint64_t sink_size(const Sink *sink);
void sink_write(Sink *sink, const void *bytes, size_t size);
void sink_write_tensor(Sink *sink, const Tensor *tensor);
void sink_pad_to(Sink *sink, uint64_t offset);

/* After it, a reader of the file sees all that was written. */
void sink_flush(Sink *sink);

/* Everything that can fail for lack of space happens here, before any file is published. */
void sink_finish(Sink *sink);
/* Gives the file its name. A job that fails before sink_keep still removes it, and puts back
 * the file that it replaced. */
void sink_publish(Sink *sink);
void sink_keep(Sink *sink);

#endif
