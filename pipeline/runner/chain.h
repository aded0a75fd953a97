/* Linked models of a folder, in the order in which they run. */
#ifndef PIPELINE_RUNNER_CHAIN_H
#define PIPELINE_RUNNER_CHAIN_H

#include "onnxfuse.h"

typedef struct {
    const char *path; /* within both folders */
    const OnnxfuseOptions *options;
} ChainMember;

/* It leads from a member's earliest step to a later member, or to that member's own later step. */
typedef struct {
    size_t from, to; /* places among the members */
    const char *output, *input;
    bool is_cache;
} ChainLink;

typedef struct {
    const char *input, *output; /* the folders of the originals and of the results */
    const ChainMember *members;
    size_t n_members;
    const ChainLink *links;
    size_t n_links;
} Chain;

#endif
