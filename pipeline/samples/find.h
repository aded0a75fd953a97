/* Where the user's sets of inputs are, and which model each is for:
 *
 *   find.c    the sets that --feeds names, or that lie among a model's files
 *   assign.c  a folder's sets, each to the models that it suits best
 *   read.c    a set as a feed; npz.c, npy_header.c and npy_data.c read NumPy's files
 *
 * A job's samples are a JSON object, by the path of each original. */
#ifndef PIPELINE_SAMPLES_FIND_H
#define PIPELINE_SAMPLES_FIND_H

#include "support/files.h"

bool samples_is_npz(const char *path);

/* Whether the path of a folder's .npz file says that it holds inputs, whatever its arrays. */
bool samples_is_declared(const char *path);

/* The sets that `feeds` names: one file, or those in a folder. NULL when out of memory. */
json_t *samples_named_by(const char *feeds);

/* Of one model: the sets that `feeds` names or, if that is NULL, ONNX's test data beside it. Its
 * folder may hold anything, so a .npz file there does not count. */
json_t *samples_of_model(const char *original, const char *feeds);

/* Adds the paths of the sets among `files` to `sets`, in the order of their numbers. */
bool samples_among(const FileList *files, FileList *sets);

/* A stray is a .npz file that suits no model. */
bool samples_add(json_t *samples, const char *original, json_t *set);
bool samples_note_stray(json_t *samples, const char *original, const char *label);

/* As read.h takes them; NULL for none. */
json_t *samples_sets(const json_t *samples, const char *original);

/* A label, or "". */
const char *samples_stray(const json_t *samples, const char *original);

#endif
