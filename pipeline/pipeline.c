#include "pipeline/pipeline.h"

#include "pipeline/folder.h"
#include "pipeline/options.h"
#include "pipeline/sequence.h"

#include <string.h>
#include <sys/stat.h>

bool pipeline_verifies(const Pipeline *pipeline)
{
    return *pipeline->settings->ort_library && !options_have(pipeline->options, "verify", "off");
}

static void tell_unverified(const Pipeline *pipeline, OnnxfuseResult *result)
{
    Path ending =
        path_format("; verification skipped: %s%s",
                    options_have(pipeline->options, "verify", "off") ? "verify is off"
                                                                     : "no ort_library is set",
                    pipeline->feeds ? "; warning: given inputs were not used" : "");

    result->summary[sizeof result->summary - 1 - strlen(ending.text)] = '\0';
    text_append(result->summary, sizeof result->summary, "%s", ending.text);
}

bool pipeline_run(const Pipeline *pipeline, const char *input, const char *output,
                  OnnxfuseResult *result, Problem *problem)
{
    struct stat status;
    bool ok = stat(input, &status) == 0 && S_ISDIR(status.st_mode)
                  ? folder_optimize(pipeline, input, output, result, problem)
                  : sequence_run(pipeline, input, output, result, problem);

    if (ok && !pipeline_verifies(pipeline))
        tell_unverified(pipeline, result);
    return ok;
}
