/* What an ONNX Runtime provider can load and run. Rules ask this table, never the target's name. */
#ifndef REWRITE_TARGET_H
#define REWRITE_TARGET_H

#include "ir/dtype.h"
#include "ir/ops.h"

/* The ways to emit attention, as far as they differ in speed. */
typedef enum {
    FORM_PACKED,        /* Attention, with its projections */
    FORM_PACKED_MASKED, /* the same with a mask or bias */
    FORM_PLAIN,         /* MultiHeadAttention */
    FORM_MASKED,        /* the same with a mask, a bias or present outputs */
    FORM_CACHED,        /* the same, appending to a past */
    FORM_HEADS_FIRST,   /* the same, on keys and values that are already split into heads */
    FORM_COUNT
} AttentionForm;

#define PROFITABLE_SPEEDUP 0.97

typedef enum { PRECISION_KEEP, PRECISION_FP16, PRECISION_INT8, PRECISION_COUNT } Precision;

typedef struct {
    const char *name;
    uint32_t types[OP_COUNT]; /* for each fused operator, a bit for each element type */

    const char *refuses[PRECISION_COUNT]; /* why a precision makes no sense here, or NULL */

    double speedup[FORM_COUNT]; /* measured against the unfused graph; 0 where it was not */
    int64_t max_heads;
    int64_t max_interleaved_width; /* of float16 Q, K and V packed into one input; 0 for none */
    bool bias_overflows;           /* a kernel scales the bias, so the lowest float becomes -inf */

    int64_t max_group_channels;
    int64_t split_gelu_widths[6]; /* each list ends with 0 */
    int64_t bias_add_widths[4];
} Target;

enum { TARGET_COUNT = 2 };
extern const Target targets[TARGET_COUNT];

static inline bool target_has(const Target *target, Op op, DType type)
{
    return type > 0 && type < 32 && target->types[op] >> type & 1;
}

/* The target, or else the first one that has the operator: whose limits a rule should check. */
const Target *target_for(const Target *target, Op op);

bool width_listed(const int64_t *widths, int64_t width);

#endif
