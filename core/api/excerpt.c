#include "api/excerpt.h"

#include "base/text.h"

static bool multiplies_by_weights(const Onnx__Node *node, const Map *weights)
{
    bool found = false;
    for (size_t i = 0; i < node->n_input; i++)
        found |= map_text_get(weights, text_or_empty(node->input[i])) != NULL;
    return found && node->n_output && *text_or_empty(node->output[0]) &&
           op_has(op_find(node->domain, node->op_type), MULTIPLIES);
}

void model_keep_excerpt(Model *model, double share)
{
    Job *job = model->job;
    Onnx__Graph *graph = model->proto->graph;
    VEC(char *) products = {0};
    Map weights = {0};
    for (size_t i = 0; i < graph->n_initializer; i++)
        *map_text_slot(job, &weights, text_or_empty(graph->initializer[i]->name)) = graph;
    for (size_t i = 0; i < graph->n_node; i++) {
        if (multiplies_by_weights(graph->node[i], &weights))
            PUSH(job, &products, graph->node[i]->output[0]);
    }
    size_t last = (size_t)(share * (double)products.count);
    if (last >= products.count)
        job_fail(job, ONNXFUSE_INVALID_OPTION, "the model has no layers to take an excerpt of");

    Onnx__ValueInfo *output = NEW(job, Onnx__ValueInfo);
    onnx__value_info__init(output);
    output->name = products.at[last];
    graph->output = CLONE(job, &output);
    graph->n_output = 1;
}
