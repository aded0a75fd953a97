#include "pipeline/runner/array.h"

#include "support/text.h"

#include <string.h>

int value_kind(Runtime *runtime, const OrtValue *value)
{
    int present = 0, kind = ORT_KIND_ABSENT;

    if (value && runtime_ok(runtime, runtime->api.HasValue(value, &present)) && present)
        runtime_ok(runtime, runtime->api.GetValueType(value, &kind));
    return kind;
}

bool array_read(Runtime *runtime, OrtValue *value, Array *array)
{
    const OrtApi *api = &runtime->api;
    OrtShape *shape = NULL;

    *array = (Array){.value = value};
    bool ok = value_kind(runtime, value) == ORT_KIND_TENSOR &&
              runtime_ok(runtime, api->GetTensorTypeAndShape(value, &shape)) &&
              runtime_ok(runtime, api->GetTensorElementType(shape, &array->type)) &&
              runtime_ok(runtime, api->GetTensorShapeElementCount(shape, &array->count)) &&
              runtime_ok(runtime, api->GetDimensionsCount(shape, &array->rank)) &&
              array->rank <= MAX_ARRAY_RANK &&
              runtime_ok(runtime, api->GetDimensions(shape, array->dims, array->rank)) &&
              (array->type == TYPE_STRING ||
               runtime_ok(runtime, api->GetTensorMutableData(value, &array->data)));
    api->ReleaseTensorTypeAndShapeInfo(shape);
    return ok;
}

bool array_is_float(const Array *array)
{
    return array->type == TYPE_FLOAT || array->type == TYPE_DOUBLE || array->type == TYPE_FLOAT16 ||
           array->type == TYPE_BFLOAT16;
}

size_t array_element_size(const Array *array)
{
    return onnxfuse_number_size(array->type);
}

void array_widen(const Array *array, size_t first, size_t count, double *numbers)
{
    onnxfuse_widen(array->type, (const char *)array->data + first * array_element_size(array),
                   count, numbers);
}

/* float16 can only keep a fill far from zero. */
double array_mask_from(const Array *array)
{
    return array->type == TYPE_FLOAT16 ? 16376.0 : 1e30;
}

bool value_has_shape(Runtime *runtime, OrtValue *value, const OnnxfuseTensor *like)
{
    Array array;

    return array_read(runtime, value, &array) && array.type == like->type &&
           array.rank == like->rank &&
           memcmp(array.dims, like->dims, like->rank * sizeof *like->dims) == 0;
}

bool values_borrow(Runtime *runtime, Values *inputs, const Values *others)
{
    const OrtApi *api = &runtime->api;
    const OrtMemoryInfo *memory;
    bool ok = runtime_ok(runtime, api->AllocatorGetInfo(runtime->allocator, &memory));
    Array array;

    for (size_t i = 0; ok && i < inputs->count; i++) {
        size_t other = values_find(others, inputs->names[i]);
        if (other == others->count)
            continue;
        if (!array_read(runtime, others->values[other], &array) || !array_element_size(&array)) {
            text_copy(runtime->error, sizeof runtime->error, "it reads no tensor of numbers");
            return false;
        }
        api->ReleaseValue(inputs->values[i]);
        inputs->values[i] = NULL;
        ok = runtime_ok(runtime, api->CreateTensorWithDataAsOrtValue(
                                     memory, array.data, array.count * array_element_size(&array),
                                     array.dims, array.rank, array.type, &inputs->values[i]));
    }
    return ok;
}
