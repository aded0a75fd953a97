/* What is known of each value: its element type, its symbolic shape and, for a small integer
 * tensor, its symbolic contents.
 *
 * Facts start from the graph's inputs and assume that the original model runs. They hold for every
 * input that the promise covers; what cannot be proved is unknown, never guessed. */
#ifndef FACTS_FACTS_H
#define FACTS_FACTS_H

#include "facts/sym.h"
#include "ir/attribute.h"

#define MAX_CONTENTS 64

/* infer.c */

/* Infers every value afresh, as a run on the written model would. */
void facts_rebuild(Model *model);

/* The same, but keeps what earlier graphs taught about the sizes. */
void facts_refresh(Model *model);

/* For a node that is new or has new inputs. It teaches nothing: the original does not have it. */
void facts_update(Node *node);

/* The value of a constant, with its facts. */
Value *facts_constant(Model *model, const Tensor *tensor);

/* declare.c */

/* Replaces stored value_info, which may be stale, by the facts that a runtime cannot infer. */
void facts_declare(Model *model);

/* Declares that this axis of a graph's output now has length 1. */
void facts_declare_unit_axis(Graph *graph, int output, int axis);

/* These declare that the first axis has a size of its own, by this name. */
void facts_declare_output_rows(Graph *graph, int output, const char *name);
void facts_declare_input_rows(Value *input, const char *name);

/* Gives the input dimensions of this name a size; false if there are none. */
bool facts_pin(Model *model, const char *name, int64_t size);
const char *facts_dimension_names(const Model *model); /* for a message */

/* facts.c: queries. A negative axis counts from the end. */

static inline int rank_of(const Value *value)
{
    return value->shape.rank;
}

Shape shape_of(const Value *value);
const Sym *dim_of(const Value *value, int axis);  /* NULL if there is no such axis */
int64_t static_dim(const Value *value, int axis); /* -1 unless it is a known number */
int64_t static_count(const Value *value);         /* likewise */
bool same_shape(const Value *a, const Value *b);

bool shape_equal(const Shape *a, const Shape *b);
bool shape_to_ints(const Shape *shape, int64_t dims[MAX_RANK]);
const Sym *shape_span(Symbols *symbols, const Shape *shape, int first, int end);
const char *shape_format(Job *job, const Shape *shape);

#define SHAPE(...) \
    ((Shape){(int)(sizeof((const Sym *[]){__VA_ARGS__}) / sizeof(const Sym *)), {__VA_ARGS__}})

/* Whether it is an input that the graph only reduces, so that a run does not show whether its sizes
 * are those that their names claim. */
bool has_unchecked_sizes(const Value *value);

/* One element of a small integer or bool tensor; NULL if it is not known. */
const Sym *content_of(const Value *value, int index);

typedef struct {
    int count;
    int64_t at[MAX_CONTENTS];
} Ints;

/* False unless every element is a known number. */
bool ints_of(const Value *value, Ints *ints);

/* A constant of one element, at any rank. */
bool scalar_of(const Value *value, Number *number);

/* The same, or such a constant spread over any shape. */
bool uniform_of(const Value *value, Number *number);

/* Whether this is a constant of one element that is `number`, rounded to its type. */
bool is_scalar(const Value *value, double number);

/* A list that is an attribute in older opsets and an input in newer ones. */
typedef enum { LIST_ABSENT, LIST_KNOWN, LIST_UNKNOWN } ListState;
ListState list_operand(const Node *node, const char *attribute, int input, Ints *list);

/* -1 if it is out of range. */
int normal_axis(int64_t axis, int rank);

/* The axes as a bit set; false if one is out of range or repeated. */
bool axis_set(const Ints *axes, int rank, unsigned *set);

/* Operands of single operators, read once for both their shapes and their rules. */
bool transpose_perm(const Node *node, int perm[MAX_RANK]);
bool reduced_axes(const Node *node, unsigned *set);
int softmax_axis(const Node *node);    /* -1 unless it runs along exactly one known axis */
Graph *taken_branch(const Node *node); /* of an If whose condition is known, else NULL */
void describe_slices(Node *scan);      /* its body's inputs, which must all be slices */

typedef struct {
    const Sym *start, *length; /* NULL where unknown */
    int64_t step;
} SliceAxis;

/* One entry for each axis of the input. */
bool slice_axes(const Node *node, SliceAxis axes[MAX_RANK]);

static inline Symbols *symbols_of(const Node *node)
{
    return node->graph->model->symbols;
}

#endif
