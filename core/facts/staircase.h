/* Constants whose matrices hold one value up to a diagonal and another beyond it. */
#ifndef FACTS_STAIRCASE_H
#define FACTS_STAIRCASE_H

#include "base/memo.h"
#include "weights/tensor.h"

typedef struct {
    bool found;
    int64_t diagonal;    /* `below` is where column <= row + diagonal */
    Number below, above; /* equal if the tensor is uniform */
} Staircase;

const Staircase *staircase_of(Memo *known, const Tensor *tensor);

#endif
