/* What each operator does under precision=fp16. */
#ifndef RULES_PRECISION_HALF_FORMS_H
#define RULES_PRECISION_HALF_FORMS_H

#include <stdint.h>

#include "ir/ops.h"

typedef enum {
    ROLE_STAYS,   /* in float32: it needs the range, or has no float16 kernel */
    ROLE_FOLLOWS, /* into float16, where an input is that already or is a weight */
    ROLE_LEADS    /* worth Casts of its own */
} Role;

typedef enum {
    RANGE_PASSES, /* the result is as large as the operands */
    RANGE_GROWS,  /* sums, powers and quotients, which may outgrow float16 */
    RANGE_RESETS  /* the result is small, whatever the operands */
} RangeEffect;

typedef struct {
    Role role;
    uint32_t
        operands; /* the inputs that share the result's type; the last bit is for all after it */
    RangeEffect effect;
    uint32_t limits; /* the inputs that do not make the result huge by being so */
    int bias;        /* the input that attention adds to its scores; 0 for none */
    int64_t opset;   /* the first with a float16 kernel */
} HalfForm;

extern const HalfForm half_forms[OP_COUNT];

static inline bool has_input(uint32_t set, int input)
{
    return set >> (input < 31 ? input : 31) & 1;
}

#endif
