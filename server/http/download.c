#include "server/http/download.h"

#include "server/model/tar.h"

#include <fcntl.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

enum { TAR_BLOCK = 256 << 10 };

typedef struct {
    uint64_t start, size;
    unsigned status;
} Slice;

typedef struct {
    Tar *tar;
    Slice slice;
} TarBody;

bool require_success(Request *request, const Job *job)
{
    if (!job_is_finished(job))
        return FAIL(&request->problem, PROBLEM_NOT_READY,
                    "the job is %s; wait for it with GET /jobs/%s?wait=30",
                    job_state_name(job->state), job->id.text);
    request->problem = job->error;
    return job->state == JOB_SUCCEEDED;
}

/* One range of bytes, with `last` inclusive. RFC 9110 has anything else ignored. */
static bool parse_range(const char *range, uint64_t total, uint64_t *first, uint64_t *last)
{
    const char *spec = text_after(range, "bytes=");
    uint64_t suffix;

    *last = UINT64_MAX;
    if (!spec)
        return false;
    if (*spec == '-' && text_to_number(spec + 1, &suffix)) {
        *first = suffix < total ? total - suffix : 0;
        return true;
    }
    const char *dash = text_read_number(spec, first);
    return dash && *dash == '-' && (!dash[1] || text_to_number(dash + 1, last)) && *first <= *last;
}

static bool choose_slice(Request *request, const char *range, uint64_t total, Slice *slice)
{
    uint64_t first;
    uint64_t last;

    *slice = (Slice){0, total, MHD_HTTP_OK};
    if (!range || !parse_range(range, total, &first, &last))
        return true;
    if (first >= total) {
        reply_header(request, MHD_HTTP_HEADER_CONTENT_RANGE, "bytes */%" PRIu64, total);
        return FAIL(&request->problem, PROBLEM_INVALID_RANGE,
                    "the range starts past the end; the result has %" PRIu64 " bytes", total);
    }
    last = last < total ? last : total - 1;
    *slice = (Slice){first, last - first + 1, MHD_HTTP_PARTIAL_CONTENT};
    reply_header(request, MHD_HTTP_HEADER_CONTENT_RANGE, "bytes %" PRIu64 "-%" PRIu64 "/%" PRIu64,
                 first, last, total);
    return true;
}

static bool reply_attachment(Request *request, const Slice *slice, bool as_tar,
                             struct MHD_Response *body)
{
    reply_header(request, MHD_HTTP_HEADER_CONTENT_DISPOSITION,
                 "attachment; filename=\"optimized.%s\"", as_tar ? "tar" : "onnx");
    return reply(request, slice->status, as_tar ? MEDIA_TAR : MEDIA_MODEL, body);
}

static bool reply_file(Request *request, const char *path, const char *range)
{
    int file = open(path, O_RDONLY | O_CLOEXEC);
    struct MHD_Response *body = NULL;
    struct stat status;
    Slice slice;

    if (file < 0)
        return FAIL_ERRNO(&request->problem, "cannot read the result");
    bool ok = (fstat(file, &status) == 0 || FAIL_ERRNO(&request->problem, "cannot read it")) &&
              choose_slice(request, range, (uint64_t)status.st_size, &slice);
    if (ok)
        body = MHD_create_response_from_fd_at_offset64(slice.size, file, slice.start);
    if (!body)
        close(file);
    return ok && reply_attachment(request, &slice, false, body);
}

static ssize_t read_tar_body(void *context, uint64_t position, char *buffer, size_t size)
{
    TarBody *body = context;
    uint64_t left = body->slice.size - position;
    ssize_t got =
        tar_read(body->tar, body->slice.start + position, buffer, size < left ? size : left);

    return got > 0 ? got : MHD_CONTENT_READER_END_WITH_ERROR;
}

static void free_tar_body(void *context)
{
    TarBody *body = context;

    if (body->tar)
        tar_close(body->tar);
    free(body);
}

static bool reply_tar(Request *request, const Job *job, const char *folder, const char *range)
{
    TarBody *source = calloc(1, sizeof *source);
    struct MHD_Response *body = NULL;
    Slice slice;

    if (!source)
        return FAIL_MEMORY(&request->problem);
    source->tar = tar_open(folder, job->report, job->finished_at / 1000, &request->problem);
    bool ok = source->tar && choose_slice(request, range, tar_size(source->tar), &slice);
    if (ok) {
        source->slice = slice;
        body = MHD_create_response_from_callback(slice.size, TAR_BLOCK, read_tar_body, source,
                                                 free_tar_body);
    }
    if (!body)
        free_tar_body(source);
    return ok && reply_attachment(request, &slice, true, body);
}

bool reply_result(Request *request, const Job *job, bool as_tar, const char *range)
{
    Path folder = job_path(request->settings, job->id, JOB_RESULT);
    const char *if_range = request_header(request, MHD_HTTP_HEADER_IF_RANGE);
    char tag[JOB_ID_LENGTH + 16];

    snprintf(tag, sizeof tag, "\"%s%s\"", job->id.text, as_tar ? ".tar" : "");
    if (if_range && strcmp(if_range, tag) != 0)
        range = NULL;
    reply_header(request, MHD_HTTP_HEADER_ETAG, "%s", tag);
    reply_header(request, MHD_HTTP_HEADER_ACCEPT_RANGES, "bytes");
    reply_header(request, MHD_HTTP_HEADER_VARY, "Accept");
    return as_tar ? reply_tar(request, job, folder.text, range)
                  : reply_file(request, PATH("%s/%s", folder.text, job->file), range);
}
