/* Adds one model's tensors to the data files that it shares with others. */
#ifndef IO_SHARING_H
#define IO_SHARING_H

#include "request/shared_data.h"
#include "weights/tensor.h"

typedef struct Sharing Sharing;

Sharing *sharing_begin(Job *job, SharedData *shared);

/* Where the tensor's bytes lie. They are written now, unless the files have them already. */
StoredTensor sharing_store(Sharing *sharing, const Tensor *tensor);

void sharing_finish(Sharing *sharing);

#endif
