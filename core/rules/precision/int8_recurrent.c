/* LSTM(x, W, R, ...)  =>  DynamicQuantizeLSTM(x, W and R as int8, ...), for one sequence at a time
 * The kernel has one scale for all that it is given, so in a batch each sequence would depend on
 * the others. Narrow layers would lose by that, and GRU and RNN have no such kernel: only their
 * weights are stored in integers. */
#include "rewrite/branches.h"
#include "rules/precision/expanded.h"
#include "rules/precision/sites.h"
#include "rules/precision/weights.h"
#include "rules/rules.h"
#include "target/cost.h"
#include "weights/quantize.h"

enum { N_MATRICES = 2, N_RESULTS = 3 };
enum { FIRST_SCALES = RECURRENT_PEEPHOLES + 1, N_INPUTS = FIRST_SCALES + 2 * N_MATRICES };

/* The inputs that have a batch, and on which axis. */
static const struct {
    int input, axis;
} batched[] = {{RECURRENT_X, 1}, {RECURRENT_LENGTHS, 0}, {RECURRENT_STATE, 1}, {RECURRENT_CELL, 1}};

static const int result_batch_axes[N_RESULTS] = {2, 1, 1};

typedef struct {
    const Node *like; /* the root as the new operator */
    Value *inputs[N_INPUTS];
} Lstm;

/* The kernel takes [directions, channels, gates]. */
static void set_weights(Match *m, Lstm *lstm, const Layer *layer, int which)
{
    const int64_t *dims = layer->tensor->dims;
    const Tensor *rows = tensor_reshape(layer->tensor, 2, (int64_t[]){dims[0] * dims[1], dims[2]});
    const Tensor *scales = layer_scales(m, rows, true);
    const Tensor *steps = tensor_reshape(quantize_matrix(rows, 1, scales), 3, dims);
    lstm->inputs[RECURRENT_WEIGHTS + which] =
        layer_store_steps(m, layer, tensor_swap_axes(steps, 1, 2, 3));
    lstm->inputs[FIRST_SCALES + 2 * which] =
        layer_store_scales(m, layer, tensor_reshape(scales, 2, dims));
    lstm->inputs[FIRST_SCALES + 2 * which + 1] =
        constant(m, tensor_filled(m, (TensorType){DT_INT8, 2, dims}, 0));
}

static void emit_lstm(Match *m, const void *context, Value *results[])
{
    const Lstm *lstm = context;
    const Node *node = emit_copy(m, lstm->like, (Inputs){N_INPUTS, lstm->inputs}, NO_ATTRS);
    fused_as(m, node->outputs[0]);
    for (int i = 0, count = 0; i < node->n_outputs; i++) {
        if (output_of(lstm->like, i))
            results[count++] = node->outputs[i];
    }
}

static void emit_one_sequence(Match *m, const void *context, Value *const slices[],
                              Value *results[])
{
    Lstm one = *(const Lstm *)context;
    for (size_t i = 0, count = 0; i < COUNT_OF(batched); i++) {
        Value **input = &one.inputs[batched[i].input];
        if (*input)
            *input =
                emit_on_axes(m, OP_Unsqueeze, slices[count++], 1U << batched[i].axis, (Attr){0});
    }
    emit_lstm(m, &one, results);
    for (int i = 0, count = 0; i < N_RESULTS; i++) {
        if (!output_of(one.like, i))
            continue;
        results[count] =
            emit_on_axes(m, OP_Squeeze, results[count], 1U << result_batch_axes[i], (Attr){0});
        count++;
    }
}

static int count_results(const Node *lstm)
{
    int count = 0;
    for (int i = 0; i < N_RESULTS; i++)
        count += output_of(lstm, i) != NULL;
    return count;
}

static void emit_each_sequence(Match *m, const void *context, Value *results[])
{
    const Lstm *lstm = context;
    Value *inputs[COUNT_OF(batched)];
    int n_inputs = 0, n_results = count_results(lstm->like);
    for (size_t i = 0; i < COUNT_OF(batched); i++) {
        Value *input = lstm->inputs[batched[i].input];
        if (input)
            inputs[n_inputs++] =
                batched[i].axis ? emit_transpose(m, input, 3, (int[]){1, 0, 2}) : input;
    }
    emit_scan(m, (Inputs){n_inputs, inputs}, (Steps){emit_one_sequence, lstm, n_results}, results);
    for (int i = 0, count = 0; i < N_RESULTS; i++) {
        if (!output_of(lstm->like, i))
            continue;
        results[count] = emit_axis_moved(m, results[count], 0, result_batch_axes[i]);
        count++;
    }
}

/* Spares a lone sequence the Scan. Two subgraphs deep, the runtime packs the weights anew in each
 * call, so this suits only small layers. */
static void emit_by_batch(Match *m, const Lstm *lstm, Value *results[])
{
    Value *x = lstm->inputs[RECURRENT_X];
    offer_sizes(m, x);
    Value *is_alone =
        emit_binary(m, OP_Equal, emit_size(m, dim_of(x, 1)), constant_scalar(m, DT_INT64, 1));
    emit_if(m, is_alone, (Branches){emit_lstm, emit_each_sequence, lstm, count_results(lstm->like)},
            results);
}

static bool has_one_sequence(const Node *lstm)
{
    return static_dim(input_of(lstm, RECURRENT_X), 1) == 1;
}

/* In one direction. */
static int64_t count_weights(const Layer *const layers[N_MATRICES])
{
    const Tensor *weights = layers[0]->tensor, *state_weights = layers[1]->tensor;
    return (int64_t)(weights->count + state_weights->count) / weights->dims[0];
}

/* Whether its arithmetic outweighs what the kernel and the Scan add to each sequence. */
static bool is_wide(const Node *lstm, const Layer *const layers[N_MATRICES])
{
    return count_weights(layers) >=
           (has_one_sequence(lstm) ? BREAK_EVEN_LSTM_WEIGHTS : BREAK_EVEN_SCANNED_LSTM_WEIGHTS);
}

/* Its caller hands it the state of the run before, as a rule for one stream at a time. */
static bool is_small_stream(const Node *lstm, const Layer *const layers[N_MATRICES])
{
    enum { MAX_STEPS = 4 };
    const Value *state = input_of(lstm, RECURRENT_STATE);
    for (int i = 0; state && i < MAX_STEPS && state->producer && cuts_weights(state->producer); i++)
        state = input_of(state->producer, 0);
    return state && !state->producer && state->graph == lstm->graph->model->graph &&
           count_weights(layers) < BREAK_EVEN_LSTM_WEIGHTS;
}

static const Node *as_quantized(Match *m)
{
    Node *like = CLONE(m->job, m->root);
    like->op = OP_DynamicQuantizeLSTM;
    like->proto = NULL;
    attr_remove(like, "layout");
    return like;
}

static bool rewrite_lstm(Match *m, const Layer *const layers[N_MATRICES])
{
    const Node *node = m->root;
    Lstm lstm = {.like = as_quantized(m)};
    Value *results[N_RESULTS];
    for (int i = 0; i < FIRST_SCALES; i++)
        lstm.inputs[i] = input_of(node, i);
    for (int i = 0; i < N_MATRICES; i++)
        set_weights(m, &lstm, layers[i], i);
    if (has_one_sequence(node))
        emit_lstm(m, &lstm, results);
    else if (is_small_stream(node, layers) && rank_of(lstm.inputs[RECURRENT_X]) == 3)
        emit_by_batch(m, &lstm, results);
    else
        emit_each_sequence(m, &lstm, results);
    for (int i = 0, count = 0; i < node->n_outputs; i++) {
        if (node->outputs[i])
            replace(m, node->outputs[i], results[count++]);
    }
    return true;
}

/* A few input channels are likely to be measurements, which need their digits. */
static bool has_integer_form(const Match *m, const Layer *const layers[N_MATRICES])
{
    const Node *node = m->root;
    bool has = node->op == OP_LSTM && provider_has(m->target->provider, OP_DynamicQuantizeLSTM) &&
               input_of(node, RECURRENT_WEIGHTS)->type == DT_FLOAT &&
               node->n_outputs <= N_RESULTS && !attr_int(node, "layout", 0) &&
               m->model->opset >= op_table[OP_Scan].since;
    for (int i = 0; has && i < N_MATRICES; i++)
        has = layers[i] && layers[i]->tensor->rank == 3 &&
              layers[i]->tensor->dims[2] >= BREAK_EVEN_QUANTIZED_TERMS;
    return has;
}

static bool rewrite(Match *m)
{
    const Layer *const layers[N_MATRICES] = {layer_at(m, RECURRENT_WEIGHTS),
                                             layer_at(m, RECURRENT_STATE_WEIGHTS)};
    if (has_integer_form(m, layers) &&
        (m->forced || is_wide(m->root, layers) || is_small_stream(m->root, layers)))
        return rewrite_lstm(m, layers);
    for (int i = 0; i < N_MATRICES; i++) {
        if (layers[i])
            expand_on_load(m, layers[i], RECURRENT_WEIGHTS + i);
    }
    return layers[0] || layers[1];
}

const Rule rule_int8_recurrent = {
    .name = "int8-recurrent",
    .summary = "With precision=int8, quantizes an LSTM dynamically, or a recurrent layer's weights",
    .stage = STAGE_PRECISION,
    .precision = PRECISION_INT8,
    .starts = {OP_LSTM, OP_GRU, OP_RNN},
    .rewrite = rewrite,
};
