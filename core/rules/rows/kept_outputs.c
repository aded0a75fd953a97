/* The option `outputs`. */
#include "base/list.h"
#include "base/text.h"
#include "rules/rows/reading.h"

#define MAX_NAMES_LISTED 12

const char *output_names(const Model *model)
{
    const Onnx__Graph *graph = model->proto->graph;
    const char *names = "";
    for (size_t i = 0; i < MIN(graph->n_output, MAX_NAMES_LISTED); i++)
        names = job_format(model->job, "%s%s%.60s", names, i ? ", " : "",
                           text_or_empty(graph->output[i]->name));
    return graph->n_output > MAX_NAMES_LISTED ? job_format(model->job, "%s, ...", names) : names;
}

void keep_outputs(Model *model, const char *names)
{
    Onnx__Graph *graph = model->proto->graph;
    Map present = {0}, wanted = {0};
    for (size_t i = 0; i < graph->n_output; i++)
        *map_text_slot(model->job, &present, text_or_empty(graph->output[i]->name)) = graph;
    FOR_ITEMS (item, names) {
        const char *name = job_format(model->job, "%.*s", (int)item.length, item.text);
        if (!map_text_get(&present, name))
            job_fail(model->job, ONNXFUSE_INVALID_OPTION,
                     "outputs names '%.100s', which the model lacks; its outputs are %.600s", name,
                     output_names(model));
        *map_text_slot(model->job, &wanted, name) = graph;
    }
    size_t kept = 0;
    for (size_t i = 0; i < graph->n_output; i++) {
        if (map_text_get(&wanted, text_or_empty(graph->output[i]->name)))
            graph->output[kept++] = graph->output[i];
    }
    graph->n_output = kept;
}
