#include "server/jobs/blobs/s3.h"

#include "server/jobs/blobs/aws.h"
#include "server/jobs/blobs/credentials.h"
#include "server/jobs/blobs/s3_address.h"
#include "support/clock.h"

#include <inttypes.h>
#include <libxml/parser.h>
#include <math.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>

#define FIRST_PAUSE 0.1
#define LONGEST_PAUSE 4.0
#define BUSY_SECONDS 20.0 /* for so long a store that asks us to slow down is tried again */

enum { TRIES = 4, SILENT_SECONDS = 60, MAX_IDLE = 16 };

struct S3 {
    S3Address address;
    Path signing;
    Credentials credentials;
    Patience *patience;
    atomic_bool locked_out;

    pthread_mutex_t lock;
    CURL *idle[MAX_IDLE]; /* kept for their connections */
    size_t idle_count;
};

S3 *s3_open(const Settings *settings, Patience *patience, Problem *problem)
{
    S3 *s3 = calloc(1, sizeof *s3);

    if (!(s3 || FAIL_MEMORY(problem)) || !s3_locate(settings, &s3->address, problem) ||
        !credentials_init(&s3->credentials, problem)) {
        free(s3);
        return NULL;
    }
    s3->signing = path_format("aws:amz:%s:s3", aws_region());
    s3->patience = patience;
    xmlInitParser();
    pthread_mutex_init(&s3->lock, NULL);
    return s3;
}

void s3_close(S3 *s3)
{
    while (s3 && s3->idle_count > 0)
        curl_easy_cleanup(s3->idle[--s3->idle_count]);
    free(s3);
}

bool s3_may_be_path_style(const S3 *s3)
{
    return *s3->address.path_style_url.text;
}

void s3_use_path_style(S3 *s3)
{
    s3->address.url = s3->address.path_style_url;
}

bool s3_is_locked_out(const S3 *s3)
{
    return s3->locked_out;
}

bool s3_answered(const S3Answer *answer, const char *error_code)
{
    return strcmp(answer->error_code.text, error_code) == 0;
}

Path s3_key(const S3 *s3, const char *name)
{
    return path_format("%s%s", s3->address.prefix.text, name);
}

static CURL *take_handle(S3 *s3)
{
    pthread_mutex_lock(&s3->lock);
    CURL *curl = s3->idle_count > 0 ? s3->idle[--s3->idle_count] : NULL;
    pthread_mutex_unlock(&s3->lock);
    return curl ? curl : curl_easy_init();
}

static void give_handle_back(S3 *s3, CURL *curl)
{
    pthread_mutex_lock(&s3->lock);
    bool kept = s3->idle_count < MAX_IDLE;
    if (kept)
        s3->idle[s3->idle_count++] = curl;
    pthread_mutex_unlock(&s3->lock);
    if (!kept)
        curl_easy_cleanup(curl);
}

/* A call, over all its tries. */
typedef struct {
    S3 *s3;
    const S3Call *call;
    double began;
    int tries;

    /* Of the last try. */
    long status;
    double retry_after;
} Effort;

static bool may_go_on(const Effort *effort, Problem *problem)
{
    const S3Call *call = effort->call;

    return (!call->progress ||
            progress_report(call->progress, call->sink ? "download" : "store", 0, problem)) &&
           patience_lasts(effort->s3->patience, effort->began, problem);
}

/* One try at a call. */
typedef struct {
    const Effort *effort;
    const S3Call *call;
    Outgoing http;
    uint64_t moved; /* of the range, up or down */
    Problem local;  /* a reason to stop that lies on this side */
} Try;

static size_t on_data(char *data, size_t one, size_t size, void *context)
{
    Try *try = context;

    (void)one;
    if (!try->call->sink || outgoing_status(&try->http) / 100 != 2)
        return outgoing_collect(&try->http, data, size);
    if (size > try->call->size - try->moved)
        return FAIL(&try->local, PROBLEM_IO_ERROR, "the object store does not honour ranges");
    memcpy(try->call->sink + try->moved, data, size);
    try->moved += size;
    return size;
}

static size_t on_read(char *buffer, size_t one, size_t size, void *context)
{
    Try *try = context;
    const S3Call *call = try->call;

    (void)one;
    if (try->moved == call->size)
        return 0;
    size = reader_read(call->source, call->offset + try->moved, buffer,
                       at_most(size, call->size - try->moved), &try->local);
    try->moved += size;
    return size ? size : CURL_READFUNC_ABORT;
}

static int on_progress(void *context, curl_off_t a, curl_off_t b, curl_off_t c, curl_off_t d)
{
    Try *try = context;

    (void)a, (void)b, (void)c, (void)d;
    return !may_go_on(try->effort, &try->local);
}

static void set_body(Try *try, CURL *curl)
{
    const S3Call *call = try->call;

    if (call->source) {
        outgoing_upload(&try->http, call->size, BLOB_BLOCK, on_read, try);
    } else if (call->text) {
        curl_easy_setopt(curl, CURLOPT_POSTFIELDS, call->text);
        outgoing_add_header(&try->http, "Content-Type: %s",
                            *call->text ? "application/xml" : "binary/octet-stream");
    } else if (call->sink) {
        curl_easy_setopt(curl, CURLOPT_RANGE,
                         PATH("%" PRIu64 "-%" PRIu64, call->offset, call->offset + call->size - 1));
        curl_easy_setopt(curl, CURLOPT_BUFFERSIZE, (long)BLOB_BLOCK);
    }
}

static void configure(const S3 *s3, const Keys *keys, Try *try, CURL *curl)
{
    const S3Call *call = try->call;

    curl_easy_setopt(curl, CURLOPT_CUSTOMREQUEST, call->method);
    curl_easy_setopt(curl, CURLOPT_AWS_SIGV4, s3->signing.text);
    curl_easy_setopt(curl, CURLOPT_USERNAME, keys->id);
    curl_easy_setopt(curl, CURLOPT_PASSWORD, keys->secret);
    curl_easy_setopt(curl, CURLOPT_TIMEOUT, call->seconds);
    curl_easy_setopt(curl, CURLOPT_LOW_SPEED_LIMIT, 1L);
    /* Joining an upload's parts can take minutes, in which S3 sends only a space now and then. */
    curl_easy_setopt(curl, CURLOPT_LOW_SPEED_TIME, (call->text ? 10L : 1L) * SILENT_SECONDS);
    outgoing_watch(&try->http, on_data, on_progress, try);

    set_body(try, curl);
    /* In place of the body's hash, its CRC-32C is signed. */
    outgoing_add_header(&try->http, "x-amz-content-sha256: UNSIGNED-PAYLOAD");
    if (*keys->token)
        outgoing_add_header(&try->http, "x-amz-security-token: %s", keys->token);
    if (call->header)
        outgoing_add_header(&try->http, "%s", call->header);
}

/* Of an error only the code is kept: the rest may repeat the request, with its token. False if the
 * body is not whole XML. */
static bool read_body(const Try *try, S3Answer *answer)
{
    xmlDoc *document = aws_parse_xml(try->http.text);
    const xmlNode *root = xmlDocGetRootElement(document);

    text_copy(answer->root.text, sizeof answer->root.text, root ? (const char *)root->name : "");
    if (strcmp(answer->root.text, "Error") == 0)
        aws_copy_element(document, "Code", answer->error_code.text, sizeof answer->error_code.text);
    aws_copy_element(document, "UploadId", answer->upload_id, sizeof answer->upload_id);
    xmlFreeDoc(document);
    return *answer->root.text;
}

/* The request itself is at fault, or the object is. */
static bool is_for_good(long status, const char *code)
{
    static const char *const codes[] = {"NoSuchKey",      "EntityTooLarge", "EntityTooSmall",
                                        "InvalidRequest", "MalformedXML",   "InvalidObjectState"};

    for (size_t i = 0; i < COUNT(codes); i++)
        if (strcmp(codes[i], code) == 0)
            return true;
    return status == 416 || status == 501;
}

static bool judge(const Try *try, CURLcode code, S3Answer *answer, Problem *problem)
{
    long status = outgoing_status(&try->http);

    if (try->local.code) {
        *problem = try->local;
        return false;
    }
    if (code != CURLE_OK)
        return FAIL(problem, PROBLEM_UNAVAILABLE, "the object store failed: %s",
                    curl_easy_strerror(code));
    text_copy(answer->etag, sizeof answer->etag, outgoing_header(&try->http, "ETag", 0));

    /* A POST gets its 200 before its outcome is known, and so may end in an error, or in none. */
    bool is_post = strcmp(try->call->method, "POST") == 0;
    bool has_xml = try->http.text_size > 0 && read_body(try, answer);
    const char *error = answer->error_code.text;
    if (status / 100 != 2 || *error || (is_post && !has_xml))
        return FAIL(problem, is_for_good(status, error) ? PROBLEM_IO_ERROR : PROBLEM_UNAVAILABLE,
                    "the object store answered a %s with %ld %s%s", try->call->method, status,
                    error, status == 403 || status / 100 == 3 ? "; check the AWS_* variables" : "");
    return !try->call->sink || try->moved == try->call->size ||
           reader_fail_damaged(problem, "the object is cut short");
}

static bool try_call(Effort *effort, const Keys *keys, S3Answer *answer, Problem *problem)
{
    const S3Call *call = effort->call;
    Try try = {.effort = effort, .call = call};
    CURL *curl = take_handle(effort->s3);
    Path url = path_format("%s/%s%s%s", effort->s3->address.url.text, call->key,
                           call->query ? "?" : "", call->query ? call->query : "");

    if (!aws_begin(&try.http, curl, url.text, problem)) {
        curl_easy_cleanup(curl);
        return false;
    }
    configure(effort->s3, keys, &try, curl);
    bool ok = judge(&try, outgoing_perform(&try.http), answer, problem);
    effort->status = outgoing_status(&try.http);
    effort->retry_after = outgoing_retry_after(&try.http);
    outgoing_end(&try.http);
    give_handle_back(effort->s3, curl);
    return ok;
}

/* Whether the store has refused the keys, and new ones are on their way. */
static bool replace_refused_keys(S3 *s3, const S3Answer *answer)
{
    bool expired =
        s3_answered(answer, "ExpiredToken") || s3_answered(answer, "TokenRefreshRequired");
    bool unknown = s3_answered(answer, "InvalidAccessKeyId") ||
                   text_starts_with(answer->error_code.text, "InvalidToken");

    if ((expired || unknown) && credentials_renew_soon(&s3->credentials))
        return true;
    if (expired)
        s3->locked_out = true;
    return false;
}

static bool is_busy(long status, const S3Answer *answer)
{
    return status == 429 || status == 500 || (status >= 502 && status <= 504) ||
           s3_answered(answer, "SlowDown");
}

/* The pause before the next try; negative if there is to be none. */
static double plan_retry(const Effort *effort, const S3Answer *answer)
{
    double jitter = 0.5 + fmod(clock_seconds() * 1000, 1) / 2;
    double pause = fmax(fmin(FIRST_PAUSE * pow(3, effort->tries - 1), LONGEST_PAUSE) * jitter,
                        fmin(effort->retry_after, LONGEST_PAUSE));
    double spent = clock_seconds() - effort->began;
    bool is_probe = effort->call->seconds > 0;

    if (is_probe && spent + pause > (double)effort->call->seconds)
        return -1;
    if (replace_refused_keys(effort->s3, answer))
        return effort->tries <= TRIES ? pause : -1; /* one more, as a renewal may have to wait */
    if (is_busy(effort->status, answer) && spent < BUSY_SECONDS)
        return pause;
    if (is_probe && (effort->status == 403 || effort->status == 404)) /* that is its finding */
        return -1;
    return effort->tries < TRIES ? pause : -1;
}

static bool wait_until(const Effort *effort, double time, Problem *problem)
{
    while (may_go_on(effort, problem)) {
        double left = time - clock_seconds();
        if (left < 0.001)
            return true;
        clock_sleep(fmin(left, PATIENCE_STEP));
    }
    return false;
}

bool s3_call(S3 *s3, const S3Call *call, S3Answer *answer, Problem *problem)
{
    Effort effort = {.s3 = s3, .call = call, .began = clock_seconds()};
    Problem failure;
    Keys keys;

    *answer = (S3Answer){0};
    for (double pause = 0; pause >= 0 && wait_until(&effort, clock_seconds() + pause, &failure);) {
        *answer = (S3Answer){0};
        effort.tries++;
        if (credentials_get(&s3->credentials, &keys, &failure) &&
            try_call(&effort, &keys, answer, &failure))
            return true;
        pause = failure.code == PROBLEM_UNAVAILABLE ? plan_retry(&effort, answer) : -1;
    }
    *problem = failure;
    return false;
}
