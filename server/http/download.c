#include "server/http/download.h"

#include "server/base/crypto.h"
#include "server/base/log.h"
#include "server/jobs/blobs/crc32c.h"
#include "server/jobs/blobs/tar.h"

#include <fcntl.h>
#include <inttypes.h>
#include <openssl/evp.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

typedef struct {
    uint64_t start, size;
    unsigned status;
} Slice;

typedef struct {
    JobId job;
    Reader *reader;
    Tar *tar; /* NULL for one model */
    uint64_t total;
    Slice slice;
} Body;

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
    return true;
}

static bool open_body(Request *request, const Job *job, bool as_tar, Body *body)
{
    Blobs *blobs = request->jobs->blobs;

    body->job = job->id;
    body->reader = blobs->open_result(blobs, job, &request->problem);
    if (!body->reader)
        return false;
    if (body->reader->manifest.files.count == 0)
        return reader_fail_damaged(&request->problem, "they are gone");
    if (as_tar && !(body->tar = tar_open(body->reader, job->report, job->finished_at / 1000,
                                         &request->problem)))
        return false;
    body->total = as_tar ? tar_size(body->tar) : body->reader->manifest.files.total_size;
    return true;
}

static void free_body(void *context)
{
    Body *body = context;

    tar_close(body->tar);
    reader_close(body->reader);
    free(body);
}

static size_t read_body(Body *body, uint64_t offset, char *buffer, size_t size, Problem *problem)
{
    return body->tar ? tar_read(body->tar, offset, buffer, size, problem)
                     : reader_read(body->reader, offset, buffer, size, problem);
}

/* Once the status has gone out, damage can only end the answer short of its Content-Length. */
static ssize_t send_body(void *context, uint64_t position, char *buffer, size_t size)
{
    Body *body = context;
    Problem problem;
    size_t got = read_body(body, body->slice.start + position, buffer,
                           at_most(size, body->slice.size - position), &problem);

    if (got)
        return (ssize_t)got;
    problem_prefix(&problem, body->job.text);
    log_problem("download", &problem);
    return MHD_CONTENT_READER_END_WITH_ERROR;
}

/* So that a fault there, and so any in a small result, gets a status that says why. The reader
 * keeps what it has fetched. */
static bool read_ahead(Request *request, Body *body)
{
    bool has_content = body->reader->manifest.files.total_size > 0;
    char byte;

    if (body->slice.start > 0)
        return read_body(body, body->slice.start, &byte, 1, &request->problem);
    return !has_content || reader_read(body->reader, 0, &byte, 1, &request->problem);
}

/* By RFC 9530, a weight of 0 says that an algorithm is not acceptable. */
static bool wants_sha256(const Request *request)
{
    const char *wanted = request_header(request, "Want-Repr-Digest");
    const char *named = wanted ? strstr(wanted, "sha-256") : NULL;

    return named && !text_starts_with(named, "sha-256=0");
}

/* Reads the whole body. `base64` is for the caller to free. */
static bool compute_sha256(Request *request, Body *body, char **base64)
{
    Problem *problem = &request->problem;
    EVP_MD_CTX *hash = EVP_MD_CTX_new();
    char piece[64 << 10];
    unsigned char digest[EVP_MAX_MD_SIZE];
    unsigned length;
    bool ok = (hash && EVP_DigestInit(hash, EVP_sha256())) || FAIL_MEMORY(problem);

    for (size_t offset = 0, got = 0; ok && offset < body->total; offset += got)
        ok = (!request->jobs->stopped ||
              FAIL(problem, PROBLEM_DRAINING, "the daemon is shutting down")) &&
             (got = read_body(body, offset, piece, sizeof piece, problem)) &&
             (EVP_DigestUpdate(hash, piece, got) || FAIL_MEMORY(problem));
    ok = ok &&
         ((EVP_DigestFinal(hash, digest, &length) && (*base64 = crypto_base64(digest, length))) ||
          FAIL_MEMORY(problem));
    EVP_MD_CTX_free(hash);
    return ok;
}

static bool has_checksum(const Body *body)
{
    return body->reader->manifest.file_crcs != NULL;
}

static uint32_t checksum_of(const Body *body)
{
    return body->tar ? tar_crc(body->tar) : body->reader->manifest.file_crcs[0];
}

static bool add_digests(Request *request, Body *body)
{
    char *sha256 = NULL;
    char digests[128] = "";

    if (wants_sha256(request) && !compute_sha256(request, body, &sha256))
        return false;
    if (sha256)
        text_append(digests, sizeof digests, "sha-256=:%s:", sha256);
    if (has_checksum(body))
        text_append(digests, sizeof digests, "%scrc32c=:%s:", sha256 ? ", " : "",
                    crc32c_base64(checksum_of(body)).text);
    if (*digests)
        reply_header(request, "Repr-Digest", "%s", digests);
    free(sha256);
    return true;
}

static bool add_headers(Request *request, Body *body, const char *range)
{
    const char *if_range = request_header(request, MHD_HTTP_HEADER_IF_RANGE);
    char tag[JOB_ID_LENGTH + 32] = "";

    text_append(tag, sizeof tag, "\"%s", body->job.text);
    if (has_checksum(body))
        text_append(tag, sizeof tag, "-%08" PRIx32, checksum_of(body));
    text_append(tag, sizeof tag, "%s\"", body->tar ? ".tar" : "");
    if (if_range && strcmp(if_range, tag) != 0)
        range = NULL;

    reply_header(request, MHD_HTTP_HEADER_ACCEPT_RANGES, "bytes");
    reply_header(request, MHD_HTTP_HEADER_VARY, "Accept");
    if (!choose_slice(request, range, body->total, &body->slice) || !read_ahead(request, body) ||
        !add_digests(request, body))
        return false;
    if (body->slice.status == MHD_HTTP_PARTIAL_CONTENT)
        reply_header(request, MHD_HTTP_HEADER_CONTENT_RANGE,
                     "bytes %" PRIu64 "-%" PRIu64 "/%" PRIu64, body->slice.start,
                     body->slice.start + body->slice.size - 1, body->total);
    reply_header(request, MHD_HTTP_HEADER_ETAG, "%s", tag);
    reply_header(request, MHD_HTTP_HEADER_CONTENT_DISPOSITION,
                 "attachment; filename=\"optimized.%s\"", body->tar ? "tar" : "onnx");
    if (body->tar && *tar_renamed_report(body->tar))
        reply_header(request, "Onnxfuse-Renamed-Report", "%s", tar_renamed_report(body->tar));
    return true;
}

/* For the client that has waited for its model: the checksum was taken from that very file a moment
 * ago, so the kernel may send it without another pass. */
static struct MHD_Response *respond_with_fresh_file(const Request *request, const Job *job,
                                                    const Body *body)
{
    if (body->tar || request->jobs->shared || request->hold.purpose != HOLD_ATTACHED)
        return NULL;

    int file = open(PATH("%s/%s", job_path(request->settings, job->id, JOB_RESULT).text, job->file),
                    O_RDONLY | O_CLOEXEC);
    struct MHD_Response *response =
        file < 0 ? NULL : MHD_create_response_from_fd64(body->total, file);
    if (!response && file >= 0)
        close(file);
    return response;
}

bool reply_result(Request *request, const Job *job, bool as_tar, const char *range)
{
    Body *body = calloc(1, sizeof *body);
    if (!body)
        return FAIL_MEMORY(&request->problem);

    bool ok = open_body(request, job, as_tar, body) && add_headers(request, body, range);
    unsigned status = body->slice.status;
    struct MHD_Response *whole_file = ok ? respond_with_fresh_file(request, job, body) : NULL;
    struct MHD_Response *streamed = NULL;
    if (ok && !whole_file)
        streamed = MHD_create_response_from_callback(body->slice.size,
                                                     at_most(body->slice.size + 1, BLOB_BLOCK),
                                                     send_body, body, free_body);
    if (!streamed)
        free_body(body);
    return ok && reply(request, status, as_tar ? MEDIA_TAR : MEDIA_MODEL,
                       streamed ? streamed : whole_file);
}
