/* Every way in which a request or a job can fail. The codes are part of the public contract. */
#ifndef SUPPORT_PROBLEM_H
#define SUPPORT_PROBLEM_H

#include "probing.h"
#include "support/text.h"

typedef enum {
    PROBLEM_NONE,
    PROBLEM_BAD_REQUEST,
    PROBLEM_INVALID_OPTION,
    PROBLEM_UNAUTHORIZED,
    PROBLEM_FORBIDDEN,
    PROBLEM_NOT_FOUND,
    PROBLEM_METHOD_NOT_ALLOWED,
    PROBLEM_TAR_REQUIRED,
    PROBLEM_NOT_READY,
    PROBLEM_CANCELLED,
    PROBLEM_UPLOAD_LIMIT,
    PROBLEM_INVALID_RANGE,
    PROBLEM_NOT_ONNX,
    PROBLEM_NO_MODEL,
    PROBLEM_INVALID_MODEL,
    PROBLEM_MISSING_DATA,
    PROBLEM_INVALID_ARCHIVE,
    PROBLEM_INVALID_PATH,
    PROBLEM_UNPACK_LIMIT,
    PROBLEM_MODEL_LIMIT,
    PROBLEM_MEMORY_LIMIT,
    PROBLEM_TIME_LIMIT,
    PROBLEM_VERIFICATION_FAILED,
    PROBLEM_NOT_VERIFIED,
    PROBLEM_CRASHED,
    PROBLEM_REGISTRY_ERROR,
    PROBLEM_QUEUE_FULL,
    PROBLEM_IO_ERROR,
    PROBLEM_INTERNAL_ERROR,
    PROBLEM_DRAINING,
    PROBLEM_UNAVAILABLE,
    PROBLEM_DISK_FULL
} ProblemCode;

typedef struct {
    ProblemCode code;
    char detail[1024]; /* the cause and what to do about it; printable UTF-8 */
} Problem;

void problem_set(Problem *problem, ProblemCode code, const char *format, ...) PRINTF_LIKE(3, 4);

/* For a failed system call: appends errno's text, and tells a full disk from other faults. */
void problem_set_errno(Problem *problem, const char *format, ...) PRINTF_LIKE(2, 3);

void problem_set_core(Problem *problem, const OnnxfuseError *error);

/* Puts "`subject`: " before the detail. */
void problem_prefix(Problem *problem, const char *subject);

/* Each is false, so that a function can end with `return FAIL(...)`. */
#define FAIL(...) (problem_set(__VA_ARGS__), false)
#define FAIL_ERRNO(...) (problem_set_errno(__VA_ARGS__), false)
#define FAIL_CORE(problem, error) (problem_set_core(problem, error), false)
#define FAIL_MEMORY(problem) FAIL(problem, PROBLEM_INTERNAL_ERROR, "out of memory")

const char *problem_name(ProblemCode code);
ProblemCode problem_named(const char *name);
unsigned problem_status(ProblemCode code);

/* The RFC 9457 document. */
json_t *problem_to_json(const Problem *problem);

#endif
