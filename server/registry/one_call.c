#include "server/registry/one_call.h"

#include "server/base/outgoing.h"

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
    Outgoing http;
    char error[CURL_ERROR_SIZE];
    Problem local; /* a reason to stop that lies on this side */
} Attempt;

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
    if (!call->sink || outgoing_status(&attempt->http) / 100 != 2)
        return outgoing_collect(&attempt->http, data, size);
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
    Outgoing *http = &attempt->http;
    const char *name;
    json_t *value;

    if (call->file)
        outgoing_upload(http, call->size, BUFFER, on_read, attempt);
    else if (attempt->of->payload)
        curl_easy_setopt(curl, CURLOPT_POSTFIELDS, attempt->of->payload);
    if (call->type || attempt->of->payload)
        outgoing_add_header(http, "Content-Type: %s", call->type ? call->type : "application/json");
    if (call->type && attempt->of->payload)
        outgoing_add_header(http, "Accept: %s", call->type);
    json_object_foreach (call->headers, name, value)
        if (json_is_string(value) && !strpbrk(name, "\r\n") &&
            !strpbrk(json_string_value(value), "\r\n"))
            outgoing_add_header(http, "%s: %s", name, json_string_value(value));
    curl_easy_setopt(curl, CURLOPT_CUSTOMREQUEST, call->method);
}

static void configure(Attempt *attempt, CURL *curl)
{
    double timeout = attempt->of->client->settings->registry_timeout;
    bool is_secure = text_starts_with(attempt->of->client->base, "https:");

    curl_easy_setopt(curl, CURLOPT_PROTOCOLS_STR, is_secure ? "https" : "http,https");
    curl_easy_setopt(curl, CURLOPT_FOLLOWLOCATION, attempt->of->call->method ? 0L : 1L);
    curl_easy_setopt(curl, CURLOPT_MAXREDIRS, (long)MAX_REDIRECTS);
    curl_easy_setopt(curl, CURLOPT_CONNECTTIMEOUT, (long)fmin(timeout, CONNECT_SECONDS));
    curl_easy_setopt(curl, CURLOPT_LOW_SPEED_LIMIT, (long)LEAST_BYTES_A_SECOND);
    curl_easy_setopt(curl, CURLOPT_LOW_SPEED_TIME, (long)timeout);
    curl_easy_setopt(curl, CURLOPT_BUFFERSIZE, (long)BUFFER);
    curl_easy_setopt(curl, CURLOPT_ERRORBUFFER, attempt->error);
    outgoing_watch(&attempt->http, on_data, on_progress, attempt);
    set_credentials(attempt, curl);
    set_body(attempt, curl);
}

static Path next_link(const Outgoing *http)
{
    const char *links;

    for (size_t i = 0; *(links = outgoing_header(http, "Link", i)); i++) {
        const char *relation = strstr(links, "rel=\"next\"");
        const char *start = relation ? memrchr(links, '<', (size_t)(relation - links)) : NULL;
        if (start)
            return path_format("%.*s", (int)strcspn(start + 1, ">"), start + 1);
    }
    return (Path){""};
}

static void read_answer(const Outgoing *http, Answer *answer)
{
    answer->status = outgoing_status(http);
    answer->json = json_loadb(http->text, http->text_size, 0, NULL);
    answer->next = next_link(http);
    text_copy(answer->etag, sizeof answer->etag, outgoing_header(http, "ETag", 0));
    answer->retry_after = outgoing_retry_after(http);

    const char *reset = strstr(outgoing_header(http, "RateLimit", 0), ";t="); /* the Hub's way */
    if (answer->status == 429 && answer->retry_after == 0 && reset)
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
    if (attempt->http.text && strcasestr(attempt->http.text, "Invalid Host header"))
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
    if (!outgoing_begin(&attempt.http, curl, prepared->url, MAX_ANSWER, problem))
        return false;

    configure(&attempt, curl);
    CURLcode code = outgoing_perform(&attempt.http);
    read_answer(&attempt.http, answer);
    bool ok = judge(&attempt, code, answer, problem);
    outgoing_end(&attempt.http);
    return ok;
}
