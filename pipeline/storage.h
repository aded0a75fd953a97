/* Which of a folder's results keep their weights together, and in which files. */
#ifndef PIPELINE_STORAGE_H
#define PIPELINE_STORAGE_H

#include "pipeline/data_names.h"
#include "pipeline/program.h"
#include "request/shared_data.h"

/* Data files that several results are written into. */
typedef struct {
    FileList files; /* within the folder */
    char **paths;   /* the same, in the output */
    SharedData data;
} Store;

/* What one model's result does with its weights. */
typedef struct {
    FileList data; /* the original's data files, sorted */
    Store *store;  /* NULL where it has them to itself */
} Placement;

/* A zeroed one has no models. */
typedef struct {
    const FileList *models;
    Placement *placements; /* one for each of them */
    Store *stores;
    size_t n_placements, n_stores;
} Storage;

/* Takes over `data`, the data files of the next model. False when out of memory. */
bool storage_add_model(Storage *storage, FileList *data);

/* With `shares_all` the models of each directory get one store. Without it, those that share a data
 * file do. */
bool storage_arrange(Storage *storage, const FileList *models, const char *output, bool shares_all,
                     Problem *problem);

/* What the result calls its data files. They last as long as `storage`. */
DataNames storage_names(const Storage *storage, size_t model);

/* Makes the model's store no more readable than the original and its data, which are in `input`. */
void storage_limit_permissions(const Storage *storage, size_t model, const char *input);

/* A later step that has its own copy of its first step's weights, though they could share a store.
 * The number of models if there is none. */
size_t storage_find_repeater(const Storage *storage, const Program *program);

/* Of all stores, so far. */
uint64_t storage_bytes(const Storage *storage);

void storage_free(Storage *storage);

#endif
