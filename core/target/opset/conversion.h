/* One node on its way across one change of its operator's definition. */
#ifndef TARGET_OPSET_CONVERSION_H
#define TARGET_OPSET_CONVERSION_H

#include "facts/facts.h"

/* The facts are those of the model as it was loaded; the values that are made here have none. */
typedef struct {
    Model *model;
    Node *node;
    int64_t opset; /* the one that the model will have */
    bool for_onnx_runtime;
} Conversion;

_Noreturn void refuse(const Conversion *c, const char *why);

void set_input(Conversion *c, int index, Value *value);
void set_op(Conversion *c, Op op);

Value *int64_scalar(const Conversion *c, int64_t value);
Value *int64_list(const Conversion *c, size_t count, const int64_t *values);
Value *float_list(const Conversion *c, size_t count, const float *values);

/* These remove the attribute. Where it is absent, or an empty list, they add no input. */
void ints_to_input(Conversion *c, const char *attribute, int index);
void float_to_input(Conversion *c, const char *attribute, int index, DType type);

/* A node of one or two inputs in front of the converted one. */
Value *add_before(const Conversion *c, Op op, Value *first, Value *second);

/* A node after the converted one, which takes over its result and reads the former one first. */
Node *add_after(const Conversion *c, Op op, Value *second);

#endif
