/* The option `outputs`. */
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

static const char *trimmed(Job *job, const char *text, size_t length)
{
    while (length && text[length - 1] == ' ')
        length--;
    return job_format(job, "%.*s", (int)length, text);
}

void keep_outputs(Model *model, const char *names)
{
    Onnx__Graph *graph = model->proto->graph;
    Map present = {0}, wanted = {0};
    for (size_t i = 0; i < graph->n_output; i++)
        *map_text_slot(model->job, &present, text_or_empty(graph->output[i]->name)) = graph;
    for (names += strspn(names, ", "); *names; names += strspn(names, ", ")) {
        size_t length = strcspn(names, ",");
        const char *name = trimmed(model->job, names, length);
        if (!map_text_get(&present, name))
            job_fail(model->job, ONNXFUSE_INVALID_OPTION,
                     "outputs names '%.100s', which the model lacks; its outputs are %.600s", name,
                     output_names(model));
        *map_text_slot(model->job, &wanted, name) = graph;
        names += length;
    }
    size_t kept = 0;
    for (size_t i = 0; i < graph->n_output; i++) {
        if (map_text_get(&wanted, text_or_empty(graph->output[i]->name)))
            graph->output[kept++] = graph->output[i];
    }
    graph->n_output = kept;
}
