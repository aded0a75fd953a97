#include "io/io.h"

/* The pre-scan has bounded the depth of this recursion. */
void proto_walk(ProtobufCMessage *root, const ProtobufCMessageDescriptor *type, ProtoVisitor visit,
                void *context)
{
    for (unsigned i = 0; i < root->descriptor->n_fields; i++) {
        const ProtobufCFieldDescriptor *field = &root->descriptor->fields[i];
        if (field->type != PROTOBUF_C_TYPE_MESSAGE)
            continue;
        ProtobufCMessage **children = (ProtobufCMessage **)((char *)root + field->offset);
        size_t count = *children != NULL;
        if (field->label == PROTOBUF_C_LABEL_REPEATED) {
            count = *(size_t *)((char *)root + field->quantifier_offset);
            children = *(ProtobufCMessage ***)children;
        }
        for (size_t k = 0; k < count; k++) {
            if (field->descriptor == type)
                visit(context, children[k], field);
            proto_walk(children[k], type, visit, context);
        }
    }
}
