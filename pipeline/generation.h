/* The option search=on: which of a folder's models generate, and the model that is made of them. */
#ifndef PIPELINE_GENERATION_H
#define PIPELINE_GENERATION_H

#include "api/generator.h"
#include "pipeline/contents.h"
#include "pipeline/program.h"

#define NO_MODEL SIZE_MAX

/* A zeroed one is not wanted. */
typedef struct {
    bool is_wanted;
    const Contents *contents;
    const char *input, *output;
    Program program;
    size_t models[PART_COUNT]; /* their places in the folder, or NO_MODEL */
    Path originals[PART_COUNT], results[PART_COUNT];
    Path path; /* of search.onnx, within the folder */
    PartLink *links;
    GeneratorRequest request;
} Generation;

/* Fails, before any model is optimized, where the option cannot be followed. Call generation_free
 * whatever it returns. */
bool generation_prepare(const Pipeline *pipeline, const Contents *contents, const char *input,
                        const char *output, Generation *generation, Problem *problem);

/* Writes search.onnx from the results, and verifies it. `options` are the later step's. */
bool generation_finish(const Pipeline *pipeline, const Generation *generation,
                       const OnnxfuseOptions *options, JobResult *result, Problem *problem);

/* Hints at the option in the report of a folder that it would make faster, and that passes the
 * checks of generation_prepare. */
bool generation_suggest(const Pipeline *pipeline, const Contents *contents, const char *input,
                        const Program *program, JobResult *result, Problem *problem);

void generation_free(Generation *generation);

/* generation_check.c: the report's "verification" of search.onnx. NULL where the job must end. */
json_t *generation_check(const Pipeline *pipeline, const Generation *generation,
                         const OnnxfuseOptions *options, Verdict *verdict, Problem *problem);

#endif
