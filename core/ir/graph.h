/* The graph: nodes in a topological order that every edit keeps, joined by def-use lists.
 *
 * Names play no part until the model is written. A graph's outputs are the inputs of its Return
 * node, and a body uses outer values directly, so both count as uses like any other. Constants
 * belong to no graph; the writer puts each in the innermost one that encloses all its uses. */
#ifndef IR_GRAPH_H
#define IR_GRAPH_H

#include "ir/ops.h"
#include "onnx.pb-c.h"
#include "weights/tensor.h"

#define MAX_RANK 10 /* a value of higher rank is treated as one of unknown rank */
#define UNKNOWN_RANK (-1)

typedef struct Graph Graph;
typedef struct Node Node;
typedef struct Value Value;
typedef struct Sym Sym;

typedef struct {
    int rank;
    const Sym *dim[MAX_RANK];
} Shape;

/* How far from zero a mask can put the elements. EXTREME is near the type's limit. */
typedef enum { REACH_MODERATE, REACH_EXTREME, REACH_INFINITE } Reach;

typedef struct Use {
    Value *value; /* NULL for an omitted optional input */
    Node *user;
    struct Use *next, **link;
} Use;

struct Value {
    const char *name; /* a wish: the writer keeps it where it is unique */
    Graph *graph;     /* NULL for a constant */
    Node *producer;   /* NULL for a constant or a graph input */
    const Tensor *tensor;
    Use *uses;
    size_t n_uses;
    size_t n_returns;          /* those uses that make it a graph output */
    uint64_t claim;            /* the match that means to replace it */
    Onnx__Tensor *initializer; /* as it was loaded, for its metadata */
    size_t sparse_index;       /* of a sparse initializer, in its graph */
    Onnx__ValueInfo *declared; /* written as its value_info */

    /* Kept by facts/, and read through facts.h. */
    DType type;
    Reach reach;
    const Node *nan_origin;  /* stands for the poles and dead rows whose NaN it may hold */
    const Node *fill_origin; /* and for the infinite fills, as of a maximum over the real tokens */
    Shape shape;
    const Sym **contents;
    int n_contents, contents_room;
};

struct Node {
    Op op;
    const char *name;
    const Onnx__Node *proto; /* as it was loaded; NULL for a node that a rule made */
    Use *inputs;
    Value **outputs; /* NULL for an omitted optional output */
    Onnx__Attribute **attributes;
    Graph **bodies; /* the graphs in the attributes, in their order */
    int n_inputs, n_outputs, n_attributes, n_bodies;

    Graph *graph;
    Node *previous, *next;
    uint64_t position; /* grows along the list */
    bool removed;
    bool stale;     /* an input has changed since its facts were inferred */
    uint64_t visit; /* for traversals: see model_new_visit */
    uint64_t claim; /* the match that means to replace it */
    struct Decline *declines;
    const Node *copy_of; /* of a staged node that repeats another on other inputs */
};

typedef VEC(Node *) NodeList;
typedef VEC(Value *) ValueList;

struct Graph {
    struct Model *model;
    Node *owner; /* NULL for the main graph */
    const Onnx__Graph *proto;
    ValueList inputs;
    ValueList opaque; /* string and sparse initializers, which pass through under their names */
    Node *first;
    Node *exit; /* the Return node, always last */
    struct SymScope *scope;
};

typedef struct Model {
    Job *job;
    Onnx__Model *proto;
    const Source *file;
    VEC(const Source *) data_files;
    TensorPool tensors;
    Map constants; /* Tensor to Value */
    int64_t opset; /* of the default domain; 0 if it is not imported */
    Graph *graph;
    struct Symbols *symbols;
    bool tests_dead_rows; /* a node that compares reads a value that has a nan_origin */
    bool had_webgpu_guard;
    uint64_t n_nodes, n_nodes_of[OP_COUNT];
    uint64_t visits;
    uint64_t growth; /* the bytes that transformed weights have added */
    VEC(const char *) warnings;
} Model;

/* Every node but Return. The loop's body must not remove `node`. */
#define FOR_NODES(node, in_graph) \
    for (Node * (node) = (in_graph)->first; (node)->next; (node) = (node)->next)
#define FOR_USES(use, of_value) for (Use * (use) = (of_value)->uses; (use); (use) = (use)->next)

/* A number that no node's `visit` or `claim` holds yet. */
static inline uint64_t model_new_visit(Model *model)
{
    return ++model->visits;
}

void model_warn(Model *model, const char *format, ...) PRINTF_LIKE(2);

Graph *graph_new(Model *model, Node *owner, int n_outputs);
Graph *graph_parent(const Graph *graph);

Value *value_new(Graph *graph, const char *name);
Value *value_of_tensor(Model *model, const Tensor *tensor);
bool value_is_output(const Value *value);

/* Whether `value` can bear the name of one more output of `graph`, with no Identity between. */
bool value_can_be_output(const Value *value, const Graph *graph);

/* Moves every use to `replacement`, which must come before them. */
void value_replace(Value *value, Value *replacement);
void use_set(Use *use, Value *value);

/* A node in no list yet, with its inputs and outputs omitted. */
Node *node_new(Graph *graph, Op op, int n_inputs, int n_outputs);
Value *node_add_output(Node *node, int index, const char *name);

/* Puts the node in front of `successor`, taking it from where it was. */
void node_place(Node *node, Node *successor);

/* Puts a list of one graph's nodes in that graph's order. */
void nodes_sort(NodeList *nodes);

/* Removes the node if nothing uses it, and then whatever only it used. */
void node_prune(Node *node);
void graph_prune(Graph *graph);

/* Moves a body's nodes in front of its owner. */
void graph_hoist(Graph *body);

/* The node of `graph` that is `node` or holds it in a body; NULL if there is none. */
Node *node_within(Node *node, const Graph *graph);

/* For messages. */
const char *node_type(const Node *node);
const char *node_label(const Node *node);
const char *value_label(const Value *value);

static inline Value *input_of(const Node *node, int index)
{
    return index < node->n_inputs ? node->inputs[index].value : NULL;
}

/* The input that has this role in the operator's schema; NULL if there is none. */
static inline Value *input_with(const Node *node, InputRole role)
{
    int index = op_input_with(node->op, role);
    return index < 0 ? NULL : input_of(node, index);
}

static inline InputRole role_of(const Use *use)
{
    return op_input(use->user->op, (int)(use - use->user->inputs)).role;
}

static inline Value *output_of(const Node *node, int index)
{
    return index < node->n_outputs ? node->outputs[index] : NULL;
}

/* The producer, if `value` is the first output of this operator. */
static inline Node *made_by(const Value *value, Op op)
{
    Node *node = value ? value->producer : NULL;
    return node && node->op == op && node->outputs[0] == value ? node : NULL;
}

/* Passes over a large graph wait on memory. A node's uses, outputs and facts were mostly allocated
 * right after it, so one hint covers them. */
static inline void node_prefetch(const Node *node)
{
    enum { LINE_BYTES = 64, LINES = 8 };
    for (uintptr_t line = 0; line < LINES; line++)
        __builtin_prefetch((const char *)node + line * LINE_BYTES);
}

/* The only user of `value`, if it is in the same graph. */
static inline Node *sole_user(const Value *value)
{
    return value->n_uses == 1 && value->uses->user->graph == value->graph ? value->uses->user
                                                                          : NULL;
}

/* Of a node with two inputs. */
static inline Value *other_input(const Node *node, const Value *one)
{
    return input_of(node, input_of(node, 0) == one);
}

/* sort.c: orders freshly loaded nodes, failing on a cycle. */
void graph_sort(Graph *graph);

/* check.c: fails the job with an internal error if an invariant is broken. */
void graph_check(const Graph *graph, const char *after);

#endif
