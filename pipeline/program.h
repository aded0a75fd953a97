/* A folder's models as one program: which outputs feed which inputs, as an encoder's states feed
 * its decoder. No file says so, so it is told from names and shapes. */
#ifndef PIPELINE_PROGRAM_H
#define PIPELINE_PROGRAM_H

#include "api/program.h"
#include "pipeline/pipeline.h"
#include "support/files.h"

#define CACHE_RANK 4

typedef struct {
    size_t model;
    OnnxfusePort port; /* with a name of its own */
    bool is_read;      /* an output that is linked, or may be: here a doubt counts as a link */
} Port;

typedef struct {
    const Port *output, *input;
    bool is_cache; /* the input is that of a later step */
} Link;

/* With one model it has no ports. */
typedef struct {
    const FileList *models;
    Port *ports; /* model by model */
    size_t n_ports;
    Link *links; /* in the order of their inputs */
    size_t n_links;
} Program;

/* Fails where `outputs` names one that no model has. Call program_free whatever it returns. */
bool program_read(const Pipeline *pipeline, const char *folder, const FileList *models,
                  Program *program, Problem *problem);

/* The ports and the links alone, also of one model. */
bool program_link(const Pipeline *pipeline, const char *folder, const FileList *models,
                  Program *program, Problem *problem);

/* The folder's options as they apply to one model: what is read of it is kept, and whole. */
json_t *program_options_for(const Program *program, size_t model, const json_t *options);

void program_free(Program *program);

#endif
