#include "weights/dtype.h"

#include <float.h>
#include <math.h>
#include <string.h>

_Static_assert(LDBL_MANT_DIG >= 64, "Number must hold any 64-bit integer");
_Static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__, "ONNX payloads are little-endian");

typedef enum { OPAQUE, FLOATING, SIGNED, UNSIGNED, BOOLEAN } Kind;

typedef struct {
    const char *name;
    int bits;
    Kind kind;
    int fraction_bits;
} TypeInfo;

static const TypeInfo types[] = {
    {"unknown", 0, OPAQUE, 0},        {"float32", 32, FLOATING, 23},
    {"uint8", 8, UNSIGNED, 0},        {"int8", 8, SIGNED, 0},
    {"uint16", 16, UNSIGNED, 0},      {"int16", 16, SIGNED, 0},
    {"int32", 32, SIGNED, 0},         {"int64", 64, SIGNED, 0},
    {"string", 0, OPAQUE, 0},         {"bool", 8, BOOLEAN, 0},
    {"float16", 16, FLOATING, 10},    {"float64", 64, FLOATING, 52},
    {"uint32", 32, UNSIGNED, 0},      {"uint64", 64, UNSIGNED, 0},
    {"complex64", 64, OPAQUE, 0},     {"complex128", 128, OPAQUE, 0},
    {"bfloat16", 16, FLOATING, 7},    {"float8e4m3fn", 8, OPAQUE, 0},
    {"float8e4m3fnuz", 8, OPAQUE, 0}, {"float8e5m2", 8, OPAQUE, 0},
    {"float8e5m2fnuz", 8, OPAQUE, 0}, {"uint4", 4, OPAQUE, 0},
    {"int4", 4, OPAQUE, 0},           {"float4e2m1", 4, OPAQUE, 0},
    {"float8e8m0", 8, OPAQUE, 0},     {"uint2", 2, OPAQUE, 0},
    {"int2", 2, OPAQUE, 0},
};

static const TypeInfo *info(DType type)
{
    return &types[type > 0 && (size_t)type < sizeof types / sizeof *types ? type : DT_UNKNOWN];
}

const char *dtype_name(DType type)
{
    return info(type)->name;
}

int dtype_bits(DType type)
{
    return info(type)->bits;
}

size_t dtype_size(DType type)
{
    return (size_t)info(type)->bits / 8;
}

bool dtype_is_float(DType type)
{
    return info(type)->kind == FLOATING;
}

bool dtype_is_integer(DType type)
{
    return info(type)->kind == SIGNED || info(type)->kind == UNSIGNED;
}

bool dtype_is_numeric(DType type)
{
    return info(type)->kind != OPAQUE;
}

double dtype_epsilon(DType type)
{
    return ldexp(1, -info(type)->fraction_bits);
}

bool dtype_holds(DType type, Number value)
{
    bool is_signed = info(type)->kind == SIGNED;
    Number limit = ldexpl(1, info(type)->bits - is_signed);
    return value == truncl(value) && value < limit && value >= (is_signed ? -limit : 0);
}

/* The two 16-bit floats differ only in where the exponent ends. */
static Number short_float_value(uint16_t bits, int fraction_bits)
{
    int top = (1 << (15 - fraction_bits)) - 1;
    int exponent = (bits >> fraction_bits) & top;
    int fraction = bits & ((1 << fraction_bits) - 1);
    double magnitude = fraction ? NAN : INFINITY;
    if (exponent < top)
        magnitude = ldexp(exponent ? fraction + (1 << fraction_bits) : fraction,
                          (exponent ? exponent : 1) - top / 2 - fraction_bits);
    return bits >> 15 ? -magnitude : magnitude;
}

static uint16_t short_float_bits(Number value, int fraction_bits)
{
    int top = (1 << (15 - fraction_bits)) - 1;
    long infinity = (long)top << fraction_bits;
    long bits = isnan(value) ? infinity | 1L << (fraction_bits - 1) : infinity;
    if (isfinite(value)) {
        int lowest = 1 - top / 2;
        int exponent = value == 0 || ilogbl(value) < lowest ? lowest : ilogbl(value);
        /* A fraction that rounds up to the next power of two carries into the exponent. */
        bits = ((long)(exponent - lowest) << fraction_bits) +
               lrintl(ldexpl(fabsl(value), fraction_bits - exponent));
        bits = bits < infinity ? bits : infinity;
    }
    return (uint16_t)(signbit(value) ? bits | 0x8000 : bits);
}

typedef union {
    uint64_t bits;
    float f32;
    double f64;
} Cell;

Number number_load(DType type, const void *elements, size_t index)
{
    const TypeInfo *about = info(type);
    Cell cell = {0};
    memcpy(&cell, (const char *)elements + index * dtype_size(type), dtype_size(type));
    if (type == DT_FLOAT)
        return cell.f32;
    if (type == DT_DOUBLE)
        return cell.f64;
    if (about->kind == FLOATING)
        return short_float_value((uint16_t)cell.bits, about->fraction_bits);
    if (about->kind == SIGNED)
        return (int64_t)(cell.bits << (64 - about->bits)) >> (64 - about->bits);
    return about->kind == BOOLEAN ? cell.bits != 0 : cell.bits;
}

void number_store(DType type, void *elements, size_t index, Number value)
{
    Cell cell = {0};
    if (type == DT_FLOAT)
        cell.f32 = (float)value;
    else if (type == DT_DOUBLE)
        cell.f64 = (double)value;
    else if (dtype_is_float(type))
        cell.bits = short_float_bits(value, info(type)->fraction_bits);
    else if (type == DT_BOOL)
        cell.bits = value != 0;
    else
        cell.bits = value < 0 ? (uint64_t)(int64_t)value : (uint64_t)value;
    memcpy((char *)elements + index * dtype_size(type), &cell, dtype_size(type));
}

Number number_round(DType type, Number value)
{
    Cell cell;
    number_store(type, &cell, 0, value);
    return number_load(type, &cell, 0);
}
