#include "rules/precision/unpacking.h"

/* One column stands for all keys, and four axes for the longest sequence. */
static bool is_mask_of_keys(const Value *mask, const Value *x)
{
    return (rank_of(mask) == 2 || rank_of(mask) == 3) &&
           (static_dim(mask, -1) != 1 || static_dim(x, 1) == 1);
}

bool is_plain_attention(const Node *attention)
{
    const Value *mask = input_of(attention, PACKED_PADDING);
    return input_of(attention, PACKED_BIAS) && !input_of(attention, PACKED_PAST) &&
           !output_of(attention, PACKED_PRESENT) && !attr_int(attention, "do_rotary", 0) &&
           (!mask || is_mask_of_keys(mask, input_of(attention, PACKED_X)));
}

bool attention_widths(const Node *attention, Ints *widths)
{
    int64_t columns = static_dim(input_of(attention, PACKED_WEIGHTS), 1);
    if (list_operand(attention, "qkv_hidden_sizes", -1, widths) == LIST_ABSENT)
        *widths = (Ints){3, {columns / 3, columns / 3, columns / 3}};
    for (int i = 0; i < widths->count && columns >= 0; i++)
        columns = widths->at[i] > 0 ? columns - widths->at[i] : -1;
    return widths->count == 3 && !columns;
}

Thirds emit_thirds(Match *m, Value *joint, const Ints *widths)
{
    Thirds parts;
    for (int64_t i = 0, start = 0; i < 3; start += widths->at[i++])
        parts.at[i] = emit_slice(m, joint, 2, size_of(m, start), size_of(m, start + widths->at[i]));
    return parts;
}

Value *emit_unpacked(Match *m, Thirds parts, Value *bias, Value *score_bias)
{
    const Node *node = m->root;
    return emit(
        m, OP_MultiHeadAttention,
        IN(parts.at[0], parts.at[1], parts.at[2], bias, input_of(node, PACKED_PADDING), score_bias),
        ATTRS(INT_ATTR("num_heads", attr_int(node, "num_heads", 0)),
              FLOAT_ATTR("scale", attr_float(node, "scale", 0)),
              INT_ATTR("unidirectional", attr_int(node, "unidirectional", 0)),
              FLOAT_ATTR("mask_filter_value", attr_float(node, "mask_filter_value", -1e4F))));
}
