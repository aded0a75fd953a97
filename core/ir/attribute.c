#include "ir/attribute.h"

#include "base/text.h"

static int index_of(const Node *node, const char *name)
{
    int index = 0;
    while (index < node->n_attributes && !text_equal(node->attributes[index]->name, name))
        index++;
    return index;
}

const Onnx__Attribute *attr_find(const Node *node, const char *name)
{
    int index = index_of(node, name);
    return index < node->n_attributes ? node->attributes[index] : NULL;
}

int64_t attr_int(const Node *node, const char *name, int64_t absent)
{
    const Onnx__Attribute *attribute = attr_find(node, name);
    return attribute ? attribute->i : absent;
}

float attr_float(const Node *node, const char *name, float absent)
{
    const Onnx__Attribute *attribute = attr_find(node, name);
    return attribute ? attribute->f : absent;
}

const Tensor *attr_tensor(const Node *node, const char *name)
{
    const Onnx__Attribute *attribute = attr_find(node, name);
    if (!attribute || !attribute->t || !attribute->t->has_handle)
        return NULL;
    return node->graph->model->tensors.all.at[attribute->t->handle];
}

static bool same_bytes(const void *a, size_t a_size, const void *b, size_t b_size)
{
    return a_size == b_size && (!a_size || memcmp(a, b, a_size) == 0);
}

bool attr_is(const Node *node, const char *name, const char *absent, const char *text)
{
    const Onnx__Attribute *attribute = attr_find(node, name);
    return attribute ? same_bytes(attribute->s.data, attribute->s.len, text, strlen(text))
                     : text_equal(absent, text);
}

Graph *attr_body(const Node *node, const char *name)
{
    const Onnx__Attribute *attribute = attr_find(node, name);
    size_t index = 0;
    if (!attribute || !attribute->g)
        return NULL;
    for (int i = 0; node->attributes[i] != attribute; i++)
        index += node->attributes[i]->n_graphs + (node->attributes[i]->g != NULL);
    index += attribute->n_graphs;
    return index < (size_t)node->n_bodies ? node->bodies[index] : NULL;
}

Onnx__Attribute *attr_new(Job *job, Attr attr)
{
    Onnx__Attribute *made = NEW(job, Onnx__Attribute);
    onnx__attribute__init(made);
    made->name = (char *)attr.name;
    made->has_type = true;
    made->type = attr.type;
    made->has_i = attr.type == ATTR_INT;
    made->i = attr.i;
    made->has_f = attr.type == ATTR_FLOAT;
    made->f = attr.f;
    made->has_s = attr.type == ATTR_TEXT;
    made->s = (ProtobufCBinaryData){strlen(text_or_empty(attr.text)), (uint8_t *)attr.text};
    made->n_ints = (size_t)attr.n_ints;
    made->ints = job_copy(job, attr.ints, made->n_ints, sizeof(int64_t));
    return made;
}

void attr_set(Node *node, Attr attr)
{
    if (!attr.name)
        return;
    Job *job = node->graph->model->job;
    /* The old array may be shared with another node. */
    int index = index_of(node, attr.name);
    Onnx__Attribute **attributes = NEW_ARRAY(job, Onnx__Attribute *, node->n_attributes + 1);
    for (int i = 0; i < node->n_attributes; i++)
        attributes[i] = node->attributes[i];
    attributes[index] = attr_new(job, attr);
    node->attributes = attributes;
    node->n_attributes = MAX(node->n_attributes, index + 1);
}

const Onnx__Attribute *attr_remove(Node *node, const char *name)
{
    const Onnx__Attribute *removed = attr_find(node, name);
    if (!removed)
        return NULL;
    Onnx__Attribute **kept =
        NEW_ARRAY(node->graph->model->job, Onnx__Attribute *, node->n_attributes);
    int count = 0;
    for (int i = 0; i < node->n_attributes; i++) {
        /* One that holds a graph stays, as the node's bodies are matched to those by position. */
        const Onnx__Attribute *attribute = node->attributes[i];
        if (attribute != removed || attribute->g || attribute->n_graphs)
            kept[count++] = node->attributes[i];
    }
    node->attributes = kept;
    node->n_attributes = count;
    return removed;
}

uint64_t attrs_hash(const Node *node, uint64_t seed)
{
    for (int i = 0; i < node->n_attributes; i++) {
        const Onnx__Attribute *a = node->attributes[i];
        seed = hash_bytes(seed + (uint64_t)a->i + (a->t ? a->t->handle : 0), &a->f, sizeof a->f);
        seed = hash_bytes(seed, a->ints, a->n_ints * sizeof *a->ints);
        seed = hash_bytes(seed, a->s.data, a->s.len);
    }
    return seed;
}

static bool is_plain(const Onnx__Attribute *a)
{
    return !a->g && !a->n_graphs && !a->n_tensors && !a->sparse_tensor && !a->n_sparse_tensors &&
           !a->base.n_unknown_fields && (!a->t || a->t->has_handle);
}

static bool attribute_equal(const Onnx__Attribute *a, const Onnx__Attribute *b)
{
    return is_plain(a) && is_plain(b) && text_equal(a->name, b->name) && a->i == b->i &&
           same_bytes(&a->f, sizeof a->f, &b->f, sizeof b->f) &&
           same_bytes(a->s.data, a->s.len, b->s.data, b->s.len) &&
           same_bytes(a->ints, a->n_ints * sizeof *a->ints, b->ints, b->n_ints * sizeof *b->ints) &&
           same_bytes(a->floats, a->n_floats * sizeof(float), b->floats,
                      b->n_floats * sizeof(float)) &&
           (a->t && b->t ? a->t->handle == b->t->handle : a->t == b->t);
}

bool attrs_equal(const Node *a, const Node *b)
{
    bool equal = a->n_attributes == b->n_attributes;
    for (int i = 0; equal && i < a->n_attributes; i++)
        equal = attribute_equal(a->attributes[i], b->attributes[i]);
    return equal;
}

int64_t attr_entry(const Node *node, const char *name, int index, int64_t absent)
{
    const Onnx__Attribute *list = attr_find(node, name);
    return list && (size_t)index < list->n_ints ? list->ints[index] : absent;
}
