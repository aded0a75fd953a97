/* Which outputs of a folder's models another of them reads, as a decoder reads its encoder's
 * states. No file says so, so it is told from names and shapes, and a doubt counts as a link. */
#ifndef PIPELINE_LINKS_H
#define PIPELINE_LINKS_H

#include "api/program.h"
#include "pipeline/pipeline.h"
#include "support/files.h"

typedef struct {
    size_t model;
    OnnxfusePort port; /* with a name of its own */
    bool is_read;      /* by another model */
} Port;

/* A zeroed one has no links. */
typedef struct {
    Port *ports;
    size_t count;
} Links;

/* Fails where `outputs` names one that no model has. Call links_free whatever it returns. */
bool links_find(const Pipeline *pipeline, const char *folder, const FileList *models, Links *links,
                Problem *problem);

/* The folder's options as they apply to one model: what another reads of it is kept, and whole. */
json_t *links_options_for(const Links *links, size_t model, const json_t *options);

void links_free(Links *links);

#endif
