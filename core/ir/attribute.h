/* Reading and making node attributes. */
#ifndef IR_ATTRIBUTE_H
#define IR_ATTRIBUTE_H

#include "ir/graph.h"

/* ONNX's AttributeType. */
enum { ATTR_FLOAT = 1, ATTR_INT = 2, ATTR_TEXT = 3, ATTR_TENSOR = 4, ATTR_INTS = 7 };

const Onnx__Attribute *attr_find(const Node *node, const char *name);
int64_t attr_int(const Node *node, const char *name, int64_t absent);
int64_t attr_entry(const Node *node, const char *name, int index, int64_t absent); /* of a list */
float attr_float(const Node *node, const char *name, float absent);
const Tensor *attr_tensor(const Node *node, const char *name);

/* Whether a string attribute, or `absent` in its place, is `text`. */
bool attr_is(const Node *node, const char *name, const char *absent, const char *text);

/* The body in this attribute, or NULL. */
Graph *attr_body(const Node *node, const char *name);

/* An attribute to be made. One without a name is left out. */
typedef struct {
    const char *name;
    int type;
    int64_t i;
    float f;
    const char *text; /* which must last as long as the job */
    const int64_t *ints;
    int n_ints;
} Attr;

#define INT_ATTR(key, value) ((Attr){.name = (key), .type = ATTR_INT, .i = (value)})
#define FLOAT_ATTR(key, value) ((Attr){.name = (key), .type = ATTR_FLOAT, .f = (float)(value)})
#define TEXT_ATTR(key, value) ((Attr){.name = (key), .type = ATTR_TEXT, .text = (value)})
#define INTS_ATTR(key, count, values) \
    ((Attr){.name = (key), .type = ATTR_INTS, .ints = (values), .n_ints = (count)})
#define ATTR_IF(condition, attr) ((condition) ? (attr) : (Attr){0})

/* Adds the attribute, or overrides the one of its name. */
void attr_set(Node *node, Attr attr);

/* For a node that is a proto alone. */
Onnx__Attribute *attr_new(Job *job, Attr attr);

/* Gives the attribute that it removed, or NULL. */
const Onnx__Attribute *attr_remove(Node *node, const char *name);

/* Equal attributes in the same order hash alike. */
uint64_t attrs_hash(const Node *node, uint64_t seed);
bool attrs_equal(const Node *a, const Node *b);

#endif
