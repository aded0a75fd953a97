/* One model that generates, made of a folder's encoder and decoder steps:
 *
 *   settings.c  what generation_config.json asks for
 *   wiring.c    what each input of a step takes
 *   parts.c     the models, each for one kind of step
 *   splice.c    their nodes, copied into the new model
 *   loop.c      that model: its inputs, its steps and the Loop around them
 *   scores.c    each beam's likeliest next tokens, under the settings
 *   beams.c     which of those go on, and which sequence wins
 *
 * The runtime's BeamSearch is not used, as it finds other sequences than transformers does: its
 * length penalty counts the prompt and not the end token. It also knows only one end token, leaves
 * that out of the sequence, forces no token, and wants each layer's keys and values in one tensor.
 */
#ifndef GENERATOR_GENERATOR_H
#define GENERATOR_GENERATOR_H

#include "request/generator.h"
#include "request/plan.h"
#include "target/target.h"

/* Ends the job: this folder, or its settings, are not for search=on. */
#define REFUSE(job, ...) job_fail(job, ONNXFUSE_INVALID_OPTION, "search=on: " __VA_ARGS__)

/* settings.c */
GenerationSettings settings_read(Job *job, struct json_t *config, int64_t vocabulary);

/* wiring.c */
const Generator *generator_read(Job *job, const GeneratorRequest *request);
const Wire *wiring_find(const StepWiring *step, WireRole role); /* the first, or NULL */

/* parts.c */

/* Imported, and with its facts. */
Model *part_load(Job *job, const char *path);

/* Leaves of a merged decoder what one kind of step runs. */
void part_throw_switch(Model *model, Value *input, bool is_later);

/* The first step is NULL where the later step takes that too, as it is. */
void parts_load_results(Job *job, const GeneratorRequest *request, const Generator *generator,
                        Model *parts[PART_COUNT]);

/* As beams=shared does. No caller sees this step's cache, so it needs no option. */
void part_share_beams(Model *later, Target target, const Plan *plan);

/* Both end the job where the model has none of this name. */
Value *part_input(const Model *model, const char *name);
Value *part_output(const Model *model, const char *name);

/* merge.c: one model with both steps, ready for export. */
Model *steps_merge(const Model *first, const Model *later);

/* loop.c: the model, ready for export. */
Model *generator_build(const Generator *generator, Model *const parts[PART_COUNT]);

#endif
