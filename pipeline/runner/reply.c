#include "pipeline/runner/reply.h"

#include "support/files.h"

#include <stdarg.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define MEASURED_DIGITS JSON_REAL_PRECISION(8)

void reply_with(json_t *findings)
{
    char *line = findings ? onnxfuse_json_text(findings, JSON_COMPACT | MEASURED_DIGITS) : NULL;

    if (!line || !files_write_all(REPLY_DESCRIPTOR, line, strlen(line)) ||
        !files_write_all(REPLY_DESCRIPTOR, "\n", 1))
        _exit(EXIT_FAILURE);
    free(line);
    json_decref(findings);
}

void reply_step(ChildStep step)
{
    reply_with(json_pack("{si}", "step", (int)step));
}

void reply_last(const char *key, const char *format, ...)
{
    char sentence[700];
    va_list arguments;

    va_start(arguments, format);
    vsnprintf(sentence, sizeof sentence, format, arguments);
    va_end(arguments);
    reply_with(json_pack("{so}", key, text_to_json(sentence)));
    _exit(EXIT_SUCCESS);
}
