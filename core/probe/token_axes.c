/* Which tokens of each output count, for a caller that runs the original. */
#include "io/io.h"
#include "request/options.h"
#include "rules/rows/reading.h"

typedef struct {
    OnnxfuseVisitTokenAxis visit;
    void *context;
} Listener;

/* NULL for one that is left as it is. */
static Model *import_as_optioned(Job *job)
{
    const OnnxfuseOptions *options = job->request.options;
    Model *model = model_load(job, job->request.input);
    if (option_is_set(options, OPTION_OUTPUTS))
        keep_outputs(model, options->text[OPTION_OUTPUTS]);
    for (const Pin *pin = options->pins; pin; pin = pin->next)
        facts_pin(model, pin->name, pin->size);
    if (model_obstacle(model))
        return NULL;
    model_import(model);
    return model;
}

static void tell(const Listener *listener, const Model *model, int output, int axis,
                 PaddingInput padding)
{
    listener->visit(listener->context,
                    &(OnnxfuseTokenAxis){model->proto->graph->output[output]->name, (size_t)axis,
                                         padding.input ? padding.input->name : NULL,
                                         padding.zero_keeps, padding.negatives_pad, padding.pad_id,
                                         padding.is_counted});
}

static void list_token_axes(Job *job, void *listener)
{
    const OnnxfuseOptions *options = job->request.options;
    Model *model =
        options && option_is_set(options, OPTION_TOKENS) ? import_as_optioned(job) : NULL;
    if (!model)
        return;
    TokenReading reading = read_tokens(model, (TokenChoice)options->chosen[OPTION_TOKENS]);
    for (int i = 0; i < model->graph->exit->n_inputs; i++) {
        if (reading.axes[i] >= 0)
            tell(listener, model, i, reading.axes[i], reading.paddings[i]);
    }
}

OnnxfuseStatus onnxfuse_token_axes(const OnnxfuseJob *job, OnnxfuseVisitTokenAxis visit,
                                   void *context, OnnxfuseError *error)
{
    return job_run(job, error, list_token_axes, &(Listener){visit, context});
}

static void find_padding(Job *job, void *listener)
{
    Model *model = import_as_optioned(job);
    if (!model)
        return;
    facts_rebuild(model);
    const Node *exit = model->graph->exit;
    const int *axes = token_axes(model);
    for (int i = 0; i < exit->n_inputs; i++) {
        PaddingInput padding =
            axes[i] < 0 ? (PaddingInput){0} : padding_input(model, input_of(exit, i), axes[i]);
        if (padding.input) {
            tell(listener, model, i, axes[i], padding);
            return;
        }
    }
}

OnnxfuseStatus onnxfuse_find_padding(const OnnxfuseJob *job, OnnxfuseVisitTokenAxis visit,
                                     void *context, OnnxfuseError *error)
{
    return job_run(job, error, find_padding, &(Listener){visit, context});
}
