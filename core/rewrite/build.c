/* Constants, and the operators whose form depends on the opset. */
#include "rewrite/rule.h"

Value *constant(Match *m, const Tensor *tensor)
{
    return facts_constant(m->model, tensor);
}

Value *constant_ints(Match *m, int count, const int64_t *values)
{
    const int64_t length = count;
    return constant(m, tensor_from_memory(&m->model->tensors, (TensorType){DT_INT64, 1, &length},
                                          values, (size_t)count * sizeof *values));
}

Value *constant_scalar(Match *m, DType type, Number value)
{
    return constant(m,
                    tensor_from_numbers(&m->model->tensors, (TensorType){type, 0, NULL}, &value));
}

const Tensor *tensor_filled(Match *m, TensorType type, Number value)
{
    uint64_t count, element = 0;
    size_t size = dtype_size(type.type);
    tensor_count_elements(type, &count);
    char *memory = job_alloc(m->job, count, size);
    number_store(type.type, &element, 0, value);
    for (size_t i = 0; i < count; i++)
        memcpy(memory + i * size, &element, size);
    return tensor_from_memory(&m->model->tensors, type, memory, count * size);
}

const Sym *size_of(const Match *m, int64_t value)
{
    return sym_int(m->model->symbols, value);
}

Value *emit_cast(Match *m, Value *value, DType type)
{
    return value->type == type ? value : emit(m, OP_Cast, IN(value), ATTRS(INT_ATTR("to", type)));
}

Value *emit_unary(Match *m, Op op, Value *x)
{
    return emit(m, op, IN(x), NO_ATTRS);
}

Value *emit_binary(Match *m, Op op, Value *a, Value *b)
{
    return emit(m, op, IN(a, b), NO_ATTRS);
}

Value *emit_transpose(Match *m, Value *value, int rank, const int *perm)
{
    int64_t axes[MAX_RANK];
    if (value->type > DT_BFLOAT16) {
        decline(m, WHY_DTYPE, "not every runtime transposes %s", dtype_name(value->type));
        spoil(m);
    }
    for (int i = 0; i < rank; i++)
        axes[i] = perm[i];
    return emit(m, OP_Transpose, IN(value), ATTRS(INTS_ATTR("perm", rank, axes)));
}

Value *emit_slice(Match *m, Value *value, int axis, const Sym *start, const Sym *end)
{
    const int64_t axes = axis;
    int64_t first, last;
    if (m->model->opset < 10 && sym_to_int(start, &first) && sym_to_int(end, &last))
        return emit(m, OP_Slice, IN(value),
                    ATTRS(INTS_ATTR("starts", 1, &first), INTS_ATTR("ends", 1, &last),
                          INTS_ATTR("axes", 1, &axes)));
    Value *starts = emit_sizes(m, 1, &start), *ends = emit_sizes(m, 1, &end);
    need_opset(m, 10, "a Slice with computed bounds");
    return emit(m, OP_Slice, IN(value, starts, ends, constant_ints(m, 1, &axes)), NO_ATTRS);
}

Value *emit_range(Match *m, Value *start, Value *end)
{
    return emit(m, OP_Range, IN(start, end, constant_scalar(m, DT_INT64, 1)), NO_ATTRS);
}

static Value *emit_on_list(Match *m, Op op, Value *value, const Ints *axes, Attr attr)
{
    if (m->model->opset >= (op_has(op, REDUCES) && op != OP_ReduceSum ? 18 : 13))
        return emit(m, op, IN(value, constant_ints(m, axes->count, axes->at)), ATTRS(attr));
    return emit(m, op, IN(value), ATTRS(INTS_ATTR("axes", axes->count, axes->at), attr));
}

Value *emit_on_axes(Match *m, Op op, Value *value, unsigned axes, Attr attr)
{
    Ints list = {0};
    for (int axis = 0; axis < MAX_RANK; axis++) {
        if (axes >> axis & 1)
            list.at[list.count++] = axis;
    }
    return emit_on_list(m, op, value, &list, attr);
}

/* From the end only if the rank is unknown: on that, older releases do not reduce empty tensors. */
Value *emit_row_maxima(Match *m, Value *value)
{
    const int64_t last = rank_of(value) > 0 ? rank_of(value) - 1 : -1;
    if (last < 0)
        need_opset(m, 11, "an axis that counts from the end");
    return emit_on_list(m, OP_ReduceMax, value, &(Ints){1, {last}}, INT_ATTR("keepdims", 1));
}

Value *emit_total(Match *m, Op reduction, Value *value)
{
    return emit(m, reduction, IN(value), ATTRS(INT_ATTR("keepdims", 0)));
}
