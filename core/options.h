/* Job options, behind the public header's opaque type. */
#ifndef CORE_OPTIONS_H
#define CORE_OPTIONS_H

#include "onnxfuse.h"

typedef enum {
#define OPTION(id, ...) OPTION_##id,
#include "options.def"
    OPTION_COUNT
} OptionId;

typedef struct Pin {
    struct Pin *next;
    int64_t size;
    char name[];
} Pin;

/* All zero is the default. */
struct OnnxfuseOptions {
    int chosen[OPTION_COUNT];  /* of an option with choices: an index into them */
    char *text[OPTION_COUNT];  /* of one with a `check`: as it was given, or NULL */
    uint64_t disabled, forced; /* a bit for each rule */
    Pin *pins;
};

const char *option_name(OptionId id);

/* These two are for the options that hold one value; NULL where there is none. */
const char *option_value(const OnnxfuseOptions *options, OptionId id);
bool option_is_set(const OnnxfuseOptions *options, OptionId id); /* to other than its default */

/* Whether an option that is a list has this name. NULL stands for the defaults. */
bool options_list(const OnnxfuseOptions *options, OptionId id, const char *name);

#endif
