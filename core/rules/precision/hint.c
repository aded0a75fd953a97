#include "rules/precision/hint.h"

#include "rules/precision/activations.h"
#include "rules/precision/calibrated/codes.h"
#include "rules/precision/calibrated/regions.h"
#include "rules/precision/int8_conv.h"
#include "rules/precision/patches.h"
#include "rules/precision/weights.h"
#include "target/cost.h"

#define WORTH_A_HINT 1.25  /* the speed-up */
#define WORTH_SAMPLES 1.05 /* that of calibration, over int8 without it */
#define ROUNDING_PASSES 8  /* over a MatMul's input, to find each row's scale and round by it */
#define SCALING_PASSES 4   /* over its result, to scale that and add the bias */
#define STATIC_PASSES 3    /* over a QLinearConv's sums, to scale and round them */

typedef struct {
    double multiplications, added_bytes;
} Products;

static Products products_of(const Node *node, UsualSizes *sizes)
{
    const Tensor *weights =
        is_product(node) ? weights_constant(input_of(node, MATMUL_WEIGHTS)) : NULL;
    if (!weights || weights->type != DT_FLOAT || weights->rank != 2)
        return (Products){0};
    bool is_transposed = attr_int(node, "transB", 0);
    int64_t terms = weights->dims[is_transposed], width = weights->dims[!is_transposed];
    if (terms < BREAK_EVEN_QUANTIZED_TERMS)
        return (Products){0};
    double rows = usual_count(sizes, input_of(node, 0)) / (double)terms;
    return (Products){rows * (double)weights->count,
                      rows * sizeof(float) *
                          (ROUNDING_PASSES * (double)terms + SCALING_PASSES * (double)width)};
}

/* An If counts as its larger branch. */
static Products products_in(const Graph *graph, UsualSizes *sizes)
{
    Products all = {0};
    FOR_NODES (node, graph) {
        Products most = products_of(node, sizes);
        for (int i = 0; i < node->n_bodies; i++) {
            Products body = products_in(node->bodies[i], sizes);
            most = body.multiplications > most.multiplications ? body : most;
        }
        all.multiplications += body_runs(node, sizes) * most.multiplications;
        all.added_bytes += body_runs(node, sizes) * most.added_bytes;
    }
    return all;
}

static Cost matmul_saving(const Model *model)
{
    UsualSizes sizes = REPORTED_SIZES;
    Products products = products_in(model->graph, &sizes);
    return cost_plus(work_cost((Work){.of[UNIT_FLOAT_PRODUCT] = products.multiplications}), -1,
                     work_cost((Work){.of[UNIT_INTEGER_PRODUCT] = products.multiplications,
                                      .of[UNIT_STREAMED_BYTE] = products.added_bytes}));
}

/* A Conv takes only the forms that are faster. */
static Cost conv_saving(const Node *conv, Work integer_form)
{
    Cost saving = cost_plus(node_cost(conv), -1, work_cost(integer_form));
    FOR_CELLS (class, size)
        saving.nanoseconds[class][size] = MAX(saving.nanoseconds[class][size], 0);
    return saving;
}

/* An image that is not rectified may have outliers, so one scale seldom suits it. */
static Cost dynamic_saving(const Node *conv, UsualSizes *sizes)
{
    const Value *x = input_of(conv, CONV_X), *weights = input_of(conv, CONV_WEIGHTS);
    bool by_patch = scales_each_patch(conv);
    Patch patch;
    if (!patch_of(conv, &patch) || !(by_patch || is_rectified(x)))
        return (Cost){0};
    double multiplications = node_work(conv, sizes).of[UNIT_CONVOLUTION];
    double patches = multiplications / (double)static_dim(weights, 0);
    double passed = ROUNDING_PASSES * (by_patch ? patches : usual_count(sizes, x)) +
                    SCALING_PASSES * usual_count(sizes, conv->outputs[0]);
    return conv_saving(conv, (Work){.of[UNIT_INTEGER_PRODUCT] = multiplications,
                                    .of[UNIT_MOVED_BYTE] = 2 * patches,
                                    .of[UNIT_STREAMED_BYTE] = sizeof(float) * passed});
}

static bool stays_in_bytes(const Node *conv)
{
    FOR_USES (use, clamped_result(conv).value) {
        if (!can_take_codes(use->user))
            return false;
    }
    return true;
}

/* Calibration gains where the images stay in bytes, as they do through a Relu. */
static Cost static_saving(const Node *conv, UsualSizes *sizes)
{
    if (!can_take_codes(conv) || attr_int(conv, "group", 1) != 1 ||
        !is_rectified(input_of(conv, CONV_X)) || !stays_in_bytes(conv))
        return dynamic_saving(conv, sizes);
    double bytes = sizeof(float) * usual_count(sizes, conv->outputs[0]);
    return conv_saving(
        conv, (Work){.of[UNIT_INTEGER_PRODUCT] = node_work(conv, sizes).of[UNIT_CONVOLUTION],
                     .of[UNIT_STREAMED_BYTE] = STATIC_PASSES * bytes});
}

typedef struct {
    Cost whole;               /* the time of the graph as it is */
    Cost dynamic, calibrated; /* what each kind of quantization would save of that */
} Savings;

static Savings savings_of(const Model *model)
{
    UsualSizes sizes = REPORTED_SIZES;
    Cost of_matmuls = matmul_saving(model);
    Savings savings = {graph_cost(model->graph), of_matmuls, of_matmuls};
    FOR_NODES (node, model->graph) {
        const Tensor *weights = node->op == OP_Conv ? input_of(node, CONV_WEIGHTS)->tensor : NULL;
        if (!weights || weights->type != DT_FLOAT || !weights->count)
            continue;
        savings.dynamic = cost_plus(savings.dynamic, 1, dynamic_saving(node, &sizes));
        savings.calibrated = cost_plus(savings.calibrated, 1, static_saving(node, &sizes));
    }
    return savings;
}

static double calibration_speedup(const Target *target, const Savings *savings)
{
    return estimated_speedup(target, cost_plus(savings->whole, -1, savings->dynamic),
                             cost_plus(savings->calibrated, -1, savings->dynamic));
}

static Hint calibration_hint(double speedup, const char *alongside)
{
    return (Hint){"calibrate=on", alongside,
                  "quantizes the convolutions statically; it needs four or more sample inputs",
                  .is_lossy = true, .speedup = speedup};
}

void hint_at_int8(const Model *model, const Target *target, Outcome *outcome)
{
    if (target->precision != PRECISION_KEEP ||
        !provider_has(target->provider, OP_MatMulIntegerToFloat))
        return;
    Savings savings = savings_of(model);
    /* Under int8, no convolution takes an exact form with fewer multiplications. */
    double spared = model->growth ? MAX(outcome->work.before - outcome->work.after, 0) : 0;
    Cost lost = work_cost((Work){.of[UNIT_CONVOLUTION] = spared});
    double dynamic = estimated_speedup(target, savings.whole, cost_plus(savings.dynamic, -1, lost));
    double calibrated =
        estimated_speedup(target, savings.whole, cost_plus(savings.calibrated, -1, lost));
    if (dynamic >= WORTH_A_HINT)
        PUSH(model->job, &outcome->hints,
             (Hint){"precision=int8",
                    .detail = "quantizes weights and activations to 8 bits, with no sample inputs",
                    .is_lossy = true, .speedup = dynamic});
    if (calibrated >= WORTH_A_HINT && calibration_speedup(target, &savings) >= WORTH_SAMPLES)
        PUSH(model->job, &outcome->hints, calibration_hint(calibrated, "precision=int8"));
}

void hint_at_calibration(Match *m)
{
    typedef bool Hinted;
    Hinted *hinted = MEMO(m->job, m->job_memo, Hinted, m->rule);
    if (*hinted || !m->target->multiplies_bytes)
        return;
    *hinted = true;
    FOR_NODES (node, m->model->graph) {
        if (node->op == OP_Conv && is_calibrated(m, node))
            return;
    }
    Savings savings = savings_of(m->model);
    double speedup = calibration_speedup(m->target, &savings);
    if (speedup >= WORTH_SAMPLES)
        suggest(m, calibration_hint(speedup, NULL));
}
