/* The runtime packs each model's weights by itself, so a decoder whose steps are two files is in
 * memory twice, also where they share a data file. storage=shared adds the two as one model. */
#ifndef PIPELINE_MERGED_DECODER_H
#define PIPELINE_MERGED_DECODER_H

#include "pipeline/contents.h"
#include "pipeline/program.h"

typedef struct {
    size_t first, later; /* the steps' places among the folder's models */
    Path path;           /* of the merged model, within the folder */
} MergedDecoder;

/* False where the folder has no such pair, or a merged decoder of its own. */
bool merged_decoder_find(const Program *program, const Contents *contents, MergedDecoder *merged);

/* Joins the originals at `output`. Where they do not fit into one model, that is no failure, and
 * `is_made` is false. */
bool merged_decoder_make(const Pipeline *pipeline, const char *first, const char *later,
                         const char *output, bool *is_made, Problem *problem);

#endif
