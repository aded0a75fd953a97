#include "server/registry/mlflow.h"

#include "support/clock.h"

#include <stdlib.h>
#include <string.h>

enum { MAX_AGE_SECONDS = 300, MAX_NAME = 1024, PAGE_SIZE = 200, MAX_PAGES = 500 };

static bool mlflow_connect(const Settings *settings, Client *client)
{
    client->base = settings->mlflow_url;
    client->token = settings->mlflow_token;
    return *settings->mlflow_url;
}

static bool is_signed(const char *secret, const char *id, const char *stamp,
                      const Delivery *delivery, const char *signature)
{
    char *message = NULL;
    size_t size = 0;
    FILE *stream = open_memstream(&message, &size);
    if (!stream)
        return false;

    fprintf(stream, "%s.%s.", id, stamp);
    bool ok = fwrite(delivery->body, 1, delivery->size, stream) == delivery->size;
    ok = fclose(stream) == 0 && ok;
    Digest digest = ok ? crypto_hmac_sha256_base64(secret, message, size) : (Digest){0};
    free(message);
    return *digest.text && crypto_secret_equals(text_after(signature, "v1,"), digest.text);
}

static bool mlflow_authenticate(const Settings *settings, const Delivery *delivery,
                                Problem *problem)
{
    const char *id = delivery->header(delivery->context, "X-MLflow-Delivery-Id");
    const char *stamp = delivery->header(delivery->context, "X-MLflow-Timestamp");
    const char *signature = delivery->header(delivery->context, "X-MLflow-Signature");
    uint64_t now = (uint64_t)clock_unix_ms() / 1000;
    uint64_t sent;

    if (!id || !stamp || !signature || !text_to_number(stamp, &sent))
        return FAIL(problem, PROBLEM_UNAUTHORIZED,
                    "the event is not signed; register the webhook with mlflow_webhook_secret");
    if ((sent > now ? sent - now : now - sent) > MAX_AGE_SECONDS)
        return FAIL(problem, PROBLEM_UNAUTHORIZED,
                    "the event's time is more than %d s from now; check both clocks",
                    MAX_AGE_SECONDS);
    return !delivery->body ||
           is_signed(settings->mlflow_webhook_secret, id, stamp, delivery, signature) ||
           FAIL(problem, PROBLEM_UNAUTHORIZED,
                "the signature is wrong; the webhook's secret must be mlflow_webhook_secret");
}

/* A webhook has tags as an object, and the REST API as a list of {"key", "value"}. */
static bool has_tag(const json_t *tags, const char *key)
{
    for (size_t i = 0; i < json_array_size(tags); i++)
        if (strcmp(text_member(json_array_get(tags, i), "key"), key) == 0)
            return true;
    return json_object_get(tags, key) != NULL;
}

static const char *reason_to_ignore(const Settings *settings, const json_t *version)
{
    const char *name = text_member(version, "name");

    if (has_tag(json_object_get(version, "tags"), MLFLOW_TAG_SOURCE) ||
        text_ends_with_any_case(name, MLFLOW_RESULT_SUFFIX))
        return "the version is itself a result";
    if (strcmp(name, "example_model") == 0 &&
        strcmp(text_member(version, "source"), "models:/123") == 0)
        return "the event is MLflow's test of the webhook, and it arrived well";
    if (!registry_takes(settings->mlflow_models, name))
        return "the model's name is not in mlflow_models";
    return NULL;
}

bool mlflow_version_event(const Settings *settings, const json_t *version, Event *event,
                          Problem *problem)
{
    const char *name = text_member(version, "name");
    const char *number = text_member(version, "version");

    if (!*name || strlen(name) > MAX_NAME || !text_to_number(number, &(uint64_t){0}))
        return FAIL(problem, PROBLEM_BAD_REQUEST, "the event names no model and version");
    *event = (Event){.ignored = reason_to_ignore(settings, version)};

    /* A model that is deleted and registered again counts from 1 again, with another source. */
    return event->ignored ||
           event_init(event,
                      json_pack("{ss ss ss}", "type", "mlflow", "name", name, "version", number),
                      text_member(version, "source"), problem);
}

static bool mlflow_read_event(const Settings *settings, const json_t *payload, Event *event,
                              Problem *problem)
{
    if (strcmp(text_member(payload, "entity"), "model_version") == 0 &&
        strcmp(text_member(payload, "action"), "created") == 0)
        return mlflow_version_event(settings, json_object_get(payload, "data"), event, problem);
    *event = (Event){.ignored = "only model_version.created starts a job"};
    return true;
}

/* Returns whether the page held nothing older. */
static bool take_recent(const json_t *page, int64_t since_ms, json_t *versions)
{
    for (size_t i = 0; i < json_array_size(page); i++) {
        json_t *version = json_array_get(page, i);
        if (json_integer_value(json_object_get(version, "creation_timestamp")) < since_ms)
            return false;
        json_array_append(versions, version);
    }
    return true;
}

bool mlflow_recent_versions(Client *client, int64_t since_ms, json_t *versions, Problem *problem)
{
    Answer answer = {0};
    Path token = {""};
    bool ok = true;

    for (int page = 0; ok && (page == 0 || *token.text); page++) {
        Path url = path_format(MLFLOW_API "/model-versions/search?max_results=%d"
                                          "&order_by=creation_timestamp+DESC%s%s",
                               PAGE_SIZE, page ? "&page_token=" : "", token.text);
        ok = (page < MAX_PAGES || FAIL(problem, PROBLEM_REGISTRY_ERROR, "too many new versions")) &&
             client_get(client, url.text, &answer, problem);
        bool more = take_recent(json_object_get(answer.json, "model_versions"), since_ms, versions);
        token = url_escape(more ? text_member(answer.json, "next_page_token") : "", "");
    }
    answer_clear(&answer);
    return ok;
}

bool mlflow_webhook_options(Client *client, json_t *options)
{
    Answer answer = {0};
    Problem problem;
    bool found = false;

    client_get(client, MLFLOW_API "/webhooks?max_results=1000", &answer, &problem);
    const json_t *webhooks = json_object_get(answer.json, "webhooks");
    for (size_t i = 0; !found && i < json_array_size(webhooks); i++) {
        const json_t *webhook = json_array_get(webhooks, i);
        const char *url = text_member(webhook, "url");

        found = strcmp(text_member(webhook, "status"), "DISABLED") != 0 &&
                text_ends_with_any_case(PATH("%.*s", (int)strcspn(url, "?"), url),
                                        "/webhooks/mlflow") &&
                url_query(url, options, &problem);
    }
    answer_clear(&answer);
    return found;
}

bool mlflow_artifact_path(const Transfer *transfer, const char *uri, Path *path)
{
    const char *base = transfer->client.base;
    const char *rest = text_after(uri, "mlflow-artifacts:");

    if (rest && text_starts_with(rest, "//") && rest[2] != '/') { /* it names a server */
        bool is_ours = url_same_origin(base, PATH("%.*s:%s", (int)strcspn(base, ":"), base, rest));
        rest = is_ours ? strchr(rest + 2, '/') : NULL;
    } else if (!rest) {
        rest = text_after(uri, PATH("%s" MLFLOW_ARTIFACTS "/", base));
    }
    if (rest && path_normalize(rest + strspn(rest, "/"), path) && *path->text)
        return true;
    return FAIL(transfer->problem, PROBLEM_REGISTRY_ERROR,
                "the artifacts at '%.*s' are not served by mlflow_url; run MLflow with "
                "--artifacts-destination, so that their URI starts with mlflow-artifacts:/",
                (int)strcspn(uri, "?@"), uri);
}

const json_t *mlflow_answer(const Transfer *transfer, const char *outer, const char *name)
{
    return json_object_get(json_object_get(transfer->answer.json, outer), name);
}

/* mlflow.onnx.load_model runs onnx.checker. */
static void mlflow_suggest_options(const char *folder, json_t *options)
{
    mlflow_suggest_runtime(folder, options);
    json_array_append_new(options, json_string("checker=on"));
}

const Registry registry_mlflow = {
    .name = "mlflow",
    .connect = mlflow_connect,
    .authenticate = mlflow_authenticate,
    .read_event = mlflow_read_event,
    .fetch = mlflow_fetch,
    .suggest_options = mlflow_suggest_options,
    .publish = mlflow_publish,
    .report_failure = mlflow_report_failure,
};
