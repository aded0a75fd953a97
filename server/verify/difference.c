#include "server/verify/difference.h"

#include "server/base/text.h"

#include <float.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

enum { MAX_RANK = 32 };

/* A mask's fill value would hide every other error, so it is compared apart. float16 can only
 * keep it far from zero. */
#define MASK_FROM_FLOAT 1e30
#define MASK_FROM_FLOAT16 16376.0
#define MASK_AT_LEAST 1e3

typedef struct {
    int type;
    size_t rank, count;
    int64_t dims[MAX_RANK];
    void *data;
    const OrtValue *value;
} Tensor;

static bool read_tensor(Runtime *runtime, OrtValue *value, Tensor *tensor)
{
    const OrtApi *api = &runtime->api;
    OrtShape *shape = NULL;

    *tensor = (Tensor){.value = value};
    bool ok = runtime_ok(runtime, api->GetTensorTypeAndShape(value, &shape)) &&
              runtime_ok(runtime, api->GetTensorElementType(shape, &tensor->type)) &&
              runtime_ok(runtime, api->GetTensorShapeElementCount(shape, &tensor->count)) &&
              runtime_ok(runtime, api->GetDimensionsCount(shape, &tensor->rank)) &&
              tensor->rank <= MAX_RANK &&
              runtime_ok(runtime, api->GetDimensions(shape, tensor->dims, tensor->rank)) &&
              (tensor->type == TYPE_STRING ||
               runtime_ok(runtime, api->GetTensorMutableData(value, &tensor->data)));
    api->ReleaseTensorTypeAndShapeInfo(shape);
    return ok;
}

static double from_float16(uint16_t bits)
{
    int exponent = bits >> 10 & 31, fraction = bits & 1023;
    double magnitude = exponent == 31 ? (fraction ? NAN : INFINITY)
                       : exponent     ? ldexp(1024 + fraction, exponent - 25)
                                      : ldexp(fraction, -24);

    return bits >> 15 ? -magnitude : magnitude;
}

static double from_bfloat16(uint16_t bits)
{
    union {
        uint32_t bits;
        float value;
    } widened = {(uint32_t)bits << 16};

    return widened.value;
}

static double float_at(const Tensor *tensor, size_t index)
{
    switch (tensor->type) {
    case TYPE_FLOAT: return ((const float *)tensor->data)[index];
    case TYPE_DOUBLE: return ((const double *)tensor->data)[index];
    case TYPE_FLOAT16: return from_float16(((const uint16_t *)tensor->data)[index]);
    default: return from_bfloat16(((const uint16_t *)tensor->data)[index]);
    }
}

static void add_floats(Difference *difference, const Tensor *original, const Tensor *result)
{
    double mask_from = original->type == TYPE_FLOAT16 ? MASK_FROM_FLOAT16 : MASK_FROM_FLOAT;
    double weight = 1 / (double)original->count;

    for (size_t i = 0; i < original->count; i++) {
        double a = float_at(original, i), b = float_at(result, i);
        difference->undefined |= isnan(a);
        if (!isfinite(a))
            continue;
        difference->compared++;
        if (!isfinite(b)) {
            difference->fault = "is not finite where the original's is";
        } else if (fabs(a) < mask_from) {
            difference->max_error = fmax(difference->max_error, fabs(a - b));
            difference->max_magnitude = fmax(difference->max_magnitude, fabs(a));
            difference->product += a * b * weight;
            difference->original_square += a * a * weight;
            difference->result_square += b * b * weight;
        } else if (copysign(1, a) * b < MASK_AT_LEAST) {
            difference->fault = "has lost the fill value of a mask";
        } else {
            difference->max_mask_error = fmax(difference->max_mask_error, fabs(b / a - 1));
        }
    }
}

static void add_integers(Difference *difference, const Tensor *original, const Tensor *result,
                         size_t size)
{
    const char *a = original->data, *b = result->data;

    for (size_t i = 0; i < original->count; i++)
        difference->unequal += memcmp(a + i * size, b + i * size, size) != 0;
    difference->compared += original->count;
}

/* For the caller to free; NULL on failure. */
static char *string_at(Runtime *runtime, const Tensor *tensor, size_t index, size_t *length)
{
    const OrtApi *api = &runtime->api;
    char *text =
        runtime_ok(runtime, api->GetStringTensorElementLength(tensor->value, index, length))
            ? malloc(*length + 1)
            : NULL;

    if (text &&
        runtime_ok(runtime, api->GetStringTensorElement(tensor->value, *length, index, text)))
        return text;
    free(text);
    return NULL;
}

static void add_strings(Difference *difference, Runtime *runtime, const Tensor *original,
                        const Tensor *result)
{
    for (size_t i = 0; i < original->count; i++) {
        size_t a_length, b_length;
        char *a = string_at(runtime, original, i, &a_length);
        char *b = string_at(runtime, result, i, &b_length);
        difference->unreadable |= !a || !b;
        difference->unequal += a && b && (a_length != b_length || memcmp(a, b, a_length) != 0);
        free(a);
        free(b);
    }
    difference->compared += original->count;
}

static void add_tensors(Difference *difference, Runtime *runtime, const Tensor *a, const Tensor *b)
{
    static const size_t integer_sizes[] = {
        [TYPE_BOOL] = 1,  [TYPE_INT8] = 1,   [TYPE_UINT8] = 1, [TYPE_INT16] = 2, [TYPE_UINT16] = 2,
        [TYPE_INT32] = 4, [TYPE_UINT32] = 4, [TYPE_INT64] = 8, [TYPE_UINT64] = 8};
    size_t type = (size_t)a->type;

    if (a->type != b->type)
        difference->fault = "has another element type";
    else if (a->rank != b->rank || memcmp(a->dims, b->dims, sizeof a->dims) != 0)
        difference->fault = "has another shape";
    else if (type == TYPE_FLOAT || type == TYPE_DOUBLE || type == TYPE_FLOAT16 ||
             type == TYPE_BFLOAT16)
        add_floats(difference, a, b);
    else if (type == TYPE_STRING)
        add_strings(difference, runtime, a, b);
    else if (type < COUNT(integer_sizes) && integer_sizes[type])
        add_integers(difference, a, b, integer_sizes[type]);
    else
        difference->unreadable = true;
}

/* The items of a sequence, or the keys and then the values of a map. */
static bool add_parts(Difference *difference, Runtime *runtime, const OrtValue *original,
                      const OrtValue *result)
{
    const OrtApi *api = &runtime->api;
    size_t count = 0, result_count = 0;
    bool ok = runtime_ok(runtime, api->GetValueCount(original, &count)) &&
              runtime_ok(runtime, api->GetValueCount(result, &result_count));

    if (ok && count != result_count)
        difference->fault = "has another length";
    for (size_t i = 0; ok && count == result_count && i < count; i++) {
        OrtValue *a = NULL, *b = NULL;
        ok = runtime_ok(runtime, api->GetValue(original, (int)i, runtime->allocator, &a)) &&
             runtime_ok(runtime, api->GetValue(result, (int)i, runtime->allocator, &b));
        if (ok)
            difference_add(difference, runtime, a, b);
        api->ReleaseValue(a);
        api->ReleaseValue(b);
    }
    return ok;
}

static int kind_of(Runtime *runtime, const OrtValue *value)
{
    int present = 0, kind = ORT_KIND_ABSENT;

    if (value && runtime_ok(runtime, runtime->api.HasValue(value, &present)) && present)
        runtime_ok(runtime, runtime->api.GetValueType(value, &kind));
    return kind;
}

void difference_add(Difference *difference, Runtime *runtime, OrtValue *original, OrtValue *result)
{
    int kind = kind_of(runtime, original);
    Tensor a, b;

    if (kind != kind_of(runtime, result))
        difference->fault = "is another kind of value";
    else if (kind == ORT_KIND_SEQUENCE || kind == ORT_KIND_MAP)
        difference->unreadable |= !add_parts(difference, runtime, original, result);
    else if (kind == ORT_KIND_TENSOR && read_tensor(runtime, original, &a) &&
             read_tensor(runtime, result, &b))
        add_tensors(difference, runtime, &a, &b);
    else
        difference->unreadable |= kind != ORT_KIND_ABSENT;
}

double difference_relative(const Difference *difference)
{
    return fmin(difference->max_error / fmax(difference->max_magnitude, FLT_MIN), DBL_MAX);
}

double difference_cosine(const Difference *difference)
{
    double norms = sqrt(difference->original_square) * sqrt(difference->result_square);

    if (norms > 0 && isfinite(norms))
        return fmin(difference->product / norms, 1);
    return difference->max_error == 0;
}

double difference_gain(const Difference *difference)
{
    return difference->max_error == 0
               ? 1
               : sqrt(difference->result_square) / fmax(sqrt(difference->original_square), FLT_MIN);
}
