#include "pipeline/merged_decoder.h"

#include "api/generator.h"
#include "pipeline/folder.h"

#include <string.h>

#define EXTENSION ".onnx"

enum { CACHE_HEADS = 1, CACHE_HEAD_SIZE = 3 };

/* A link from the first step to the only model that goes on from its own cache, or NULL. */
static const Link *find_handover(const Program *program)
{
    const Link *end = program->links + program->n_links, *own = NULL, *handover = NULL;

    for (const Link *link = program->links; link < end; link++) {
        if (link->input->model != link->output->model)
            continue;
        if (own && own->input->model != link->input->model)
            return NULL;
        own = link;
    }
    for (const Link *link = program->links; own && link < end; link++)
        if (link->input == own->input && link != own)
            handover = link;
    return handover;
}

/* Optimum prefers a merged decoder, and gives its first step a cache whose heads are together as
 * wide as the encoder's states. A model with other heads would no longer run there. */
static bool suits_optimum(const Program *program, const Link *handover)
{
    const OnnxfusePort *cache = &handover->input->port;

    for (const Link *link = program->links; link < program->links + program->n_links; link++) {
        const OnnxfusePort *states = &link->input->port;
        if (!link->is_cache && link->input->model == handover->output->model && states->rank == 3 &&
            cache->rank == CACHE_RANK && cache->dims[CACHE_HEADS] > 0)
            return states->dims[2] > 0 &&
                   states->dims[2] / cache->dims[CACHE_HEADS] == cache->dims[CACHE_HEAD_SIZE];
    }
    return false;
}

bool merged_decoder_find(const Program *program, const Contents *contents, MergedDecoder *merged)
{
    const Link *handover = find_handover(program);

    if (!handover || !suits_optimum(program, handover))
        return false;
    const char *first = contents->models.entries[handover->output->model].path;
    /* One file with the extension would hide the models that have none. */
    if (!folder_is_model_name(first))
        return false;
    int stem = (int)(strlen(first) - strlen(EXTENSION));
    *merged = (MergedDecoder){handover->output->model, handover->input->model,
                              path_format("%.*s_merged" EXTENSION, stem, first)};
    return !file_list_find(&contents->files, merged->path.text);
}

bool merged_decoder_make(const Pipeline *pipeline, const char *first, const char *later,
                         const char *output, bool *is_made, Problem *problem)
{
    ProgressRelay relay = {.progress = &pipeline->progress};
    OnnxfuseJob job = pipeline_job(pipeline, first, &relay);
    OnnxfuseOptions *options = pipeline_options_for(pipeline, first, problem);
    OnnxfuseError error;

    if (!options)
        return false;
    job.options = options;
    job.output = output;
    OnnxfuseStatus status = onnxfuse_merge_steps(&job, later, &error);
    onnxfuse_options_free(options);
    *is_made = status == ONNXFUSE_OK;
    return *is_made || status == ONNXFUSE_INVALID_OPTION ||
           pipeline_job_failed(&relay, &error, problem);
}
