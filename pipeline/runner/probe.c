#include "pipeline/runner/probe.h"

#include "pipeline/runner/child.h"
#include "pipeline/runner/paths.h"
#include "pipeline/runner/process.h"

#include <errno.h>

static void hear_out(Process *process, json_t *findings)
{
    while (process_listen(process) == CHILD_ALIVE)
        for (json_t *line; (line = process_take_line(process));)
            json_object_update_new(findings, line);
    process_reap(process);
}

bool probe_runtime(const char *library, Problem *problem)
{
    json_auto_t *request =
        json_pack("{si so s[]}", "task", TASK_OPEN, "library", path_to_json(library), "options");
    json_auto_t *findings = json_object();
    Process process;

    if (!request || !findings)
        return FAIL_MEMORY(problem);
    errno = process_start(&process, request);
    if (errno)
        return FAIL_ERRNO(problem, "cannot try ort_library");
    hear_out(&process, findings);

    const char *cause = text_member(findings, "obstacle");
    return json_is_true(json_object_get(findings, "library_loads")) ||
           FAIL(problem, PROBLEM_INVALID_OPTION,
                "ort_library cannot be loaded (%s); name libonnxruntime.so or, to verify nothing, "
                "give it an empty value",
                *cause ? cause : "it crashed");
}
