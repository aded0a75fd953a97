#include "ir/ops.h"

#include "base/text.h"

const OpInfo op_table[OP_COUNT] = {
    [OP_None] = {"", "", false, 0, 0},
    [OP_Unknown] = {"unknown", "unknown", false, 0, MAY_BE_RANDOM},
    [OP_Return] = {"output", "output", false, 0, 0},
#define STANDARD(type, inputs, shape, flags) [OP_##type] = {#type, #type, false, inputs, flags},
#define CONTRIB(name, type, inputs, shape, flags) \
    [OP_##name] = {#type, CONTRIB_DOMAIN "." #type, true, inputs, flags},
#include "ir/ops.def"
};

bool domain_is_standard(const char *domain)
{
    return text_equal(domain, "") || text_equal(domain, "ai.onnx");
}

/* A binary search: ops.def is sorted by domain, then by type. */
Op op_find(const char *domain, const char *type)
{
    bool contrib = text_equal(domain, CONTRIB_DOMAIN);
    if (!contrib && !domain_is_standard(domain))
        return OP_Unknown;
    for (int low = OP_Return + 1, high = OP_COUNT; low < high;) {
        int middle = (low + high) / 2;
        int order = contrib - op_table[middle].contrib;
        if (!order)
            order = strcmp(text_or_empty(type), op_table[middle].type);
        if (!order)
            return (Op)middle;
        if (order < 0)
            high = middle;
        else
            low = middle + 1;
    }
    return OP_Unknown;
}
