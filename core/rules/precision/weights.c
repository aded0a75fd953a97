#include "rules/precision/weights.h"

#include "rules/precision/unpacking.h"
#include "target/cost.h"

#define MAX_STACKED 1024 /* each becomes a product of its own */

bool holds_weights(const Node *node, int input)
{
    if (node->op == OP_EmbedLayerNormalization)
        return input >= EMBED_WORDS && input <= EMBED_TYPES && input_of(node, input);
    return node->op == OP_Gather ? input == GATHER_DATA
                                 : is_product(node) && input == MATMUL_WEIGHTS;
}

static bool picks_one(const Node *node)
{
    return node->op == OP_Gather && input_of(node, GATHER_INDICES)->tensor &&
           static_count(input_of(node, GATHER_INDICES)) == 1;
}

/* Weights may be stored in 16 bits. */
static bool widens(const Node *node)
{
    DType from = node->op == OP_Cast ? input_of(node, 0)->type : DT_UNKNOWN;
    return (from == DT_FLOAT16 || from == DT_BFLOAT16) && node->outputs[0]->type == DT_FLOAT;
}

bool cuts_weights(const Node *node)
{
    return node->op == OP_Transpose || node->op == OP_Slice || node->op == OP_Split ||
           widens(node) || picks_one(node) || op_has(node->op, RESHAPES);
}

static const Tensor *sliced(const Tensor *tensor, int axis, int64_t start, int64_t length)
{
    bool inside = tensor && tensor_can_derive(tensor) && axis >= 0 && start >= 0 && length > 0 &&
                  length <= tensor->dims[axis] - start;
    return inside ? tensor_slice(tensor, axis, start, length) : NULL;
}

static const Tensor *cut_by_slice(const Node *node, const Tensor *tensor)
{
    SliceAxis axes[MAX_RANK];
    if (!slice_axes(node, axes))
        return NULL;
    for (int i = 0; i < rank_of(node->outputs[0]); i++) {
        int64_t start;
        if (axes[i].step != 1 || !sym_to_int(axes[i].start, &start))
            return NULL;
        tensor = sliced(tensor, i, start, static_dim(node->outputs[0], i));
    }
    return tensor;
}

static const Tensor *cut_by_split(const Value *part, const Tensor *tensor, int axis)
{
    int64_t start = 0;
    for (Value **earlier = part->producer->outputs; *earlier != part; earlier++) {
        if (!*earlier || axis < 0 || static_dim(*earlier, axis) < 0 ||
            static_dim(*earlier, axis) > tensor->dims[axis])
            return NULL;
        start += static_dim(*earlier, axis);
    }
    return sliced(tensor, axis, start, static_dim(part, axis));
}

static const Tensor *cut_by_gather(const Node *node, const Tensor *tensor, int axis)
{
    Ints index;
    if (axis < 0 || !ints_of(input_of(node, GATHER_INDICES), &index))
        return NULL;
    return sliced(tensor, axis, index.at[0] + (index.at[0] < 0 ? tensor->dims[axis] : 0), 1);
}

static const Tensor *cut_once(const Value *value, const Tensor *tensor)
{
    const Node *node = value->producer;
    int perm[MAX_RANK], axis = normal_axis(attr_int(node, "axis", 0), tensor->rank);
    switch (node->op) {
    case OP_Transpose:
        return tensor->rank == 2 && transpose_perm(node, perm) && perm[0]
                   ? tensor_transposed(tensor)
                   : NULL;
    case OP_Cast: return tensor_cast(tensor, DT_FLOAT);
    case OP_Slice: return cut_by_slice(node, tensor);
    case OP_Split: return cut_by_split(value, tensor, axis);
    case OP_Gather: return cut_by_gather(node, tensor, axis);
    default: return tensor;
    }
}

/* Folding leaves the cuts of a large or a shared constant, which would store it twice. */
static const Tensor *constant_of(Value *value, int cuts, Value **source)
{
    int64_t dims[MAX_RANK];
    *source = value;
    if (value->tensor)
        return tensor_can_derive(value->tensor) ? value->tensor : NULL;
    if (!value->producer || !cuts_weights(value->producer) || cuts == MAX_CUTS ||
        !shape_to_ints(&value->shape, dims))
        return NULL;
    const Tensor *whole = constant_of(input_of(value->producer, 0), cuts + 1, source);
    const Tensor *part = whole ? cut_once(value, whole) : NULL;
    bool fits = part && tensor_can_derive(part) && (int64_t)part->count == static_count(value);
    return fits ? tensor_reshape(part, rank_of(value), dims) : NULL;
}

const Tensor *weights_cut_from(Value *value, Value **source)
{
    return constant_of(value, 0, source);
}

const Tensor *weights_constant(Value *value)
{
    Value *source;
    return weights_cut_from(value, &source);
}

static bool need_plain_attention(Match *m, const Node *node)
{
    return is_plain_attention(node) ||
           decline(m, WHY_ATTRIBUTE,
                   "this Attention has a KV cache, rotary positions, a mask of lengths or no bias");
}

bool need_float(Match *m, const Value *weights)
{
    if (weights->type == DT_FLOAT || weights->type == DT_FLOAT16)
        return true;
    decline(m, WHY_DTYPE, "the weight '%.200s' is %s", value_label(weights),
            dtype_name(weights->type));
    return advise(m, "export the model in float32");
}

bool need_channels(Match *m, int64_t channels)
{
    if (channels > MAX_CHANNELS)
        return decline(m, WHY_RANGE, "an inner dimension of %lld could overflow 32 bits",
                       (long long)channels);
    return channels >= BREAK_EVEN_QUANTIZED_TERMS || m->forced ||
           decline(m, WHY_NOT_PROFITABLE, "its inner dimension is only %lld", (long long)channels);
}

const Tensor *weights_unstacked(const Tensor *stack, int64_t index)
{
    return tensor_reshape(tensor_slice(stack, 0, index, 1), 2, stack->dims + 1);
}

/* As of the experts in a mixture. Each meets its own part of x, or all of it. */
static bool read_stack(Match *m, const Value *x, WeightReading *reading)
{
    const Tensor *stack = reading->tensor;
    if (stack->dims[0] > MAX_STACKED)
        return decline(m, WHY_SHAPE, "the weights are a stack of %lld matrices",
                       (long long)stack->dims[0]);
    if (rank_of(x) < 2 || (rank_of(x) > 2 && static_dim(x, -3) < 0 && stack->dims[0] > 1))
        return decline(m, WHY_SHAPE_UNKNOWN, "a stack of matrices meets the shape %s",
                       shape_format(m->job, &x->shape));
    reading->stack = stack;
    reading->tensor = weights_unstacked(stack, 0);
    return true;
}

static bool read_product(Match *m, const Node *node, WeightReading *reading)
{
    const Value *x = input_of(node, MATMUL_X), *weights = input_of(node, MATMUL_WEIGHTS);
    if (x->tensor)
        return decline(m, WHY_STRUCTURE, "the constant '%.200s' is the left operand",
                       value_label(x));
    if (!reading->tensor)
        return (weights->tensor || weights->initializer) &&
               decline(m, WHY_CONSTANT, "the weight '%.200s' is not a constant",
                       value_label(weights));
    if (!need_float(m, weights))
        return false;
    if (reading->tensor->rank == 3 && node->op == OP_MatMul && !read_stack(m, x, reading))
        return false;
    if (reading->tensor->rank != 2)
        return decline(m, WHY_SHAPE, "the weight '%.200s' is not one matrix", value_label(weights));
    reading->axis = node->op == OP_Gemm && attr_int(node, "transB", 0);
    return (node->op != OP_ContribAttention || need_plain_attention(m, node)) &&
           need_channels(m, reading->tensor->dims[reading->axis]);
}

static bool has_mask_index(const Node *node)
{
    const Value *index = output_of(node, EMBED_MASK_INDEX);
    return node->op == OP_EmbedLayerNormalization && index && index->uses;
}

/* Any graph has lookups in small constants, which are no sites. */
static bool read_lookup(Match *m, const Node *node, int input, WeightReading *reading)
{
    const Tensor *table = reading->tensor;
    int axis = normal_axis(node->op == OP_Gather ? attr_int(node, "axis", 0) : 0, 2);
    if (!table || table->rank != 2 || !dtype_is_float(table->type) || axis < 0 || picks_one(node) ||
        MIN(table->dims[0], table->dims[1]) < BREAK_EVEN_QUANTIZED_TERMS ||
        table->dims[!axis] > MAX_CHANNELS)
        return false;
    reading->axis = !axis;
    if (has_mask_index(node))
        return decline(m, WHY_SHARED_VALUE, "the mask index of this %s is read", node_type(node));
    return need_float(m, input_of(node, input)) &&
           (!axis || need_rank(m, input_of(node, GATHER_INDICES)));
}

bool weights_read(Match *m, const Node *node, int input, WeightReading *reading)
{
    *reading = (WeightReading){.is_lookup = !is_product(node)};
    reading->tensor = constant_of(input_of(node, input), 0, &reading->source);
    if (!(reading->is_lookup ? read_lookup(m, node, input, reading)
                             : read_product(m, node, reading)))
        return false;
    if (!reading->stack && tensor_is_transposed(reading->tensor)) {
        reading->tensor = tensor_transposed(reading->tensor);
        reading->axis = !reading->axis;
    }
    return true;
}
