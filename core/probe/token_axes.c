/* How the option `tokens` cuts each output, for a caller that cuts the original's alike. */
#include "io/io.h"
#include "request/options.h"
#include "rules/rows/reading.h"

typedef struct {
    OnnxfuseVisitTokenAxis visit;
    void *context;
} Listener;

static void list_token_axes(Job *job, void *context)
{
    const Listener *listener = context;
    const OnnxfuseOptions *options = job->request.options;
    if (!options || !option_is_set(options, OPTION_TOKENS))
        return;
    Model *model = model_load(job, job->request.input);
    if (option_is_set(options, OPTION_OUTPUTS))
        keep_outputs(model, options->text[OPTION_OUTPUTS]);
    for (const Pin *pin = options->pins; pin; pin = pin->next)
        facts_pin(model, pin->name, pin->size);
    if (model_obstacle(model))
        return;
    model_import(model);
    TokenReading reading = read_tokens(model, (TokenChoice)options->chosen[OPTION_TOKENS]);
    for (int i = 0; i < model->graph->exit->n_inputs; i++) {
        const Value *mask = reading.paddings[i].input;
        if (reading.axes[i] >= 0)
            listener->visit(
                listener->context,
                &(OnnxfuseTokenAxis){model->proto->graph->output[i]->name, (size_t)reading.axes[i],
                                     mask ? mask->name : NULL, reading.paddings[i].zero_keeps,
                                     reading.paddings[i].negatives_pad, reading.paddings[i].pad_id,
                                     reading.paddings[i].is_counted});
    }
}

OnnxfuseStatus onnxfuse_token_axes(const OnnxfuseJob *job, OnnxfuseVisitTokenAxis visit,
                                   void *context, OnnxfuseError *error)
{
    return job_run(job, error, list_token_axes, &(Listener){visit, context});
}
