/* Element types, numbered as ONNX numbers them. */
#ifndef WEIGHTS_DTYPE_H
#define WEIGHTS_DTYPE_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* Not an enum type: a model may use numbers that this release has never heard of. */
typedef int32_t DType;
enum {
    DT_UNKNOWN = 0,
    DT_FLOAT = 1,
    DT_UINT8 = 2,
    DT_INT8 = 3,
    DT_UINT16 = 4,
    DT_INT16 = 5,
    DT_INT32 = 6,
    DT_INT64 = 7,
    DT_STRING = 8,
    DT_BOOL = 9,
    DT_FLOAT16 = 10,
    DT_DOUBLE = 11,
    DT_UINT32 = 12,
    DT_UINT64 = 13,
    DT_COMPLEX64 = 14,
    DT_COMPLEX128 = 15,
    DT_BFLOAT16 = 16,
    DT_UINT4 = 21
};

/* Holds every value of every numeric type exactly, 64-bit integers included. */
typedef long double Number;

const char *dtype_name(DType type);
int dtype_bits(DType type);      /* 0 for strings and unknown types */
size_t dtype_size(DType type);   /* 0 unless an element is a whole number of bytes */
bool dtype_is_float(DType type); /* float, double, float16 or bfloat16 */
bool dtype_is_integer(DType type);
bool dtype_is_numeric(DType type); /* a float, an integer or bool: what Number can stand for */

/* The relative rounding error of a float type. */
double dtype_epsilon(DType type);

/* Whether an integer type has this value. */
bool dtype_holds(DType type, Number value);

Number number_load(DType type, const void *elements, size_t index);

/* Floats round to nearest, ties to even; an integer type must hold the value. */
void number_store(DType type, void *elements, size_t index, Number value);
Number number_round(DType type, Number value);

#endif
