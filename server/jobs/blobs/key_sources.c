#include "server/jobs/blobs/key_sources.h"

#include "server/jobs/blobs/aws.h"
#include "server/settings_text.h"
#include "support/clock.h"

#include <arpa/inet.h>
#include <errno.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

#define UNSTATED_LIFETIME 900.0 /* the shortest that STS grants */

enum { FETCH_SECONDS = 5 };

/* The hosts that AWS's libraries trust with a token in plain HTTP: this machine, and the agents of
 * EKS and ECS. */
static bool is_local(const char *host)
{
    static const char *const hosts[] = {"localhost", "[::1]", "169.254.170.23", "[fd00:ec2::23]",
                                        "169.254.170.2"};
    struct in_addr address;

    for (size_t i = 0; i < COUNT(hosts); i++)
        if (strcmp(hosts[i], host) == 0)
            return true;
    return inet_pton(AF_INET, host, &address) == 1 && ntohl(address.s_addr) >> 24 == IN_LOOPBACKNET;
}

static bool choose_container(KeySource *source, const char *url, Problem *problem)
{
    Path host = aws_host_of(PATH("%.*s", (int)strcspn(url, "?"), url));

    *source = (KeySource){KEYS_CONTAINER, path_format("%s", url)};
    return (*host.text && (text_starts_with(url, "https://") || is_local(host.text))) ||
           FAIL(problem, PROBLEM_INVALID_OPTION,
                "AWS_CONTAINER_CREDENTIALS_FULL_URI takes an https URL, or an http URL of this "
                "machine or of the agent of EKS or ECS");
}

static bool choose_web_identity(KeySource *source, Problem *problem)
{
    source->kind = KEYS_WEB_IDENTITY;
    if (!aws_variable("AWS_ROLE_ARN", NULL))
        return FAIL(problem, PROBLEM_INVALID_OPTION,
                    "AWS_WEB_IDENTITY_TOKEN_FILE needs AWS_ROLE_ARN");
    if (!aws_endpoint("AWS_ENDPOINT_URL_STS", &source->url, problem))
        return false;
    if (!*source->url.text)
        source->url = path_format("https://%s", aws_host("sts").text);
    return true;
}

static bool is_given(const char *variable)
{
    return aws_variable(variable, NULL) || aws_variable(PATH("%s_FILE", variable), NULL);
}

bool key_source_choose(KeySource *source, Problem *problem)
{
    bool has_id = is_given("AWS_ACCESS_KEY_ID");
    const char *container = aws_variable("AWS_CONTAINER_CREDENTIALS_FULL_URI", NULL);

    *source = (KeySource){.kind = KEYS_FIXED};
    if (has_id && is_given("AWS_SECRET_ACCESS_KEY"))
        return true;
    if (!has_id && aws_variable("AWS_WEB_IDENTITY_TOKEN_FILE", NULL))
        return choose_web_identity(source, problem);
    if (!has_id && container)
        return choose_container(source, container, problem);
    return FAIL(problem, PROBLEM_INVALID_OPTION,
                "object_store needs credentials in the environment: AWS_ACCESS_KEY_ID with "
                "AWS_SECRET_ACCESS_KEY, or else AWS_WEB_IDENTITY_TOKEN_FILE or "
                "AWS_CONTAINER_CREDENTIALS_FULL_URI");
}

static bool copy_whole(char *to, size_t size, const char *from)
{
    text_copy(to, size, from);
    return strlen(from) < size;
}

/* They go into headers. */
static bool are_usable(const Keys *keys)
{
    return *keys->id && *keys->secret && !strpbrk(keys->id, "\r\n") &&
           !strpbrk(keys->secret, "\r\n") && !strpbrk(keys->token, "\r\n");
}

static bool set_keys(Keys *keys, const char *id, const char *secret, const char *token)
{
    return copy_whole(keys->id, sizeof keys->id, id) &&
           copy_whole(keys->secret, sizeof keys->secret, secret) &&
           copy_whole(keys->token, sizeof keys->token, token) && are_usable(keys);
}

/* From the variable, or from the file that VARIABLE_FILE names. For the caller to free. */
static bool read_fixed_part(const char *variable, char **value, Problem *problem)
{
    Path file_variable = path_format("%s_FILE", variable);
    const char *path = aws_variable(file_variable.text, NULL);

    if (!path)
        return (*value = strdup(aws_variable(variable, ""))) || FAIL_MEMORY(problem);
    if (aws_variable(variable, NULL))
        return FAIL(problem, PROBLEM_INVALID_OPTION, "%s and %s are both set; remove one", variable,
                    file_variable.text);
    *value = read_secret(path, problem);
    if (!*value)
        problem_prefix(problem, file_variable.text);
    return *value;
}

static bool read_fixed(Keys *keys, Problem *problem)
{
    char *id = NULL, *secret = NULL, *token = NULL;
    bool ok =
        read_fixed_part("AWS_ACCESS_KEY_ID", &id, problem) &&
        read_fixed_part("AWS_SECRET_ACCESS_KEY", &secret, problem) &&
        read_fixed_part("AWS_SESSION_TOKEN", &token, problem) &&
        (set_keys(keys, id, secret, token) ||
         FAIL(problem, PROBLEM_INVALID_OPTION,
              "an AWS_* variable is too long, or has a line break, as from a file; take it off"));

    free(id);
    free(secret);
    free(token);
    return ok;
}

/* From a time such as "2025-07-31T08:27:32.08Z". */
static double seconds_until(const char *expiration)
{
    struct tm time = {0};
    const char *rest = strptime(expiration, "%Y-%m-%dT%H:%M:%S", &time);

    if (!rest || !strptime(rest + strspn(rest, ".0123456789"), "%z", &time))
        return UNSTATED_LIFETIME;
    long zone = time.tm_gmtoff;
    return (double)(timegm(&time) - zone) - (double)clock_unix_ms() / 1000;
}

/* Read anew for each call, since Kubernetes replaces the file. For the caller to free. */
static char *read_token(const char *variable, Problem *problem)
{
    char *token = files_read_text(aws_variable(variable, ""));
    char reason[128];

    if (token)
        token[strcspn(token, "\r\n")] = '\0';
    else
        problem_set(problem, PROBLEM_UNAVAILABLE, "cannot read the file that %s names: %s",
                    variable, strerror_r(errno, reason, sizeof reason));
    return token;
}

typedef struct {
    const char *server; /* as errors name it */
    Outgoing http;
    Problem *problem;
} Fetch;

static bool perform(Fetch *fetch)
{
    curl_easy_setopt(fetch->http.curl, CURLOPT_TIMEOUT, (long)FETCH_SECONDS);

    CURLcode code = outgoing_perform(&fetch->http);
    return code == CURLE_OK || FAIL(fetch->problem, PROBLEM_UNAVAILABLE, "%s failed: %s",
                                    fetch->server, curl_easy_strerror(code));
}

/* Of an error only the code is shown: the rest may repeat the token. */
static bool fail_no_keys(const Fetch *fetch, const char *code)
{
    return FAIL(fetch->problem, PROBLEM_UNAVAILABLE,
                "%s gave no credentials: it answered %ld %.64s", fetch->server,
                outgoing_status(&fetch->http), code);
}

static bool read_sts_answer(const Fetch *fetch, Keys *keys, double *lifetime)
{
    xmlDoc *answer = aws_parse_xml(fetch->http.text);
    char code[64];
    char expiration[64];
    bool ok = outgoing_status(&fetch->http) == 200 &&
              aws_copy_element(answer, "AccessKeyId", keys->id, sizeof keys->id) &&
              aws_copy_element(answer, "SecretAccessKey", keys->secret, sizeof keys->secret) &&
              aws_copy_element(answer, "SessionToken", keys->token, sizeof keys->token) &&
              are_usable(keys);

    aws_copy_element(answer, "Code", code, sizeof code);
    aws_copy_element(answer, "Expiration", expiration, sizeof expiration);
    xmlFreeDoc(answer);
    *lifetime = seconds_until(expiration);
    return ok || fail_no_keys(fetch, code);
}

static bool set_sts_form(const Fetch *fetch, const char *token)
{
    char *values[] = {
        curl_easy_escape(NULL, aws_variable("AWS_ROLE_ARN", ""), 0),
        curl_easy_escape(NULL, aws_variable("AWS_ROLE_SESSION_NAME", "onnxfuse"), 0),
        curl_easy_escape(NULL, token, 0),
    };
    char *form;
    bool ok = values[0] && values[1] && values[2] &&
              asprintf(&form,
                       "Action=AssumeRoleWithWebIdentity&Version=2011-06-15&RoleArn=%s"
                       "&RoleSessionName=%s&WebIdentityToken=%s",
                       values[0], values[1], values[2]) >= 0;

    if (ok) {
        ok = curl_easy_setopt(fetch->http.curl, CURLOPT_COPYPOSTFIELDS, form) == CURLE_OK;
        free(form);
    }
    for (size_t i = 0; i < COUNT(values); i++)
        curl_free(values[i]);
    return ok || FAIL_MEMORY(fetch->problem);
}

static bool ask_sts(Fetch *fetch, Keys *keys, double *lifetime)
{
    char *token = read_token("AWS_WEB_IDENTITY_TOKEN_FILE", fetch->problem);

    fetch->server = "STS";
    bool ok = token && set_sts_form(fetch, token) && perform(fetch) &&
              read_sts_answer(fetch, keys, lifetime);
    free(token);
    return ok;
}

static bool read_container_answer(const Fetch *fetch, Keys *keys, double *lifetime)
{
    json_auto_t *answer = json_loads(fetch->http.text, 0, NULL);

    *lifetime = seconds_until(text_member(answer, "Expiration"));
    return (outgoing_status(&fetch->http) == 200 &&
            set_keys(keys, text_member(answer, "AccessKeyId"),
                     text_member(answer, "SecretAccessKey"), text_member(answer, "Token"))) ||
           fail_no_keys(fetch, text_member(answer, "Code"));
}

static bool ask_container(Fetch *fetch, Keys *keys, double *lifetime)
{
    static const char file_variable[] = "AWS_CONTAINER_AUTHORIZATION_TOKEN_FILE";
    char *from_file = NULL;

    if (aws_variable(file_variable, NULL) &&
        !(from_file = read_token(file_variable, fetch->problem)))
        return false;

    const char *token =
        from_file ? from_file : aws_variable("AWS_CONTAINER_AUTHORIZATION_TOKEN", "");
    fetch->server = "the container's credential endpoint";
    curl_easy_setopt(fetch->http.curl, CURLOPT_PROXY, ""); /* it would see the token and keys */
    /* With an empty token, libcurl sends no such header. */
    outgoing_add_header(&fetch->http, "Authorization: %.*s", (int)strcspn(token, "\r\n"), token);
    bool ok = perform(fetch) && read_container_answer(fetch, keys, lifetime);
    free(from_file);
    return ok;
}

bool key_source_fetch(const KeySource *source, Keys *keys, double *lifetime, Problem *problem)
{
    *lifetime = INFINITY;
    if (source->kind == KEYS_FIXED)
        return read_fixed(keys, problem);

    Fetch fetch = {.problem = problem};
    CURL *curl = curl_easy_init();
    bool ok = aws_begin(&fetch.http, curl, source->url.text, problem);

    if (ok) {
        ok = source->kind == KEYS_WEB_IDENTITY ? ask_sts(&fetch, keys, lifetime)
                                               : ask_container(&fetch, keys, lifetime);
        outgoing_end(&fetch.http);
    }
    curl_easy_cleanup(curl);
    return ok;
}
