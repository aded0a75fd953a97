#include "support/problem.h"

#include <errno.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>

static const struct {
    const char *name;
    unsigned status;
    const char *title;
} problems[] = {
    [PROBLEM_NONE] = {"", 200, ""},
    [PROBLEM_BAD_REQUEST] = {"bad_request", 400, "Malformed request"},
    [PROBLEM_INVALID_OPTION] = {"invalid_option", 400, "Invalid option"},
    [PROBLEM_UNAUTHORIZED] = {"unauthorized", 401, "Missing or wrong credentials"},
    [PROBLEM_FORBIDDEN] = {"forbidden", 403, "The request is from or for another site"},
    [PROBLEM_NOT_FOUND] = {"not_found", 404, "Not found"},
    [PROBLEM_METHOD_NOT_ALLOWED] = {"method_not_allowed", 405, "Method not allowed"},
    [PROBLEM_TAR_REQUIRED] = {"tar_required", 406, "The result is several files"},
    [PROBLEM_NOT_READY] = {"not_ready", 409, "The job has not finished"},
    [PROBLEM_CANCELLED] = {"cancelled", 409, "The job was cancelled"},
    [PROBLEM_UPLOAD_LIMIT] = {"upload_limit", 413, "The upload is too large"},
    [PROBLEM_INVALID_RANGE] = {"invalid_range", 416, "Range not satisfiable"},
    [PROBLEM_NOT_ONNX] = {"not_onnx", 422, "Not an ONNX model"},
    [PROBLEM_NO_MODEL] = {"no_model", 422, "No ONNX model among the files"},
    [PROBLEM_INVALID_MODEL] = {"invalid_model", 422, "Invalid model"},
    [PROBLEM_MISSING_DATA] = {"missing_data", 422, "External data is missing"},
    [PROBLEM_INVALID_ARCHIVE] = {"invalid_archive", 422, "Unreadable archive"},
    [PROBLEM_INVALID_PATH] = {"invalid_path", 422, "A file cannot be stored under its name"},
    [PROBLEM_UNPACK_LIMIT] = {"unpack_limit", 422, "The files exceed a limit"},
    [PROBLEM_MODEL_LIMIT] = {"model_limit", 422, "The model exceeds a limit"},
    [PROBLEM_MEMORY_LIMIT] = {"memory_limit", 422, "The job exceeded its memory limit"},
    [PROBLEM_TIME_LIMIT] = {"time_limit", 422, "The job exceeded its time limit"},
    [PROBLEM_VERIFICATION_FAILED] = {"verification_failed", 422, "The result failed verification"},
    [PROBLEM_NOT_VERIFIED] = {"not_verified", 422, "The result could not be verified"},
    [PROBLEM_CRASHED] = {"crashed", 422, "The daemon kept dying while running the job"},
    [PROBLEM_REGISTRY_ERROR] = {"registry_error", 422, "The model registry failed"},
    [PROBLEM_QUEUE_FULL] = {"queue_full", 429, "The queue is full"},
    [PROBLEM_IO_ERROR] = {"io_error", 500, "A file could not be read or written"},
    [PROBLEM_INTERNAL_ERROR] = {"internal_error", 500, "Internal error"},
    [PROBLEM_DRAINING] = {"draining", 503, "The daemon is shutting down"},
    [PROBLEM_UNAVAILABLE] = {"unavailable", 503, "Storage is not available"},
    [PROBLEM_DISK_FULL] = {"disk_full", 507, "The disk is full"},
};

void problem_set(Problem *problem, ProblemCode code, const char *format, ...)
{
    char detail[sizeof problem->detail]; /* the old detail may be among the arguments */
    va_list arguments;

    va_start(arguments, format);
    vsnprintf(detail, sizeof detail, format, arguments);
    va_end(arguments);
    onnxfuse_make_printable(detail);
    text_copy(problem->detail, sizeof problem->detail, detail);
    problem->code = code;
}

void problem_set_errno(Problem *problem, const char *format, ...)
{
    int cause = errno;
    char action[sizeof problem->detail / 2];
    char reason[128];
    va_list arguments;

    va_start(arguments, format);
    vsnprintf(action, sizeof action, format, arguments);
    va_end(arguments);
    problem_set(problem, cause == ENOSPC || cause == EDQUOT ? PROBLEM_DISK_FULL : PROBLEM_IO_ERROR,
                "%s: %s", action, strerror_r(cause, reason, sizeof reason));
}

void problem_set_core(Problem *problem, const OnnxfuseError *error)
{
    problem_set(problem, problem_named(onnxfuse_status_code(error->status)), "%s", error->detail);
}

void problem_prefix(Problem *problem, const char *subject)
{
    problem_set(problem, problem->code, "%.255s: %s", subject, problem->detail);
}

const char *problem_name(ProblemCode code)
{
    return problems[code].name;
}

ProblemCode problem_named(const char *name)
{
    for (size_t code = 0; code < COUNT(problems); code++)
        if (strcmp(problems[code].name, name) == 0)
            return (ProblemCode)code;
    return PROBLEM_INTERNAL_ERROR;
}

unsigned problem_status(ProblemCode code)
{
    return problems[code].status;
}

json_t *problem_to_json(const Problem *problem)
{
    const char *name = problem_name(problem->code);

    return json_pack("{ss+ ss si ss ss}", "type", "urn:onnxfuse:problem:", name, "title",
                     problems[problem->code].title, "status", (int)problem_status(problem->code),
                     "code", name, "detail", problem->detail);
}
