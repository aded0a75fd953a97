#include "generator/generator.h"

#include "base/text.h"
#include "io/io.h"
#include "rewrite/driver.h"
#include "rules/rules.h"

static const char *name_of(const Model *model)
{
    return basename(model->file->path);
}

Model *part_load(Job *job, const char *path)
{
    Model *model = model_load(job, path);
    const char *obstacle = model_obstacle(model);
    if (obstacle)
        REFUSE(job, "'%.200s' cannot be used: %s", name_of(model), obstacle);
    model_import(model);
    facts_rebuild(model);
    return model;
}

Value *part_input(const Model *model, const char *name)
{
    for (size_t i = 0; i < model->graph->inputs.count; i++) {
        if (text_equal(model->graph->inputs.at[i]->name, name))
            return model->graph->inputs.at[i];
    }
    REFUSE(model->job, "'%.200s' has no input '%.200s'", name_of(model), name);
}

Value *part_output(const Model *model, const char *name)
{
    for (int i = 0; i < model->graph->exit->n_inputs; i++) {
        if (text_equal(model->graph->proto->output[i]->name, name))
            return input_of(model->graph->exit, i);
    }
    REFUSE(model->job, "the output '%.200s' of '%.200s' is needed; add it to outputs", name,
           name_of(model));
}

void part_throw_switch(Model *model, Value *input, bool is_later)
{
    TensorType type = {DT_BOOL, rank_of(input) > 0, (const int64_t[]){1}};
    Target target = target_new(&providers[0], PRECISION_KEEP, model->opset);
    value_replace(input, facts_constant(model, tensor_from_numbers(&model->tensors, type,
                                                                   &(Number){is_later})));
    rewrite_model(model, &(RuleSet){(const Rule *[]){&rule_constant_if}, 1, .target = &target});
}

void part_share_beams(Model *later, Target target, const Plan *plan)
{
    target.shares_beams = true;
    rewrite_model(later,
                  &(RuleSet){(const Rule *[]){&rule_shared_beams}, 1, plan, .target = &target});
}

static Model *load_step(Job *job, const char *path, const StepWiring *step, bool is_later)
{
    Model *model = part_load(job, path);
    const Wire *wire = wiring_find(step, WIRE_SWITCH);
    if (wire)
        part_throw_switch(model, part_input(model, wire->name), is_later);
    return model;
}

void parts_load_results(Job *job, const GeneratorRequest *request, const Generator *generator,
                        Model *parts[PART_COUNT])
{
    const char *encoder = request->results[PART_ENCODER], *first = request->results[PART_FIRST],
               *later = request->results[PART_LATER];
    if (!first && (encoder || wiring_find(&generator->later, WIRE_SWITCH)))
        first = later;
    parts[PART_ENCODER] = encoder ? part_load(job, encoder) : NULL;
    parts[PART_FIRST] = first ? load_step(job, first, &generator->first, false) : NULL;
    parts[PART_LATER] = load_step(job, later, &generator->later, true);
}
