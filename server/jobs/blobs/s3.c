#include "server/jobs/blobs/s3.h"

#include "server/base/clock.h"

#include <curl/curl.h>
#include <inttypes.h>
#include <libxml/parser.h>
#include <libxml/xpath.h>
#include <math.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>

#define LETTERS_AND_DIGITS "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789"
#define FIRST_PAUSE 0.1

enum {
    TRIES = 4,
    CONNECT_SECONDS = 5,
    SILENT_SECONDS = 60,
    HASTY_SECONDS = 5,
    MAX_ANSWER = 1 << 20,
    MAX_IDLE = 16,
    MAX_STORE_URL = 900, /* a key has 1,024 bytes at most */
};

struct S3 {
    Path base;   /* the bucket's URL */
    Path prefix; /* empty, or with a final slash */
    Path signing;
    const char *key_id, *secret, *token, *ca_bundle; /* "" where unset */

    pthread_mutex_t lock;
    CURL *idle[MAX_IDLE]; /* kept for their connections */
    size_t idle_count;
};

static const char *variable(const char *name, const char *fallback)
{
    const char *value = getenv(name);

    return value && *value ? value : fallback;
}

/* Only characters that need no encoding, which servers do not all sign alike. */
static bool locate(S3 *s3, const Settings *settings, const char *region, Problem *problem)
{
    const char *bucket = text_after(settings->object_store, "s3://");
    int length = bucket ? (int)strcspn(bucket, "/") : 0;

    if (!length || bucket[strspn(bucket, LETTERS_AND_DIGITS "-._/")] || strstr(bucket, "//") ||
        strstr(bucket, "/.") || strlen(bucket) > MAX_STORE_URL)
        return FAIL(problem, PROBLEM_INVALID_OPTION,
                    "object_store takes s3://BUCKET or s3://BUCKET/PREFIX, in letters, digits, "
                    "'-', '.', '_' and '/'");

    const char *prefix = bucket + length + (bucket[length] == '/');
    s3->prefix =
        path_format("%s%s", prefix, *prefix && prefix[strlen(prefix) - 1] != '/' ? "/" : "");
    if (*settings->s3_endpoint)
        s3->base = path_format("%s/%.*s", settings->s3_endpoint, length, bucket);
    else if (memchr(bucket, '.', (size_t)length)) /* AWS's certificates cover no such host */
        s3->base = path_format("https://s3.%s.amazonaws.com/%.*s", region, length, bucket);
    else
        s3->base = path_format("https://%.*s.s3.%s.amazonaws.com", length, bucket, region);
    return true;
}

static bool read_environment(S3 *s3, const Settings *settings, Problem *problem)
{
    const char *region = variable("AWS_REGION", variable("AWS_DEFAULT_REGION", "us-east-1"));

    s3->key_id = variable("AWS_ACCESS_KEY_ID", "");
    s3->secret = variable("AWS_SECRET_ACCESS_KEY", "");
    s3->token = variable("AWS_SESSION_TOKEN", "");
    s3->ca_bundle = variable("AWS_CA_BUNDLE", "");
    s3->signing = path_format("aws:amz:%s:s3", region);
    if (!*s3->key_id || !*s3->secret)
        return FAIL(problem, PROBLEM_INVALID_OPTION,
                    "object_store needs AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY in the "
                    "environment");
    if (strpbrk(s3->key_id, "\r\n") || strpbrk(s3->secret, "\r\n") || strpbrk(s3->token, "\r\n"))
        return FAIL(problem, PROBLEM_INVALID_OPTION,
                    "an AWS_* variable has a line break, as from a file; take it off");
    if (region[strspn(region, LETTERS_AND_DIGITS "-_")])
        return FAIL(problem, PROBLEM_INVALID_OPTION, "AWS_REGION takes a name such as eu-west-1");
    return locate(s3, settings, region, problem);
}

S3 *s3_open(const Settings *settings, Problem *problem)
{
    S3 *s3 = calloc(1, sizeof *s3);

    if (!(s3 || FAIL_MEMORY(problem)) || !read_environment(s3, settings, problem)) {
        free(s3);
        return NULL;
    }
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

Path s3_key(const S3 *s3, const char *name)
{
    return path_format("%s%s", s3->prefix.text, name);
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
    curl_easy_reset(curl);
    pthread_mutex_lock(&s3->lock);
    bool kept = s3->idle_count < MAX_IDLE;
    if (kept)
        s3->idle[s3->idle_count++] = curl;
    pthread_mutex_unlock(&s3->lock);
    if (!kept)
        curl_easy_cleanup(curl);
}

/* One try at a call. */
typedef struct {
    const S3Call *call;
    CURL *curl;
    struct curl_slist *headers;
    uint64_t moved; /* of the range, up or down */
    FILE *body;
    char *text;
    size_t text_size;
    Problem local; /* a reason to stop that lies on this side */
} Try;

static long status_of(CURL *curl)
{
    long status = 0;

    curl_easy_getinfo(curl, CURLINFO_RESPONSE_CODE, &status);
    return status;
}

static size_t on_data(char *data, size_t one, size_t size, void *context)
{
    Try *try = context;

    (void)one;
    if (!try->call->sink || status_of(try->curl) / 100 != 2)
        return ftell(try->body) < MAX_ANSWER ? fwrite(data, 1, size, try->body) : 0;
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
    const S3Call *call = try->call;

    (void)a, (void)b, (void)c, (void)d;
    return call->progress &&
           !progress_report(call->progress, call->sink ? "download" : "store", 0, &try->local);
}

static void add_header(Try *try, const char *start, const char *rest)
{
    char *line = NULL;
    struct curl_slist *longer =
        asprintf(&line, "%s%s", start, rest) < 0 ? NULL : curl_slist_append(try->headers, line);

    if (longer)
        try->headers = longer;
    else
        (void)FAIL_MEMORY(&try->local);
    free(line);
}

static void set_body(Try *try, CURL *curl)
{
    const S3Call *call = try->call;

    if (call->source) {
        curl_easy_setopt(curl, CURLOPT_UPLOAD, 1L);
        curl_easy_setopt(curl, CURLOPT_INFILESIZE_LARGE, (curl_off_t)call->size);
        curl_easy_setopt(curl, CURLOPT_READFUNCTION, on_read);
        curl_easy_setopt(curl, CURLOPT_READDATA, try);
        curl_easy_setopt(curl, CURLOPT_UPLOAD_BUFFERSIZE, (long)BLOB_BLOCK);
    } else if (call->text) {
        curl_easy_setopt(curl, CURLOPT_POSTFIELDS, call->text);
        add_header(try, "Content-Type: ", *call->text ? "application/xml" : "binary/octet-stream");
    } else if (call->sink) {
        curl_easy_setopt(curl, CURLOPT_RANGE,
                         PATH("%" PRIu64 "-%" PRIu64, call->offset, call->offset + call->size - 1));
        curl_easy_setopt(curl, CURLOPT_BUFFERSIZE, (long)BLOB_BLOCK);
    }
}

static void configure(const S3 *s3, Try *try, CURL *curl)
{
    const S3Call *call = try->call;

    curl_easy_setopt(curl, CURLOPT_URL,
                     PATH("%s/%s%s%s", s3->base.text, call->key, call->query ? "?" : "",
                          call->query ? call->query : ""));
    curl_easy_setopt(curl, CURLOPT_CUSTOMREQUEST, call->method);
    curl_easy_setopt(curl, CURLOPT_HTTP_VERSION, (long)CURL_HTTP_VERSION_1_1);
    curl_easy_setopt(curl, CURLOPT_AWS_SIGV4, s3->signing.text);
    curl_easy_setopt(curl, CURLOPT_USERNAME, s3->key_id);
    curl_easy_setopt(curl, CURLOPT_PASSWORD, s3->secret);
    if (*s3->ca_bundle)
        curl_easy_setopt(curl, CURLOPT_CAINFO, s3->ca_bundle);
    curl_easy_setopt(curl, CURLOPT_USERAGENT, "onnxfuse/" ONNXFUSE_VERSION);
    curl_easy_setopt(curl, CURLOPT_NOSIGNAL, 1L);
    curl_easy_setopt(curl, CURLOPT_CONNECTTIMEOUT, (long)CONNECT_SECONDS);
    curl_easy_setopt(curl, CURLOPT_TIMEOUT, call->hasty ? (long)HASTY_SECONDS : 0L);
    curl_easy_setopt(curl, CURLOPT_LOW_SPEED_LIMIT, 1L);
    /* Joining an upload's parts can take minutes, in which S3 sends only a space now and then. */
    curl_easy_setopt(curl, CURLOPT_LOW_SPEED_TIME, (call->text ? 10L : 1L) * SILENT_SECONDS);
    curl_easy_setopt(curl, CURLOPT_WRITEFUNCTION, on_data);
    curl_easy_setopt(curl, CURLOPT_WRITEDATA, try);
    curl_easy_setopt(curl, CURLOPT_NOPROGRESS, 0L);
    curl_easy_setopt(curl, CURLOPT_XFERINFOFUNCTION, on_progress);
    curl_easy_setopt(curl, CURLOPT_XFERINFODATA, try);

    set_body(try, curl);
    add_header(try, "x-amz-content-sha256: ", "UNSIGNED-PAYLOAD"); /* its CRC-32C is signed */
    if (*s3->token)
        add_header(try, "x-amz-security-token: ", s3->token);
    if (call->header)
        add_header(try, call->header, "");
    curl_easy_setopt(curl, CURLOPT_HTTPHEADER, try->headers);
}

static void copy_xml_text(xmlXPathContext *document, const char *path, char *to, size_t size)
{
    xmlXPathObject *found = xmlXPathEval((const xmlChar *)path, document);

    text_copy(to, size, found ? (const char *)found->stringval : "");
    xmlXPathFreeObject(found);
}

/* Of an error only the code is kept: the rest may repeat the request, with its token. False if the
 * body is not whole XML. */
static bool read_body(const Try *try, S3Answer *answer)
{
    const char *text = try->text + strspn(try->text, " \t\r\n");
    xmlDoc *document = xmlReadMemory(text, (int)strlen(text), NULL, NULL,
                                     XML_PARSE_NONET | XML_PARSE_NOERROR | XML_PARSE_NOWARNING);
    xmlXPathContext *context = document ? xmlXPathNewContext(document) : NULL;

    if (context) {
        copy_xml_text(context, "string(/*[local-name()='Error']/*[local-name()='Code'])",
                      answer->error_code.text, sizeof answer->error_code.text);
        copy_xml_text(context, "string(//*[local-name()='UploadId'])", answer->upload_id,
                      sizeof answer->upload_id);
    }
    bool ok = context != NULL;
    xmlXPathFreeContext(context);
    xmlFreeDoc(document);
    return ok;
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
    long status = status_of(try->curl);
    struct curl_header *etag;

    if (try->local.code) {
        *problem = try->local;
        return false;
    }
    if (code != CURLE_OK)
        return FAIL(problem, PROBLEM_UNAVAILABLE, "the object store failed: %s",
                    curl_easy_strerror(code));
    if (curl_easy_header(try->curl, "ETag", 0, CURLH_HEADER, -1, &etag) == CURLHE_OK)
        text_copy(answer->etag, sizeof answer->etag, etag->value);

    /* A POST gets its 200 before its outcome is known, and so may end in an error, or in none. */
    bool is_post = strcmp(try->call->method, "POST") == 0;
    bool has_xml = try->text_size > 0 && read_body(try, answer);
    const char *error = answer->error_code.text;
    if (status / 100 != 2 || *error || (is_post && !has_xml))
        return FAIL(problem, is_for_good(status, error) ? PROBLEM_IO_ERROR : PROBLEM_UNAVAILABLE,
                    "the object store answered a %s with %ld %s%s", try->call->method, status,
                    error, status == 403 || status / 100 == 3 ? "; check the AWS_* variables" : "");
    return !try->call->sink || try->moved == try->call->size ||
           reader_fail_damaged(problem, "the object is cut short");
}

static bool try_call(S3 *s3, const S3Call *call, S3Answer *answer, Problem *problem)
{
    Try try = {.call = call, .curl = take_handle(s3)};

    *answer = (S3Answer){0};
    try.body = try.curl ? open_memstream(&try.text, &try.text_size) : NULL;
    if (!try.body) {
        curl_easy_cleanup(try.curl);
        return FAIL_MEMORY(problem);
    }
    configure(s3, &try, try.curl);
    CURLcode code = curl_easy_perform(try.curl);
    fclose(try.body);
    bool ok = judge(&try, code, answer, problem);
    give_handle_back(s3, try.curl);
    curl_slist_free_all(try.headers);
    free(try.text);
    return ok;
}

bool s3_call(S3 *s3, const S3Call *call, S3Answer *answer, Problem *problem)
{
    Problem failure;

    for (int tries = 1; !try_call(s3, call, answer, &failure); tries++) {
        if (failure.code != PROBLEM_UNAVAILABLE || call->hasty || tries == TRIES) {
            *problem = failure;
            return false;
        }
        double jitter = 0.5 + fmod(clock_seconds() * 1000, 1) / 2;
        clock_sleep(FIRST_PAUSE * pow(3, tries - 1) * jitter);
    }
    return true;
}
