/* From a model version to its files, asking only the configured server. */
#include "pipeline/folder.h"
#include "server/registry/mlflow.h"

#include <string.h>

typedef struct {
    Transfer *transfer;
    Path root; /* below MLFLOW_ARTIFACTS */
    FileList files;
} Artifacts;

static bool take_listing(Artifacts *artifacts, const char *folder, FileList *folders)
{
    Transfer *transfer = artifacts->transfer;
    const json_t *entries = json_object_get(transfer->answer.json, "files");

    for (size_t i = 0; i < json_array_size(entries); i++) {
        const json_t *entry = json_array_get(entries, i);
        const char *name = text_member(entry, "path");
        json_int_t size = json_integer_value(json_object_get(entry, "file_size"));
        Path path;

        if (size < 0 || !path_normalize(name, &path) || !*path.text ||
            !path_normalize(PATH("./%s/%s", folder, name), &path))
            return FAIL(transfer->problem, PROBLEM_INVALID_PATH,
                        "MLflow lists the unusable name '%.200s'", name);
        if (!file_list_add(json_is_true(json_object_get(entry, "is_dir")) ? folders
                                                                          : &artifacts->files,
                           path.text, (uint64_t)size))
            return FAIL_MEMORY(transfer->problem);
    }
    return true;
}

/* The server lists one folder at a time. */
static bool list_artifacts(Artifacts *artifacts, const char *uri)
{
    Transfer *transfer = artifacts->transfer;
    uint64_t limit = transfer->client.settings->max_files;
    FileList folders = {0};
    bool ok = mlflow_artifact_path(transfer, uri, &artifacts->root) &&
              (file_list_add(&folders, "", 0) || FAIL_MEMORY(transfer->problem));

    for (size_t i = 0; ok && i < folders.count && artifacts->files.count <= limit; i++) {
        const char *folder = folders.entries[i].path;
        Path whole = path_format("%s%s%s", artifacts->root.text, *folder ? "/" : "", folder);

        ok = transfer_get(transfer, PATH(MLFLOW_ARTIFACTS "?path=%s", ESCAPED(whole.text))) &&
             take_listing(artifacts, folder, &folders) && transfer_check_size(transfer, &folders);
    }
    file_list_free(&folders);
    return ok;
}

/* Since MLflow 3 a model logged in a run has a folder of its own, which the run's outputs name. */
static bool list_model_of_run(Artifacts *artifacts, const json_t *outputs, const char *path)
{
    Transfer *transfer = artifacts->transfer;
    size_t length = strcspn(path, "/");

    for (size_t i = json_array_size(outputs); i-- > 0;) {
        const char *id = text_member(json_array_get(outputs, i), "model_id");
        if (!transfer_get(transfer, PATH(MLFLOW_API "/logged-models/%s", ESCAPED(id)))) {
            if (transfer->answer.status == 404)
                continue;
            return false;
        }

        const json_t *model = mlflow_answer(transfer, "model", "info");
        if (strcmp(text_member(model, "name"), PATH("%.*s", (int)length, path)) == 0)
            return list_artifacts(artifacts,
                                  PATH("%s%s", text_member(model, "artifact_uri"), path + length));
    }
    return true;
}

/* `place` is "RUN/PATH". */
static bool list_run(Artifacts *artifacts, const char *place)
{
    Transfer *transfer = artifacts->transfer;
    size_t length = strcspn(place, "/");
    const char *path = place + length + strspn(place + length, "/");

    if (!transfer_get(transfer, PATH(MLFLOW_API "/runs/get?run_id=%s",
                                     ESCAPED(PATH("%.*s", (int)length, place)))))
        return false;

    json_auto_t *outputs =
        json_incref(json_object_get(mlflow_answer(transfer, "run", "outputs"), "model_outputs"));
    const char *root = text_member(mlflow_answer(transfer, "run", "info"), "artifact_uri");
    return list_artifacts(artifacts, PATH("%s/%s", root, path)) &&
           (artifacts->files.count > 0 || list_model_of_run(artifacts, outputs, path));
}

static bool list_version(Artifacts *artifacts)
{
    Transfer *transfer = artifacts->transfer;
    Path query = path_format("name=%s&version=%s", ESCAPED(text_member(transfer->source, "name")),
                             ESCAPED(text_member(transfer->source, "version")));

    if (!transfer_get(transfer, PATH(MLFLOW_API "/model-versions/get?%s", query.text)))
        return false;
    json_object_set(transfer->memory, "version",
                    json_object_get(transfer->answer.json, "model_version"));
    if (!transfer_get(transfer, PATH(MLFLOW_API "/model-versions/get-download-uri?%s", query.text)))
        return false;

    Path uri = path_format("%s", text_member(transfer->answer.json, "artifact_uri"));
    const char *run = text_after(uri.text, "runs:/");
    return run ? list_run(artifacts, run) : list_artifacts(artifacts, uri.text);
}

static bool check_has_model(const Artifacts *artifacts)
{
    for (size_t i = 0; i < artifacts->files.count; i++)
        if (folder_is_model_name(artifacts->files.entries[i].path))
            return true;
    return FAIL(artifacts->transfer->problem, PROBLEM_NO_MODEL,
                "the version's folder holds no .onnx file");
}

bool mlflow_fetch(Transfer *transfer)
{
    Artifacts artifacts = {.transfer = transfer};
    bool ok = list_version(&artifacts) && check_has_model(&artifacts) &&
              transfer_check_size(transfer, &artifacts.files);

    transfer->client.total = artifacts.files.total_size;
    for (size_t i = 0; ok && i < artifacts.files.count; i++) {
        const FileEntry *file = &artifacts.files.entries[i];
        ok = path_is_clutter(file->path) || mlflow_download(transfer, &artifacts.root, file);
    }
    file_list_free(&artifacts.files);
    return ok;
}
