/* Appends standard operators of opset 13 and later to a graph. Unlike a rule's, these nodes replace
 * nothing and have no facts. Sizes are int64 vectors of one element. */
#ifndef GENERATOR_BUILD_H
#define GENERATOR_BUILD_H

#include "rewrite/rule.h"

#define OLDEST_GENERATOR_OPSET 13

Value *put_input(Graph *g, Onnx__ValueInfo *declared);
Node *put_node(Graph *g, Op op, Inputs inputs, int n_outputs);
Value *put_with(Graph *g, Op op, Inputs inputs, Attr attr);
#define PUT(g, op, ...) put_with(g, OP_##op, IN(__VA_ARGS__), (Attr){0})
#define PUT_ON_AXIS(g, op, axis, ...) put_with(g, OP_##op, IN(__VA_ARGS__), INT_ATTR("axis", axis))

Value *put_ints(Graph *g, size_t count, const int64_t *values);
Value *put_int(Graph *g, int64_t value);
Value *put_number(Graph *g, DType type, Number value); /* a scalar */
Value *put_cast(Graph *g, Value *value, DType type);

Value *put_size(Graph *g, Value *value, int axis);
Value *put_range(Graph *g, Value *start, Value *end);
Value *put_columns(Graph *g, Value *matrix, Value *start, Value *end);
Value *put_as_column(Graph *g, Value *value);

/* A matrix of these sizes, by broadcasting. */
Value *put_filled(Graph *g, Value *value, Value *rows, Value *columns);

/* With each row repeated in place, so that there are `rows` in all. */
Value *put_repeated(Graph *g, Value *value, Value *rows);

/* The largest of each row, in order. */
typedef struct {
    Value *values, *places;
} Top;

Top put_top(Graph *g, Value *matrix, Value *count);

/* A tensor's type, with no shape. */
Onnx__ValueInfo *declare_tensor(Job *job, const char *name, DType type);

/* The same with a shape: NULL stands for a size of 1. */
Onnx__ValueInfo *declare_shaped(Job *job, const char *name, DType type, int rank,
                                const char *const *sizes);

/* With room for the outputs' declarations. */
Onnx__Graph *declare_graph(Job *job, const char *name, size_t n_outputs);

#endif
