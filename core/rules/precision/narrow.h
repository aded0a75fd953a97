/* The float16 form of a float32 value. */
#ifndef RULES_PRECISION_NARROW_H
#define RULES_PRECISION_NARROW_H

#include "rules/precision/ledger.h"

#define WEIGHT_FROM 64 /* elements */

static inline bool is_weight(const Value *value)
{
    return value->tensor && value->type == DT_FLOAT && value->tensor->count >= WEIGHT_FROM;
}

/* The float16 value that this one is a Cast of, or NULL. */
Value *before_widening(const Value *value);

Value *narrow(Match *m, Value *value);

/* Of a weight times a factor. */
Value *narrow_scaled(Match *m, Value *weight, double factor);

/* The same as narrow for a product's operand, with a chain of scalar factors merged into one. ONNX
 * Runtime takes such a factor into the product at load, and with two in a row it can drop a value
 * that is still read. */
Value *narrow_factor(Match *m, Value *value);

/* The report's entry for a weight of rank 2 or more; NULL for any other value. */
ListedMatrix *listed_weight(Match *m, Value *value);

#endif
