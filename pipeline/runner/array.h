/* A tensor of the runtime's, read in place. */
#ifndef PIPELINE_RUNNER_ARRAY_H
#define PIPELINE_RUNNER_ARRAY_H

#include "pipeline/runner/runtime.h"

enum { MAX_ARRAY_RANK = 32 };

typedef struct {
    int type;
    size_t rank, count;
    int64_t dims[MAX_ARRAY_RANK];
    void *data; /* NULL for strings */
    const OrtValue *value;
} Array;

/* One of ORT_KIND_*. */
int value_kind(Runtime *runtime, const OrtValue *value);

/* False for what is no tensor. */
bool array_read(Runtime *runtime, OrtValue *value, Array *array);

bool array_is_float(const Array *array);
size_t array_element_size(const Array *array); /* 0 for strings, and for what is not compared */

/* Elements of a numeric type. */
void array_widen(const Array *array, size_t first, size_t count, double *numbers);

/* The magnitude from which a float is a mask's fill value, which would hide every other error. */
double array_mask_from(const Array *array);

/* Those of `inputs` that `others` has a tensor for get that, whose data must outlast them. */
bool values_borrow(Runtime *runtime, Values *inputs, const Values *others);

bool value_has_shape(Runtime *runtime, OrtValue *value, const OnnxfuseTensor *like);

#endif
