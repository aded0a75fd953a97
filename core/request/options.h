/* Job options, behind the public header's opaque type. */
#ifndef REQUEST_OPTIONS_H
#define REQUEST_OPTIONS_H

#include "onnxfuse.h"
#include "request/plan.h"

typedef enum {
#define OPTION(id, ...) OPTION_##id,
#include "request/options.def"
    OPTION_COUNT
} OptionId;

typedef struct Pin {
    struct Pin *next;
    int64_t size;
    char name[];
} Pin;

/* All zero is the default. */
struct OnnxfuseOptions {
    int chosen[OPTION_COUNT]; /* of an option with choices: an index into them */
    char *text[OPTION_COUNT]; /* of one with a `check`, or a list: as it was given, or NULL */
    bool given[OPTION_COUNT]; /* even if with its default value */
    Plan plan;
    Pin *pins;
    double excerpt; /* no option sets it: see OnnxfuseOrder */
};

/* Of an option that the plan does not hold: whether it has another value than its default. */
static inline bool option_is_set(const OnnxfuseOptions *options, OptionId id)
{
    return options->chosen[id] || options->text[id];
}

#endif
