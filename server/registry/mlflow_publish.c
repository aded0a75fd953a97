/* A result becomes a logged model, and that a version of NAME-optimized. Only the last step shows,
 * and only it is not safe to repeat: it carries a key, which is searched for first. The registry
 * has no compare-and-set, so of two versions with one key the later is withdrawn by its maker. */
#include "server/registry/mlflow.h"

#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define EXPERIMENT "onnxfuse"
#define TAG_KEY "onnxfuse.key"

typedef struct {
    Transfer *transfer;
    Path name, origin; /* NAME-optimized, and the original's models:/ URI */
    Digest key;
    ShortText version; /* the first with the key; empty until there is one */
    ShortText made;    /* the one that this attempt made, if any */
    Path model_id, model_uri;
} Publication;

static bool already_exists(const Transfer *transfer)
{
    return strcmp(text_member(transfer->answer.json, "error_code"), "RESOURCE_ALREADY_EXISTS") == 0;
}

static bool find_version(Publication *publication)
{
    Transfer *transfer = publication->transfer;
    Path filter = path_format("tags.`" TAG_KEY "` = '%s'", publication->key.text);

    if (!transfer_get(transfer,
                      PATH(MLFLOW_API "/model-versions/search?filter=%s", ESCAPED(filter.text))))
        return false;

    const json_t *versions = json_object_get(transfer->answer.json, "model_versions");
    for (size_t i = 0; i < json_array_size(versions); i++) {
        const json_t *version = json_array_get(versions, i);
        const char *number = text_member(version, "version");
        if (strcmp(text_member(version, "name"), publication->name.text) != 0)
            continue; /* a copy */
        if (!*publication->version.text || strverscmp(number, publication->version.text) < 0)
            text_copy(publication->version.text, sizeof publication->version.text, number);
    }
    return true;
}

static bool find_experiment(Transfer *transfer)
{
    static const char url[] = MLFLOW_API "/experiments/get-by-name?experiment_name=" EXPERIMENT;

    if (transfer_get(transfer, url) || transfer->answer.status != 404)
        return transfer->answer.json && transfer->answer.status / 100 == 2;
    return (transfer_post(transfer, MLFLOW_API "/experiments/create",
                          json_pack("{ss}", "name", EXPERIMENT)) ||
            already_exists(transfer)) &&
           transfer_get(transfer, url);
}

static bool create_logged_model(Publication *publication)
{
    Transfer *transfer = publication->transfer;

    if (!find_experiment(transfer) ||
        !transfer_post(transfer, MLFLOW_API "/logged-models",
                       json_pack("{sO? ss s[{ss ss}]}", "experiment_id",
                                 mlflow_answer(transfer, "experiment", "experiment_id"), "name",
                                 "optimized", "tags", "key", MLFLOW_TAG_SOURCE, "value",
                                 publication->origin.text)))
        return false;

    const json_t *model = mlflow_answer(transfer, "model", "info");
    publication->model_id = url_escape(text_member(model, "model_id"), "");
    publication->model_uri = path_format("%s", text_member(model, "artifact_uri"));
    return true;
}

static bool describes_original(const char *line)
{
    static const char *const keys[] = {
        "artifact_path:", "model_id:", "model_size_bytes:", "model_uuid:", "run_id:"};

    for (size_t i = 0; i < COUNT(keys); i++)
        if (text_starts_with(line, keys[i]))
            return true;
    return false;
}

/* MLmodel is block YAML as MLflow writes it: a top-level key starts a line, and its value is
 * indented. The keys that identify the original are left out. */
static bool rewrite_manifest(const Publication *publication, const char *path)
{
    char *old = files_read_text(path);
    FILE *new = old ? fopen(path, "we") : NULL;
    bool dropped = false;

    if (new) {
        for (char *rest = old, *line; (line = strsep(&rest, "\n")) && (*line || rest);) {
            if (*line && *line != ' ')
                dropped = describes_original(line);
            if (!dropped)
                fprintf(new, "%s\n", line);
        }
        fprintf(new, "model_id: %s\n", publication->model_id.text);
    }
    free(old);
    return (new &&fclose(new) == 0) ||
           FAIL_ERRNO(publication->transfer->problem, "cannot rewrite MLmodel");
}

static bool upload_files(Publication *publication)
{
    Transfer *transfer = publication->transfer;
    Path manifest = path_format("%s/MLmodel", transfer->result_folder);
    Path report = transfer_scratch(transfer, PUBLISHED_REPORT);
    FileList files = {0};
    Path root;
    bool ok = mlflow_artifact_path(transfer, publication->model_uri.text, &root) &&
              (access(manifest.text, F_OK) != 0 || rewrite_manifest(publication, manifest.text)) &&
              mlflow_raise_pins(transfer) &&
              (files_write_text(report.text, transfer->report) ||
               FAIL_ERRNO(transfer->problem, "cannot store the report")) &&
              files_list(transfer->result_folder, &files, transfer->problem);

    transfer->client.total = files.total_size;
    for (size_t i = 0; ok && i < files.count; i++) {
        const FileEntry *file = &files.entries[i];
        ok = mlflow_upload(transfer, &root, file,
                           PATH("%s/%s", transfer->result_folder, file->path));
    }
    file_list_free(&files);
    return ok &&
           mlflow_upload(transfer, &root, &(FileEntry){PUBLISHED_REPORT, strlen(transfer->report)},
                         report.text);
}

static bool log_model(Publication *publication)
{
    Transfer *transfer = publication->transfer;

    return create_logged_model(publication) && upload_files(publication) &&
           transfer_call(
               transfer,
               &(Call){.method = "PATCH",
                       .url = PATH(MLFLOW_API "/logged-models/%s", publication->model_id.text),
                       .json = json_pack("{ss ss}", "model_id", publication->model_id.text,
                                         "status", "LOGGED_MODEL_READY")});
}

static bool create_version_once(Publication *publication)
{
    Transfer *transfer = publication->transfer;
    const char *id = publication->model_id.text;
    json_t *version = json_pack(
        "{ss ss+ ss ss s[{ss ss} {ss ss}]}", "name", publication->name.text, "source", "models:/",
        id, "model_id", id, "description", transfer->summary, "tags", "key", MLFLOW_TAG_SOURCE,
        "value", publication->origin.text, "key", TAG_KEY, "value", publication->key.text);

    if (!transfer_call(transfer, &(Call){.method = "POST",
                                         .url = MLFLOW_API "/model-versions/create",
                                         .json = version,
                                         .once = true}))
        return false;
    text_copy(publication->made.text, sizeof publication->made.text,
              json_string_value(mlflow_answer(transfer, "model_version", "version")));
    publication->version = publication->made;
    return true;
}

static bool withdraw_if_second(Publication *publication)
{
    return find_version(publication) &&
           (strcmp(publication->made.text, publication->version.text) == 0 ||
            transfer_call(publication->transfer,
                          &(Call){.method = "DELETE",
                                  .url = MLFLOW_API "/model-versions/delete",
                                  .json = json_pack("{ss ss}", "name", publication->name.text,
                                                    "version", publication->made.text)}));
}

/* A replica can freeze just after its last look at its lease. So these calls are made to their end,
 * even once the job has gone to another. */
static bool create_only_version(Publication *publication)
{
    Client *client = &publication->transfer->client;
    Progress stoppable = client->progress;

    if (!client_report(client, 0, publication->transfer->problem))
        return false;
    client->progress = progress_begin(NULL, NULL);
    bool ok = create_version_once(publication) && withdraw_if_second(publication);
    client->progress = stoppable;
    return ok;
}

static bool register_version(Publication *publication)
{
    Transfer *transfer = publication->transfer;

    if (!transfer_post(transfer, MLFLOW_API "/registered-models/create",
                       json_pack("{ss}", "name", publication->name.text)) &&
        !already_exists(transfer))
        return false;

    /* A call whose answer was lost may have worked all the same. */
    for (uint64_t tries = 1; find_version(publication); tries++) {
        if (*publication->version.text || create_only_version(publication))
            return true;
        if (!client_back_off(&transfer->client, &transfer->answer, tries, transfer->problem))
            break;
    }
    return false;
}

static bool tag_original(Transfer *transfer, const char *key, const char *value)
{
    return transfer_post(transfer, MLFLOW_API "/model-versions/set-tag",
                         json_pack("{ss ss ss ss}", "name", text_member(transfer->source, "name"),
                                   "version", text_member(transfer->source, "version"), "key", key,
                                   "value", value));
}

/* The status goes last: whoever sees it can read the rest. */
static bool tag_outcome(Transfer *transfer, const char *status, const char *detail)
{
    return tag_original(transfer, "onnxfuse.detail", detail) &&
           tag_original(transfer, "onnxfuse.status", status);
}

json_t *mlflow_publish(Transfer *transfer)
{
    const char *name = text_member(transfer->source, "name");
    const json_t *original = json_object_get(transfer->memory, "version");
    Publication publication = {
        .transfer = transfer,
        .name = path_format("%s" MLFLOW_RESULT_SUFFIX, name),
        .origin = path_format("models:/%s/%s", name, text_member(transfer->source, "version")),
    };

    publication.key = crypto_sha256_hex(
        PATH("%s@%lld", publication.origin.text,
             json_integer_value(json_object_get(original, "creation_timestamp"))));
    if (!find_version(&publication) ||
        !(*publication.version.text || (log_model(&publication) && register_version(&publication))))
        return NULL;

    Path uri = path_format("models:/%s/%s", publication.name.text, publication.version.text);
    if (!tag_original(transfer, "onnxfuse.result", uri.text) ||
        !tag_outcome(transfer, "succeeded", transfer->summary))
        return NULL;
    return json_pack("{ss so so}", "status", "published", "name",
                     text_to_json(publication.name.text), "version",
                     text_to_json(publication.version.text));
}

void mlflow_report_failure(Transfer *transfer, const Problem *failure)
{
    tag_outcome(transfer, failure->code == PROBLEM_NO_MODEL ? "skipped" : "failed",
                PATH("%s: %s", problem_name(failure->code), failure->detail));
}
