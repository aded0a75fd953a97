#include "server/registry/one_call.h"

#include "server/base/trust.h"

#include <curl/curl.h>
#include <inttypes.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define CONNECT_SECONDS 30.0

enum { MAX_ANSWER = 32 << 20, MAX_REDIRECTS = 5, LEAST_BYTES_A_SECOND = 16, BUFFER = 256 << 10 };

typedef struct {
    const PreparedCall *of;
    uint64_t moved; /* of the file, up or down */
    FILE *body;
    char *text;
    size_t text_size;
    struct curl_slist *headers;
    char error[CURL_ERROR_SIZE];
    Problem local; /* a reason to stop that lies on this side */
} Attempt;

static long status_of(CURL *curl)
{
    long status = 0;

    curl_easy_getinfo(curl, CURLINFO_RESPONSE_CODE, &status);
    return status;
}

static int on_progress(void *context, curl_off_t a, curl_off_t b, curl_off_t c, curl_off_t d)
{
    Attempt *attempt = context;

    (void)a, (void)b, (void)c, (void)d;
    return !client_report(attempt->of->client, attempt->moved, &attempt->local);
}

static size_t on_data(char *data, size_t one, size_t size, void *context)
{
    Attempt *attempt = context;
    const Call *call = attempt->of->call;

    (void)one;
    if (!call->sink || status_of(attempt->of->client->curl) / 100 != 2)
        return ftell(attempt->body) < MAX_ANSWER ? fwrite(data, 1, size, attempt->body) : 0;
    attempt->moved += size;
    return attempt->moved <= call->size && intake_write(call->sink, data, size, &attempt->local)
               ? size
               : 0;
}

static size_t on_read(char *buffer, size_t one, size_t size, void *context)
{
    Attempt *attempt = context;
    uint64_t left = attempt->of->call->size - attempt->moved;
    ssize_t got = pread(attempt->of->file, buffer, size < left ? size : left,
                        (off_t)(attempt->of->call->offset + attempt->moved));

    (void)one;
    if (got < 0) {
        problem_set_errno(&attempt->local, "cannot read the result");
        return CURL_READFUNC_ABORT;
    }
    attempt->moved += (uint64_t)got;
    return (size_t)got;
}

static void add_header(Attempt *attempt, const char *name, const char *value)
{
    struct curl_slist *longer = curl_slist_append(attempt->headers, PATH("%s: %s", name, value));

    attempt->headers = longer ? longer : attempt->headers;
}

/* libcurl drops these credentials when a redirect changes the scheme, host or port. */
static void set_credentials(const Attempt *attempt, CURL *curl)
{
    const char *token = attempt->of->client->token;

    if (!*token || attempt->of->call->anonymous ||
        !url_same_origin(attempt->of->url, attempt->of->client->base))
        return;
    bool is_basic = strchr(token, ':') != NULL;
    curl_easy_setopt(curl, CURLOPT_HTTPAUTH, is_basic ? CURLAUTH_BASIC : CURLAUTH_BEARER);
    curl_easy_setopt(curl, is_basic ? CURLOPT_USERPWD : CURLOPT_XOAUTH2_BEARER, token);
}

static void set_body(Attempt *attempt, CURL *curl)
{
    const Call *call = attempt->of->call;
    const char *name;
    json_t *value;

    if (call->file) {
        curl_easy_setopt(curl, CURLOPT_UPLOAD, 1L);
        curl_easy_setopt(curl, CURLOPT_INFILESIZE_LARGE, (curl_off_t)call->size);
        curl_easy_setopt(curl, CURLOPT_READFUNCTION, on_read);
        curl_easy_setopt(curl, CURLOPT_READDATA, attempt);
        curl_easy_setopt(curl, CURLOPT_UPLOAD_BUFFERSIZE, (long)BUFFER);
    } else if (attempt->of->payload) {
        curl_easy_setopt(curl, CURLOPT_POSTFIELDS, attempt->of->payload);
    }
    if (call->type || attempt->of->payload)
        add_header(attempt, "Content-Type", call->type ? call->type : "application/json");
    if (call->type && attempt->of->payload)
        add_header(attempt, "Accept", call->type);
    json_object_foreach (call->headers, name, value)
        if (json_is_string(value) && !strpbrk(PATH("%s%s", name, json_string_value(value)), "\r\n"))
            add_header(attempt, name, json_string_value(value));
    curl_easy_setopt(curl, CURLOPT_HTTPHEADER, attempt->headers);
    curl_easy_setopt(curl, CURLOPT_CUSTOMREQUEST, call->method);
}

static void configure(Attempt *attempt, CURL *curl)
{
    double timeout = attempt->of->client->settings->registry_timeout;
    bool is_secure = text_starts_with(attempt->of->client->base, "https:");

    curl_easy_reset(curl);
    curl_easy_setopt(curl, CURLOPT_URL, attempt->of->url);
    curl_easy_setopt(curl, CURLOPT_PROTOCOLS_STR, is_secure ? "https" : "http,https");
    curl_easy_setopt(curl, CURLOPT_FOLLOWLOCATION, attempt->of->call->method ? 0L : 1L);
    curl_easy_setopt(curl, CURLOPT_MAXREDIRS, (long)MAX_REDIRECTS);
    curl_easy_setopt(curl, CURLOPT_USERAGENT, "onnxfuse/" ONNXFUSE_VERSION);
    curl_easy_setopt(curl, CURLOPT_NOSIGNAL, 1L);
    curl_easy_setopt(curl, CURLOPT_CONNECTTIMEOUT, (long)fmin(timeout, CONNECT_SECONDS));
    curl_easy_setopt(curl, CURLOPT_LOW_SPEED_LIMIT, (long)LEAST_BYTES_A_SECOND);
    curl_easy_setopt(curl, CURLOPT_LOW_SPEED_TIME, (long)timeout);
    curl_easy_setopt(curl, CURLOPT_BUFFERSIZE, (long)BUFFER);
    curl_easy_setopt(curl, CURLOPT_ERRORBUFFER, attempt->error);
    curl_easy_setopt(curl, CURLOPT_WRITEFUNCTION, on_data);
    curl_easy_setopt(curl, CURLOPT_WRITEDATA, attempt);
    curl_easy_setopt(curl, CURLOPT_NOPROGRESS, 0L);
    curl_easy_setopt(curl, CURLOPT_XFERINFOFUNCTION, on_progress);
    curl_easy_setopt(curl, CURLOPT_XFERINFODATA, attempt);
    trust_authorities(curl);
    set_credentials(attempt, curl);
    set_body(attempt, curl);
}

static const char *header_of(CURL *curl, const char *name, size_t index)
{
    struct curl_header *header;

    return curl_easy_header(curl, name, index, CURLH_HEADER, -1, &header) ? "" : header->value;
}

static Path next_link(CURL *curl)
{
    const char *links;

    for (size_t i = 0; *(links = header_of(curl, "Link", i)); i++) {
        const char *relation = strstr(links, "rel=\"next\"");
        const char *start = relation ? memrchr(links, '<', (size_t)(relation - links)) : NULL;
        if (start)
            return path_format("%.*s", (int)strcspn(start + 1, ">"), start + 1);
    }
    return (Path){""};
}

static void read_answer(const Attempt *attempt, CURL *curl, Answer *answer)
{
    curl_off_t retry_after = 0;

    answer->status = status_of(curl);
    answer->json = json_loadb(attempt->text, attempt->text_size, 0, NULL);
    answer->next = next_link(curl);
    text_copy(answer->etag, sizeof answer->etag, header_of(curl, "ETag", 0));
    curl_easy_getinfo(curl, CURLINFO_RETRY_AFTER, &retry_after);
    answer->retry_after = (double)retry_after;

    const char *reset = strstr(header_of(curl, "RateLimit", 0), ";t="); /* the Hub's way */
    if (answer->status == 429 && !retry_after && reset)
        answer->retry_after = strtod(reset + strlen(";t="), NULL);
}

static bool check_download(const Attempt *attempt, Answer *answer, Problem *problem)
{
    const Call *call = attempt->of->call;
    Checksum found = {.kind = call->checksum ? call->checksum->kind : CHECKSUM_SHA256};
    Progress progress = client_progress(attempt->of->client);

    if (!intake_flush(call->sink, problem))
        return false;
    if (attempt->moved == call->size && call->checksum &&
        !checksum_file(PATH("%s/%s", call->sink->folder.text, call->sink->name.text), call->size,
                       &found, &progress, problem))
        return false;
    if (attempt->moved != call->size)
        problem_set(problem, PROBLEM_REGISTRY_ERROR, "it has not the listed %" PRIu64 " bytes",
                    call->size);
    else if (call->checksum && strcasecmp(found.hex.text, call->checksum->hex.text) != 0)
        problem_set(problem, PROBLEM_REGISTRY_ERROR, "it has not the listed checksum");
    else
        return true;
    answer->transient = true;
    return false;
}

/* MLflow refuses a host name in plain text, with the status of a wrong token. */
static const char *advice_for(const Attempt *attempt, long status)
{
    if (attempt->text && strcasestr(attempt->text, "Invalid Host header"))
        return "Invalid Host header: start MLflow with the host name and port of mlflow_url in "
               "--allowed-hosts";
    if ((status == 401 || status == 403) && !attempt->of->call->anonymous)
        return "; check the registry's token setting";
    return "";
}

static bool judge(const Attempt *attempt, CURLcode code, Answer *answer, Problem *problem)
{
    long status = answer->status;
    bool overlong = attempt->of->call->sink && attempt->moved > attempt->of->call->size;

    if (attempt->local.code) {
        *problem = attempt->local;
        return false;
    }
    if (code != CURLE_OK && !overlong) {
        bool is_untrusted =
            code == CURLE_PEER_FAILED_VERIFICATION || code == CURLE_SSL_CACERT_BADFILE;

        answer->transient = code != CURLE_UNSUPPORTED_PROTOCOL && code != CURLE_URL_MALFORMAT &&
                            !is_untrusted && code != CURLE_WRITE_ERROR &&
                            code != CURLE_TOO_MANY_REDIRECTS;
        return FAIL(problem, PROBLEM_REGISTRY_ERROR, "%s%s",
                    *attempt->error ? attempt->error : curl_easy_strerror(code),
                    is_untrusted ? "; for a private authority, name its PEM file in SSL_CERT_FILE"
                                 : "");
    }
    if (status / 100 == 2)
        return !attempt->of->call->sink || check_download(attempt, answer, problem);

    answer->transient = status == 408 || status == 429 || (status >= 500 && status != 501);
    return FAIL(problem, PROBLEM_REGISTRY_ERROR, "status %ld %.300s%.300s%s", status,
                text_member(answer->json, "message"), text_member(answer->json, "error"),
                advice_for(attempt, status));
}

bool attempt_call(const PreparedCall *prepared, Answer *answer, Problem *problem)
{
    Attempt attempt = {.of = prepared};
    CURL *curl = prepared->client->curl;

    answer_clear(answer);
    /* A worker that has lost its job learns of it here, before anything is sent. */
    if (!client_report(prepared->client, 0, problem))
        return false;
    if (prepared->call->sink && !intake_rewind(prepared->call->sink, problem))
        return false;
    attempt.body = open_memstream(&attempt.text, &attempt.text_size);
    if (!attempt.body)
        return FAIL_MEMORY(problem);

    configure(&attempt, curl);
    CURLcode code = curl_easy_perform(curl);
    fclose(attempt.body);
    read_answer(&attempt, curl, answer);
    curl_easy_reset(curl); /* it points into `attempt` */
    curl_slist_free_all(attempt.headers);
    bool ok = judge(&attempt, code, answer, problem);
    free(attempt.text);
    return ok;
}
