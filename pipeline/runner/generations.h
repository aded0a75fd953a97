/* The child's run of search.onnx beside the folder's own loop. In its request, "generator" has:
 *
 *   originals, results  a path or null for each Part
 *   links               {"from", "to", "output", "input"}, with the models as Parts
 *   config              generation_config.json
 *   model               search.onnx
 *
 * It answers with "generations", a list of {"num_beams", "tokens", "original", "results"}. The last
 * two tell of the loops over those models, as {"same", "margin"}. The results' loop is run only for
 * lossy results that leave the originals' tokens. */
#ifndef PIPELINE_RUNNER_GENERATIONS_H
#define PIPELINE_RUNNER_GENERATIONS_H

#include "pipeline/runner/runtime.h"

#include <jansson.h>

/* `job` has the options, and the encoder as its input. */
void generations_run(const json_t *request, Runtime *runtime, const OnnxfuseJob *job,
                     bool stands_in);

#endif
