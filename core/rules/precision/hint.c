/* What precision=int8 would gain for a result in float32, by the cost model. */
#include "rules/precision/hint.h"

#include "base/text.h"
#include "rules/precision/weights.h"
#include "target/cost.h"

#define WORTH_A_HINT 1.25 /* the speed-up */
#define ROUNDING_PASSES 8 /* over a product's input, to find each row's scale and round by it */
#define SCALING_PASSES 4  /* over its result, to scale that and add the bias */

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

void hint_at_int8(const Model *model, const Target *target, Outcome *outcome)
{
    if (target->precision != PRECISION_KEEP ||
        !provider_has(target->provider, OP_MatMulIntegerToFloat))
        return;
    UsualSizes sizes = REPORTED_SIZES;
    Products products = products_in(model->graph, &sizes);
    Cost saving =
        cost_plus(work_cost((Work){.of[UNIT_FLOAT_PRODUCT] = products.multiplications}), -1,
                  work_cost((Work){.of[UNIT_INTEGER_PRODUCT] = products.multiplications,
                                   .of[UNIT_STREAMED_BYTE] = products.added_bytes}));
    double speedup = estimated_speedup(target, graph_cost(model->graph), saving);
    if (speedup >= WORTH_A_HINT)
        PUSH(model->job, &outcome->hints,
             (Hint){"precision=int8",
                    job_format(model->job,
                               "if slightly different outputs will do, it runs an estimated %.1f "
                               "times as fast",
                               speedup)});
}
