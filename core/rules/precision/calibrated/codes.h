/* Images as uint8, on the grids that the Plan has for them: see request/calibration.h. */
#ifndef RULES_PRECISION_CALIBRATED_CODES_H
#define RULES_PRECISION_CALIBRATED_CODES_H

#include "rewrite/rule.h"

/* An element of channel c stands for (its code - zero) * steps[c]. */
typedef struct {
    Value *bytes;
    int64_t channels;
    const float *steps;
    int zero;
} Codes;

/* A node's result after the Relu or the Clip from 0 that alone reads it, if there is one. The ends
 * of a grid do that node's work. */
typedef struct {
    Value *value;
    float least, most;
} Clamped;

Clamped clamped_result(const Node *node);

/* Whether this is a float32 image of the main graph, with known channels and a name for a Plan. */
bool can_have_codes(const Value *value);

/* `count` finite numbers; NULL unless the plan has just that many for the value. */
const float *planned_numbers(const Match *m, ChoiceKind kind, const Value *value, int64_t count);

/* Fills in all but the bytes. False if the plan has no grid for the value. */
bool planned_grid(const Match *m, Clamped result, Codes *codes);

/* The codes from which this sweep has made the value; or NULL. */
const Codes *codes_behind(const Match *m, const Value *value);

/* Those, or else the value quantized on its planned grid. False if it has none. */
bool emit_codes(Match *m, Value *value, Codes *codes);

/* Replaces the value by what the codes stand for. Readers that take the codes leave that unused. */
bool replace_by_codes(Match *m, Value *value, Codes codes);

Value *constant_zero_point(Match *m, const Codes *codes);

/* `numbers` must last as long as the job. */
const Tensor *tensor_of_floats(Match *m, const float *numbers, int64_t count);

#endif
