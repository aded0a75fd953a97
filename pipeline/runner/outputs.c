#include "pipeline/runner/outputs.h"

#include "base/list.h"
#include "pipeline/options.h"
#include "pipeline/runner/reply.h"

#include <stdlib.h>
#include <string.h>

typedef struct {
    Comparison *comparison;
    const OnnxfuseOptions *options;
} Pairing;

static void keep_those_read(Values *outputs, const char *option)
{
    size_t kept = 0;

    for (size_t i = 0; i < outputs->count; i++)
        if (!option || list_has(option, outputs->names[i]) ||
            text_starts_with(outputs->names[i], ONNXFUSE_INNER_PREFIX))
            outputs->names[kept++] = outputs->names[i];
    outputs->count = kept;
}

static void keep_those_in_common(Values *original, Values *result)
{
    size_t kept = 0;

    for (size_t i = 0; i < original->count && kept < result->count; i++)
        if (values_find(result, original->names[i]) < result->count)
            original->names[kept++] = original->names[i];
    memcpy(result->names, original->names, kept * sizeof *result->names);
    original->count = result->count = kept;
}

static bool have_same_names(const Values *a, const Values *b)
{
    bool same = a->count == b->count;

    for (size_t i = 0; same && i < a->count; i++)
        same = strcmp(a->names[i], b->names[i]) == 0;
    return same;
}

/* These two write to a spare place for an output that is not compared. */
static void note_meaning(void *context, const OnnxfuseOutput *output)
{
    Comparison *comparison = ((Pairing *)context)->comparison;
    OnnxfuseOutput *meaning =
        &comparison->differences[values_find(&comparison->outputs[ORIGINAL], output->name)].meaning;

    *meaning = *output;
    meaning->name = NULL; /* it ends with the call */
}

static void note_cut(void *context, const OnnxfuseTokenAxis *axis)
{
    const Pairing *pairing = context;
    Comparison *comparison = pairing->comparison;

    comparison->cuts[values_find(&comparison->outputs[ORIGINAL], axis->output)] =
        cut_of(axis, onnxfuse_options_get(pairing->options, "tokens"));
}

static void note_padding(void *context, const OnnxfuseTokenAxis *axis)
{
    ((Comparison *)context)->padding = cut_of(axis, "unpadded");
}

static bool has_lossy_logits(const Comparison *comparison)
{
    for (size_t i = 0; !comparison->exact && i < comparison->outputs[ORIGINAL].count; i++)
        if (comparison->differences[i].meaning.kind == ONNXFUSE_OUTPUT_LOGITS)
            return true;
    return false;
}

void outputs_pair(Comparison *comparison, const OnnxfuseJob *original)
{
    Values *outputs = comparison->outputs;
    Pairing pairing = {comparison, original->options};
    OnnxfuseError error;

    for (int model = 0; model < MODEL_COUNT; model++)
        if (!runtime_name_outputs(comparison->runtime, comparison->sessions[model],
                                  &outputs[model]))
            reply_last(OBSTACLE, "%s", comparison->runtime->error);
    comparison->shares_beams = option_is(original->options, "beams", "shared");
    if (comparison->task == TASK_TRACE)
        keep_those_in_common(&outputs[ORIGINAL], &outputs[RESULT]);
    for (int model = 0; model < MODEL_COUNT && comparison->task != TASK_TRACE; model++)
        if (!comparison_is_optimized(comparison, model))
            keep_those_read(&outputs[model], onnxfuse_options_get(original->options, "outputs"));
    if (!have_same_names(&outputs[ORIGINAL], &outputs[RESULT]))
        reply_last(FAULT, "the result does not have the original's outputs in their order");

    comparison->differences = calloc(outputs[ORIGINAL].count + 1, sizeof(Difference));
    comparison->cuts = calloc(outputs[ORIGINAL].count + 1, sizeof(Cut));
    if (!comparison->differences || !comparison->cuts)
        reply_last(OBSTACLE, "out of memory");
    if (onnxfuse_describe_outputs(original, note_meaning, &pairing, &error) ||
        onnxfuse_token_axes(original, note_cut, &pairing, &error) ||
        (has_lossy_logits(comparison) &&
         onnxfuse_find_padding(original, note_padding, comparison, &error)))
        reply_last(OBSTACLE, "the original cannot be read: %s", error.detail);
}
