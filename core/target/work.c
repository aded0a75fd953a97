#include "target/work.h"

#include "facts/equation.h"

#define MAX_FOLDED_VISITS 8
#define SCORE_PASSES 4 /* written, read and written by the Softmax, and read */

static double dim_size(UsualSizes *sizes, const Value *value, int axis)
{
    return value ? usual_size(sizes, dim_of(value, axis)) : 0;
}

static double per(double total, double parts)
{
    return parts > 0 ? total / parts : 0;
}

static bool is_half(const Value *value)
{
    return value && (value->type == DT_FLOAT16 || value->type == DT_BFLOAT16);
}

/* The processors that have rates compute halves as floats. An unknown type counts as one too. */
static double element_bytes(const Value *value)
{
    bool is_exact = value && !is_half(value) && dtype_bits(value->type) > 0;
    return dtype_bits(is_exact ? value->type : DT_FLOAT) / 8.0;
}

static double bytes_of(UsualSizes *sizes, const Value *value)
{
    return usual_count(sizes, value) * element_bytes(value);
}

static double written_bytes(const Node *node, UsualSizes *sizes)
{
    double bytes = 0;
    for (int i = 0; i < node->n_outputs; i++)
        bytes += bytes_of(sizes, node->outputs[i]);
    return bytes;
}

static double touched_bytes(const Node *node, UsualSizes *sizes)
{
    double bytes = written_bytes(node, sizes);
    for (int i = 0; i < node->n_inputs; i++) {
        /* A bias of the scores is read in a pass over them, and its own shape may be unknown. */
        if (op_input(node->op, i).role != INPUT_SCORE_BIAS)
            bytes += bytes_of(sizes, input_of(node, i));
    }
    return bytes;
}

/* A fused kernel's parts pass on results of this size, each written and read. */
static double passed_bytes(const Node *node, UsualSizes *sizes, int results)
{
    return 2 * results * bytes_of(sizes, output_of(node, 0));
}

static bool is_folded(const Node *node, int *visits_left)
{
    if (node->n_bodies || op_has(node->op, MAY_BE_RANDOM) || (*visits_left)-- <= 0)
        return false;
    for (int i = 0; i < node->n_inputs; i++) {
        const Value *input = input_of(node, i);
        if (input && !input->tensor &&
            !(input->producer && is_folded(input->producer, visits_left)))
            return false;
    }
    return true;
}

/* Rules cast a value of unknown type to the type that it has; the runtime drops such a Cast. */
static bool is_free(const Node *node)
{
    return op_table[node->op].work == WORK_OF_NOTHING || op_has(node->op, RESHAPES) ||
           (node->op == OP_Cast && !input_of(node, 0)->type) ||
           is_folded(node, &(int){MAX_FOLDED_VISITS});
}

/* An operator that needs the scales and zero points of both has those of its data in between. */
static const Value *weights_of(const Node *node)
{
    bool is_static = op_table[node->op].required_inputs > QLINEAR_WEIGHT_ZERO;
    return input_of(node, is_static ? QLINEAR_WEIGHTS : 1);
}

static bool has_integer_weights(const Node *node)
{
    return weights_of(node) && dtype_is_integer(weights_of(node)->type);
}

static double matrix_products(const Node *node, UsualSizes *sizes)
{
    int summed = attr_int(node, "transA", 0) ? -2 : -1;
    return usual_count(sizes, output_of(node, 0)) * dim_size(sizes, input_of(node, 0), summed);
}

/* Each element of `image` meets one filter, whose number is on the weights' first axis. */
static double filter_products(const Node *node, UsualSizes *sizes, const Value *image)
{
    const Value *filters = weights_of(node);
    return usual_count(sizes, image) *
           per(usual_count(sizes, filters), dim_size(sizes, filters, 0));
}

/* One for each choice of the labels. */
static double equation_products(const Node *node, UsualSizes *sizes)
{
    Equation equation;
    if (node->n_inputs != 2 || !equation_of(node, &equation))
        return 0;
    double products = usual_count(sizes, input_of(node, 0));
    for (int axis = 0; equation.operand[1][axis]; axis++) {
        if (label_axis(equation.operand[0], equation.operand[1][axis]) < 0)
            products *= dim_size(sizes, input_of(node, 1), axis);
    }
    return products;
}

static double recurrent_products(const Node *node, UsualSizes *sizes)
{
    const Value *x = input_of(node, RECURRENT_X);
    return per(usual_count(sizes, x), dim_size(sizes, x, -1)) *
           (usual_count(sizes, input_of(node, RECURRENT_WEIGHTS)) +
            usual_count(sizes, input_of(node, RECURRENT_STATE_WEIGHTS)));
}

/* Keys are [batch, heads, length, size], or have their length second. A node without an input of
 * keys makes them from its first. */
static double count_keys(const Node *node, UsualSizes *sizes, const Value *keys)
{
    keys = keys ? keys : input_of(node, 0);
    return dim_size(sizes, keys, keys && rank_of(keys) == 4 ? 2 : 1) +
           dim_size(sizes, input_with(node, INPUT_CACHE), -2);
}

/* The keys are taken to be as wide as the values. */
static void add_attention(const Node *node, UsualSizes *sizes, const Value *keys, Work *work)
{
    const Value *result = output_of(node, 0);
    double n_keys = count_keys(node, sizes, keys), elements = usual_count(sizes, result);
    double heads = (double)attr_int(node, "num_heads", attr_int(node, "q_num_heads", 1));
    double rows = per(elements, dim_size(sizes, result, -1)) * MAX(heads, 1);
    work->of[UNIT_FLOAT_PRODUCT] += 2 * elements * n_keys;
    work->of[UNIT_STREAMED_BYTE] += SCORE_PASSES * rows * n_keys * element_bytes(result);
}

static void add_projections(const Node *node, UsualSizes *sizes, Work *work)
{
    enum { OPERANDS = 3, STEPS = 2 }; /* a product and its bias */
    Unit unit = has_integer_weights(node) ? UNIT_INTEGER_PRODUCT : UNIT_FLOAT_PRODUCT;
    work->of[unit] += usual_count(sizes, input_of(node, 0)) * dim_size(sizes, weights_of(node), 1);
    work->of[UNIT_STREAMED_BYTE] += passed_bytes(node, sizes, OPERANDS * STEPS) +
                                    (OPERANDS - 1) * bytes_of(sizes, input_of(node, 0));
}

static void add_products(const Node *node, UsualSizes *sizes, Work *work)
{
    bool is_integer = has_integer_weights(node);
    double *products = &work->of[is_integer ? UNIT_INTEGER_PRODUCT : UNIT_FLOAT_PRODUCT];
    double *filtered = is_integer ? products : &work->of[UNIT_CONVOLUTION];
    switch (op_table[node->op].work) {
    case WORK_OF_FILTERS: *filtered = filter_products(node, sizes, output_of(node, 0)); break;
    case WORK_OF_SPREADING: *filtered = filter_products(node, sizes, input_of(node, 0)); break;
    case WORK_OF_EQUATION: *products = equation_products(node, sizes); break;
    case WORK_OF_STEPS: *products = recurrent_products(node, sizes); break;
    default: *products = matrix_products(node, sizes);
    }
}

/* The lookups, and the sums of all but the last, are its parts. It reads no table whole. */
static Work embedding_work(const Node *node, UsualSizes *sizes)
{
    int lookups = input_of(node, EMBED_TYPES) ? 3 : 2;
    return (Work){{[UNIT_MOVED_BYTE] = passed_bytes(node, sizes, lookups),
                   [UNIT_STREAMED_BYTE] = passed_bytes(node, sizes, lookups + 1)},
                  KERNEL_EMBED_LAYER_NORM};
}

static void add_parts(const Node *node, UsualSizes *sizes, Kernel kernel, Work *work)
{
    work->of[UNIT_STREAMED_BYTE] += passed_bytes(node, sizes, 1);
    work->kernel = kernel;
}

static void add_skip_norm(const Node *node, UsualSizes *sizes, Kernel kernel, Work *work)
{
    int bias = kernel == KERNEL_SKIP_RMS_NORM ? SKIP_RMS_BIAS : SKIP_NORM_BIAS;
    add_parts(node, sizes, kernel, work);
    if (input_of(node, bias))
        add_parts(node, sizes, kernel, work);
}

Work node_work(const Node *node, UsualSizes *sizes)
{
    WorkRule rule = op_table[node->op].work;
    if (node->n_bodies)
        return (Work){.of[UNIT_BRANCH] = body_runs(node, sizes)};
    if (is_free(node))
        return (Work){0};
    if (op_has(node->op, MOVES) && !op_has(node->op, ELEMENTWISE))
        return (Work){.of[UNIT_MOVED_BYTE] = 2 * written_bytes(node, sizes)};
    Work work = {.of[UNIT_STREAMED_BYTE] = touched_bytes(node, sizes)};
    switch (rule) {
    case WORK_OF_ATTENTION: add_attention(node, sizes, input_of(node, 1), &work); break;
    case WORK_OF_GROUPED_QUERY:
        add_attention(node, sizes, input_of(node, GQA_KEY), &work);
        work.kernel = KERNEL_GROUPED_QUERY;
        break;
    case WORK_OF_PACKED_ATTENTION:
        add_projections(node, sizes, &work);
        add_attention(node, sizes, NULL, &work);
        work.kernel = KERNEL_PACKED_ATTENTION;
        break;
    case WORK_OF_SKIP_LAYER_NORM: add_skip_norm(node, sizes, KERNEL_SKIP_LAYER_NORM, &work); break;
    case WORK_OF_SKIP_RMS_NORM: add_skip_norm(node, sizes, KERNEL_SKIP_RMS_NORM, &work); break;
    case WORK_OF_BIASED_GELU:
        if (input_of(node, GELU_BIAS))
            add_parts(node, sizes, KERNEL_LATE_BIAS, &work);
        break;
    case WORK_OF_EMBEDDING: return embedding_work(node, sizes);
    default:
        if (op_has(node->op, MULTIPLIES) || rule == WORK_OF_MATRICES)
            add_products(node, sizes, &work);
    }
    return work;
}

double body_runs(const Node *node, UsualSizes *sizes)
{
    bool scans = node->op == OP_Scan && node->n_inputs;
    return scans ? dim_size(sizes, input_of(node, node->n_inputs - 1), 0) : 1;
}

static Multiplications node_multiplications(const Node *node, UsualSizes *sizes)
{
    Multiplications most = {0};
    for (int i = 0; i < node->n_bodies; i++) {
        Multiplications body = graph_multiplications(node->bodies[i], sizes);
        double runs = body_runs(node, sizes);
        if (runs * body.all > most.all)
            most =
                (Multiplications){runs * body.all, runs * body.in_float, runs * body.in_wide_float};
    }
    if (!op_has(node->op, MULTIPLIES) && !op_table[node->op].work)
        return most;
    Work work = node_work(node, sizes);
    double all = work_multiplications(&work), in_float = all - work.of[UNIT_INTEGER_PRODUCT];
    return (Multiplications){all, in_float, is_half(input_of(node, 0)) ? 0 : in_float};
}

Multiplications graph_multiplications(const Graph *graph, UsualSizes *sizes)
{
    Multiplications total = {0};
    FOR_NODES (node, graph) {
        Multiplications own = node_multiplications(node, sizes);
        total.all += own.all;
        total.in_float += own.in_float;
        total.in_wide_float += own.in_wide_float;
    }
    return total;
}
