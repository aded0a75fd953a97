#include "rules/precision/estimate.h"

#include <math.h>

#include "rules/precision/unpacking.h"
#include "rules/precision/weights.h"
#include "weights/lanes.h"
#include "weights/survey.h"

#define MAX_DEPTH 32

/* Each is made once in a job and found by what it was made from, so no sweep reads a matrix again.
 * NULL stands for an unknown one. */
typedef struct {
    size_t count; /* 1 where all channels are taken to be alike */
    float *usual, *peak;
    bool is_normalized; /* its length is fixed, so its channels cannot all peak together */
} Channels;

typedef const Channels *OfValue;

static const Channels normalized = {1, (float[]){1}, (float[]){1}, .is_normalized = true};

typedef enum {
    FROM_NUMBERS,
    FROM_CONSTANT,
    FROM_SUM,
    FROM_GATE,
    FROM_PART,
    FROM_ROWS,
    FROM_COLUMNS
} Origin;

/* Its count is 0 if it is new. */
static Channels *find(Match *m, Origin origin, uintptr_t first, uintptr_t second)
{
    const uintptr_t key[] = {origin, first, second};
    return MEMO(m->job, m->job_memo, Channels, key);
}

static void allocate(Match *m, Channels *channels, size_t count)
{
    channels->count = count;
    channels->usual = NEW_ARRAY(m->job, float, count);
    channels->peak = NEW_ARRAY(m->job, float, count);
}

static const Channels *alike(Match *m, Estimate estimate)
{
    const Floats numbers = {(float)estimate.usual, (float)estimate.peak};
    Channels *made =
        find(m, FROM_NUMBERS, (uint32_t)((Words)numbers)[0], (uint32_t)((Words)numbers)[1]);
    if (!made->count) {
        allocate(m, made, 1);
        *made->usual = numbers[0];
        *made->peak = numbers[1];
    }
    return made;
}

static Estimate summary_of(const Channels *channels)
{
    double squares = 0, peak = 0;
    for (size_t i = 0; channels && i < channels->count; i++) {
        squares += (double)channels->usual[i] * channels->usual[i] / (double)channels->count;
        peak = MAX(peak, channels->peak[i]);
    }
    return (Estimate){sqrt(squares), peak};
}

/* Where channels were cut or regrouped on the way, it is no longer known which is which. */
static const Channels *fitted(Match *m, const Channels *channels, size_t count)
{
    return channels->count == 1 || channels->count == count ? channels
                                                            : alike(m, summary_of(channels));
}

/* Some of `total` channels; or all, if those are not the ones that are known. */
static const Channels *part_of(Match *m, const Channels *all, int64_t total, int64_t first,
                               int64_t count)
{
    if (!all || (int64_t)all->count != total || first < 0 || count < 1 || count > total - first)
        return all;
    Channels *part = find(m, FROM_PART, (uintptr_t)(all->usual + first), (uintptr_t)count);
    *part = (Channels){(size_t)count, all->usual + first, all->peak + first, false};
    return part;
}

static size_t place_of(const Channels *channels, size_t channel)
{
    return channels->count == 1 ? 0 : channel;
}

/* Before any change of float type, so that converting a weight leaves its estimate as it was. */
static const Tensor *original_of(Value *value)
{
    const Tensor *tensor = value ? weights_constant(value) : NULL;
    if (!tensor || !dtype_is_float(tensor->type))
        return NULL;
    while (tensor->recipe.kind == RECIPE_CAST && dtype_is_float(tensor->recipe.parts[0]->type))
        tensor = tensor_reshape(tensor->recipe.parts[0], tensor->rank, tensor->dims);
    return tensor_can_derive(tensor) ? tensor_cast(tensor, DT_FLOAT) : NULL;
}

static const Channels *of_vector(Match *m, const Tensor *tensor)
{
    if (!tensor || tensor->count > MAX_CHANNELS ||
        (tensor->rank && (uint64_t)tensor->dims[tensor->rank - 1] != tensor->count))
        return NULL;
    Channels *made = find(m, FROM_CONSTANT, (uintptr_t)tensor, 0);
    if (!made->count) {
        allocate(m, made, tensor->count);
        tensor_read(tensor, 0, tensor->bytes, made->usual);
        for (size_t i = 0; i < made->count; i++)
            made->usual[i] = made->peak[i] = fabsf(made->usual[i]);
    }
    return made;
}

static const Channels *combined(Match *m, Origin origin, const Channels *a, const Channels *b)
{
    if (!a || !b)
        return NULL;
    Channels *made = find(m, origin, (uintptr_t)a, (uintptr_t)b);
    if (made->count)
        return made;
    allocate(m, made, MAX(a->count, b->count));
    made->is_normalized = a->is_normalized || b->is_normalized;
    a = fitted(m, a, made->count);
    b = fitted(m, b, made->count);
    for (size_t i = 0; i < made->count; i++) {
        size_t x = place_of(a, i), y = place_of(b, i);
        made->usual[i] =
            origin == FROM_SUM ? hypotf(a->usual[x], b->usual[y]) : a->usual[x] * b->usual[y];
        made->peak[i] = origin == FROM_SUM ? a->peak[x] + b->peak[y] : a->peak[x] * b->peak[y];
    }
    return made;
}

static const Channels *with_bias(Match *m, const Channels *x, Value *bias)
{
    return bias ? combined(m, FROM_SUM, x, of_vector(m, original_of(bias))) : x;
}

static Floats load_channels(const Channels *channels, const float *numbers, size_t first)
{
    return channels->count == 1 ? (Floats){0} + *numbers
                                : lanes_load(numbers + first, channels->count - first);
}

/* A row of weights, all for one channel of x. Like the next, it leaves `usual` squared. */
static void spread_row(Channels *y, const float *row, const Channels *x, size_t channel)
{
    float usual = x->usual[place_of(x, channel)], peak = x->peak[place_of(x, channel)];
    for (size_t i = 0; i < y->count; i += LANES) {
        size_t left = y->count - i;
        Floats weights = lanes_load(row + i, left), terms = weights * usual;
        lanes_store(y->usual + i, left, lanes_load(y->usual + i, left) + terms * terms);
        lanes_store(y->peak + i, left, lanes_peak(lanes_load(y->peak + i, left), weights * peak));
    }
}

/* A row of weights, all for one channel of y. */
static void gather_row(Channels *y, size_t channel, const float *row, size_t length,
                       const Channels *x)
{
    Floats squares = {0}, peak = {0};
    for (size_t i = 0; i < length; i += LANES) {
        Floats weights = lanes_load(row + i, length - i);
        Floats terms = weights * load_channels(x, x->usual, i);
        squares += terms * terms;
        peak = lanes_peak(peak, weights * load_channels(x, x->peak, i));
    }
    y->usual[channel] = squares[0] + squares[1] + squares[2] + squares[3];
    y->peak[channel] = lanes_largest(peak);
}

/* The MatMul sums along `axis` of the matrix. */
static const Channels *multiplied(Match *m, const Channels *x, const Tensor *matrix, int axis)
{
    Channels *y = find(m, axis ? FROM_COLUMNS : FROM_ROWS, (uintptr_t)x, (uintptr_t)matrix);
    if (y->count)
        return y;
    size_t n_terms = (size_t)matrix->dims[axis], length = (size_t)matrix->dims[1];
    bool is_normalized = x->is_normalized;
    x = fitted(m, x, n_terms);
    allocate(m, y, (size_t)matrix->dims[!axis]);
    for (Band band = {0}; survey_next_band(matrix, &band);) {
        for (size_t row = 0; row < band.count; row++) {
            if (axis)
                gather_row(y, band.first + row, band.rows + row * length, length, x);
            else
                spread_row(y, band.rows + row * length, x, band.first + row);
        }
    }
    for (size_t i = 0; i < y->count; i++) {
        y->usual[i] = sqrtf(y->usual[i]);
        y->peak[i] = is_normalized ? y->usual[i] * sqrtf((float)n_terms) : y->peak[i];
    }
    return y;
}

static const Channels *channels_of(Match *m, Value *value, int depth);

/* Of a MatMul, a Gemm, or the projection inside attention. */
static const Channels *of_product(Match *m, const Node *node, int depth)
{
    const Channels *x = channels_of(m, input_of(node, GEMM_X), depth);
    const Tensor *matrix = x ? original_of(input_of(node, GEMM_WEIGHTS)) : NULL;
    if (!matrix || matrix->rank != 2 || MAX(matrix->dims[0], matrix->dims[1]) > MAX_CHANNELS ||
        attr_int(node, "transA", 0) || attr_float(node, "alpha", 1) != 1)
        return NULL;
    int axis = attr_int(node, "transB", 0) != 0;
    const Channels *y = tensor_is_transposed(matrix)
                            ? multiplied(m, x, tensor_transposed(matrix), !axis)
                            : multiplied(m, x, matrix, axis);
    return with_bias(m, y, input_of(node, GEMM_BIAS));
}

/* The divisor of a norm that is spelled out. */
static bool is_root_of_mean(const Value *value)
{
    const Node *root = made_by(value, OP_Sqrt);
    const Node *sum = root ? made_by(input_of(root, 0), OP_Add) : NULL;
    return sum &&
           (made_by(input_of(sum, 0), OP_ReduceMean) || made_by(input_of(sum, 1), OP_ReduceMean));
}

static bool is_inverse_root_of_mean(const Value *value)
{
    const Node *inverse = made_by(value, OP_Reciprocal), *quotient = made_by(value, OP_Div);
    return inverse ? is_root_of_mean(input_of(inverse, 0))
                   : quotient && input_of(quotient, 0)->tensor &&
                         is_root_of_mean(input_of(quotient, DIV_DIVISOR));
}

static const Channels *of_quotient(Match *m, const Node *node, int depth)
{
    Number divisor;
    if (is_root_of_mean(input_of(node, DIV_DIVISOR)))
        return &normalized;
    if (!scalar_of(input_of(node, DIV_DIVISOR), &divisor) || divisor == 0)
        return NULL;
    double factor = 1 / fabs((double)divisor);
    return combined(m, FROM_GATE, channels_of(m, input_of(node, 0), depth),
                    alike(m, (Estimate){factor, factor}));
}

static const Channels *of_pair(Match *m, const Node *node, int depth)
{
    Value *a = input_of(node, 0), *b = input_of(node, 1);
    if (node->op == OP_Mul && (is_inverse_root_of_mean(a) || is_inverse_root_of_mean(b)))
        return &normalized;
    return combined(m, node->op == OP_Mul ? FROM_GATE : FROM_SUM, channels_of(m, a, depth),
                    channels_of(m, b, depth));
}

/* A cache has no estimate, and a fill says nothing of the rest. */
static const Channels *of_moved(Match *m, const Node *node, int depth)
{
    const Channels *channels = NULL;
    for (int i = 0; i < node->n_inputs && !channels; i++) {
        Value *input = input_of(node, i);
        if (input && !input->tensor && op_input(node->op, i).role == INPUT_DATA)
            channels = channels_of(m, input, depth);
    }
    return channels;
}

/* Of the last axis; negative if it is unknown or beyond any estimate. */
static int64_t width_of(const Value *value)
{
    int64_t width = value && rank_of(value) > 0 ? static_dim(value, -1) : -1;
    return width <= MAX_CHANNELS ? width : -1;
}

/* Each part starts where the last one ends, so all are noted at once. */
static const Channels *of_split(Match *m, const Value *wanted, int depth)
{
    const Node *split = wanted->producer;
    Value *whole = input_of(split, 0);
    const Channels *channels = channels_of(m, whole, depth);
    int64_t first = 0;
    for (int i = 0; i < split->n_outputs; i++) {
        const Value *part = split->outputs[i];
        int64_t width = width_of(part);
        *MEMO(m->job, m->memo, OfValue, part) = part_of(m, channels, width_of(whole), first, width);
        first = first < 0 || width < 0 ? -1 : first + width;
    }
    return *MEMO(m->job, m->memo, OfValue, wanted);
}

static const Channels *of_result(Match *m, const Value *value, int depth)
{
    const Node *node = value->producer;
    Value *gamma = input_with(node, INPUT_GAIN);
    if (gamma && value == node->outputs[0])
        return combined(m, FROM_GATE, &normalized, of_vector(m, original_of(gamma)));
    switch (node->op) {
    case OP_MatMul:
    case OP_Gemm: return of_product(m, node, depth);
    case OP_Add:
    case OP_Sub:
    case OP_Mul: return of_pair(m, node, depth);
    case OP_Div: return of_quotient(m, node, depth);
    case OP_Split: return of_split(m, value, depth);
    case OP_BiasGelu:
    case OP_FastGelu:
        return with_bias(m, channels_of(m, input_of(node, GELU_X), depth),
                         input_of(node, GELU_BIAS));
    case OP_Cast:
    case OP_Relu:
    case OP_Gelu:
    case OP_ContribGelu:
    case OP_QuickGelu:
    case OP_Swish:
    case OP_RotaryEmbedding:
    case OP_ContribRotary: return of_moved(m, node, depth);
    default:
        if (op_has(node->op, BOUNDED) && op_has(node->op, ELEMENTWISE))
            return alike(m, (Estimate){1, 1});
        return op_has(node->op, MOVES) ? of_moved(m, node, depth) : NULL;
    }
}

static const Channels *channels_of(Match *m, Value *value, int depth)
{
    if (!value || (value->type && !dtype_is_float(value->type)))
        return NULL;
    if (value->tensor)
        return of_vector(m, original_of(value));
    const OfValue *known = MEMO_FIND(m->memo, OfValue, value);
    if (known)
        return *known;
    if (!value->producer || depth == MAX_DEPTH)
        return NULL;
    const Channels *channels = of_result(m, value, depth + 1);
    return *MEMO(m->job, m->memo, OfValue, value) = channels;
}

Estimate estimate_of(Match *m, Value *value)
{
    return summary_of(channels_of(m, value, 0));
}

Estimate estimate_of_heads(Match *m, const Node *attention, int input)
{
    Ints widths;
    if (attention->op == OP_ContribAttention) {
        const Channels *all = of_product(m, attention, 0);
        if (!all || !attention_widths(attention, &widths))
            return (Estimate){0};
        int64_t total = width_of(input_of(attention, PACKED_WEIGHTS));
        return summary_of(part_of(m, all, total, input * widths.at[0], widths.at[input]));
    }
    Value *own = input_of(attention, input), *packed = input_of(attention, 0);
    Value *bias = attention->op == OP_MultiHeadAttention ? input_of(attention, MHA_BIAS) : NULL;
    const Channels *heads = channels_of(m, own ? own : packed, 0);
    if (!bias)
        return summary_of(heads);
    const Channels *own_bias =
        part_of(m, channels_of(m, bias, 0), width_of(bias), input * width_of(own), width_of(own));
    return summary_of(combined(m, FROM_SUM, heads, own_bias));
}
