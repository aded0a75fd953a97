/* Job options, behind the public header's opaque type. */
#ifndef CORE_OPTIONS_H
#define CORE_OPTIONS_H

#include "onnxfuse.h"

typedef enum { CHOICE_TARGET, CHOICE_PRECISION, CHOICE_VERIFY, CHOICE_COUNT } Choice;

typedef struct Pin {
    struct Pin *next;
    int64_t size;
    char name[];
} Pin;

/* All zero is the default. */
struct OnnxfuseOptions {
    int chosen[CHOICE_COUNT];  /* an index into the option's values */
    uint64_t disabled, forced; /* a bit for each rule */
    Pin *pins;
};

#endif
