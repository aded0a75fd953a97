#include "ir/ops.h"

#include "base/text.h"
#include "weights/dtype.h"

#define F32 (1U << DT_FLOAT)
#define F16 (1U << DT_FLOAT16)
#define BF16 (1U << DT_BFLOAT16)
#define ON(cpu, cuda, webgpu) \
    .kernels = {[PROVIDER_CPU] = (cpu), [PROVIDER_CUDA] = (cuda), [PROVIDER_WEBGPU] = (webgpu)}

/* clang-format off */
/* NOLINTBEGIN(bugprone-macro-parentheses) */
#define INPUT(role, name, table) {role, table}
#define TAKES(...) .inputs = (const InputInfo[]){__VA_ARGS__}, \
                   .n_inputs = sizeof((InputInfo[]){__VA_ARGS__}) / sizeof(InputInfo),
#define GIVES(...)
#define LIKE(name) .like = OP_##name,
#define STANDARD(type, required, shape, operands, ...) \
    [OP_##type] = {#type, #type, false, required, operands .flags = __VA_ARGS__},
#define CONTRIB(name, type, required, shape, operands, ...) \
    [OP_##name] = {#type, CONTRIB_DOMAIN "." #type, true, required, operands .flags = __VA_ARGS__},
/* NOLINTEND(bugprone-macro-parentheses) */
/* clang-format on */

const OpInfo op_table[OP_COUNT] = {
    [OP_None] = {.type = "", .qualified = ""},
    [OP_Unknown] = {.type = "unknown", .qualified = "unknown", .flags = MAY_BE_RANDOM},
    [OP_Return] = {.type = "output", .qualified = "output"},
#include "ir/operands.def"
};

static const OpInfo *operands_of(Op op)
{
    return &op_table[op_table[op].like ? op_table[op].like : op];
}

InputInfo op_input(Op op, int index)
{
    const OpInfo *info = operands_of(op);
    if (index < info->n_inputs)
        return info->inputs[index];
    return (InputInfo){info->inputs ? INPUT_PARAMETER : INPUT_DATA, -1};
}

int op_input_with(Op op, InputRole role)
{
    const OpInfo *info = operands_of(op);
    for (int i = 0; i < info->n_inputs; i++) {
        if (info->inputs[i].role == role)
            return i;
    }
    return -1;
}

bool op_lists_kernels(Op op)
{
    for (int provider = 0; provider < PROVIDER_COUNT; provider++) {
        if (op_table[op].kernels[provider])
            return true;
    }
    return false;
}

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
