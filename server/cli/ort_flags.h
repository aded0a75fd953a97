/* The flags of `python -m onnxruntime.transformers.optimizer`, as job options. */
#ifndef SERVER_CLI_ORT_FLAGS_H
#define SERVER_CLI_ORT_FLAGS_H

#include "server/cli/cli.h"

/* As there, a flag may be shortened. NULL unless exactly one starts so. */
const char *ort_flags_complete(const char *start);

bool ort_flags_has(const char *name);
bool ort_flags_is_switch(const char *name);

/* Adds the job options that those among `arguments` stand for, and names on standard error the ones
 * that are not needed. One that cannot be honoured is an error. */
bool ort_flags_translate(const Arguments *arguments, json_t *options, Problem *problem);

/* Those that are taken, for commands.h. */
json_t *ort_flags_describe(void);

#endif
