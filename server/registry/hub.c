#include "server/registry/hub.h"

#include "pipeline/folder.h"
#include "pipeline/samples/find.h"

#include <string.h>

#define NAME_LETTERS "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789._-"

enum { MAX_NAME = 256, MAX_ENTRIES = 100000 };

static bool hub_connect(const Settings *settings, Client *client)
{
    client->base = settings->huggingface_url;
    client->token = settings->huggingface_token;
    return *settings->huggingface_webhook_secret;
}

static bool hub_authenticate(const Settings *settings, const Delivery *delivery, Problem *problem)
{
    const char *header = delivery->header(delivery->context, "X-Webhook-Secret");

    return crypto_secret_equals(header ? header : delivery->secret,
                                settings->huggingface_webhook_secret) ||
           FAIL(problem, PROBLEM_UNAUTHORIZED,
                "the webhook's secret is missing, or is not huggingface_webhook_secret");
}

/* "name" or "owner/name". It goes into URLs as it is. */
static bool is_repository_name(const char *name)
{
    const char *slash = strchr(name, '/');

    return *name && strlen(name) <= MAX_NAME && !name[strspn(name, NAME_LETTERS "/")] &&
           *name != '.' && *name != '/' &&
           (!slash || (slash[1] && slash[1] != '.' && !strchr(slash + 1, '/')));
}

static bool is_commit_id(const char *id)
{
    return strlen(id) == 40 && !id[strspn(id, "0123456789abcdef")];
}

/* Where the watched branch now points, or "" if it did not move. headSha is that of main whichever
 * ref moved, so it serves only for an event that lists no refs. */
static const char *pushed_commit(const json_t *payload, const char *branch)
{
    const json_t *refs = json_object_get(payload, "updatedRefs");

    for (size_t i = 0; i < json_array_size(refs); i++)
        if (strcmp(text_member(json_array_get(refs, i), "ref"), PATH("refs/heads/%s", branch)) == 0)
            return text_member(json_array_get(refs, i), "newSha");
    return !refs && strcmp(branch, "main") == 0
               ? text_member(json_object_get(payload, "repo"), "headSha")
               : "";
}

static bool hub_read_event(const Settings *settings, const json_t *payload, Event *event,
                           Problem *problem)
{
    const json_t *repository = json_object_get(payload, "repo");
    const char *name = text_member(repository, "name");
    const char *commit = pushed_commit(payload, settings->huggingface_source_branch);

    *event = (Event){0};
    if (strcmp(text_member(json_object_get(payload, "event"), "scope"), "repo.content") != 0 ||
        strcmp(text_member(repository, "type"), "model") != 0)
        event->ignored = "only a push to a model repository starts a job";
    else if (!*commit)
        event->ignored = "the push did not move huggingface_source_branch";
    else if (!is_repository_name(name) || !is_commit_id(commit))
        return FAIL(problem, PROBLEM_BAD_REQUEST, "the event names no repository and commit");
    else if (!registry_takes(settings->huggingface_models, name))
        event->ignored = "the repository is not in huggingface_models";
    return event->ignored || event_init(event,
                                        json_pack("{ss ss ss}", "type", "huggingface", "repo", name,
                                                  "commit", commit),
                                        "", problem);
}

const char *hub_lfs_id(const json_t *entry)
{
    return text_member(json_object_get(entry, "lfs"), "oid");
}

uint64_t hub_size(const json_t *entry)
{
    json_int_t size = json_integer_value(json_object_get(entry, "size"));

    return size > 0 ? (uint64_t)size : 0;
}

static bool take_page(const Transfer *transfer, json_t *files, size_t *entries)
{
    const json_t *page = transfer->answer.json;

    *entries += json_array_size(page) + 1; /* so that empty pages end too */
    if (!json_is_array(page) || *entries > MAX_ENTRIES)
        return FAIL(transfer->problem, PROBLEM_REGISTRY_ERROR,
                    "the repository's listing is malformed, or has over %d entries", MAX_ENTRIES);
    for (size_t i = 0; i < json_array_size(page); i++) {
        json_t *entry = json_array_get(page, i);
        if (strcmp(text_member(entry, "type"), "file") == 0 &&
            json_object_set(files, text_member(entry, "path"), entry) != 0)
            return FAIL_MEMORY(transfer->problem);
    }

    const char *next = transfer->answer.next.text;
    return !*next || *next == '/' || url_same_origin(next, transfer->client.base) ||
           FAIL(transfer->problem, PROBLEM_REGISTRY_ERROR,
                "the listing's next page is not on huggingface_url");
}

json_t *hub_list(Transfer *transfer, const char *revision)
{
    json_auto_t *files = json_object();
    Path url = path_format("/api/models/%s/tree/%s?recursive=true",
                           text_member(transfer->source, "repo"), ESCAPED(revision));

    for (size_t entries = 0; *url.text; url = transfer->answer.next)
        if (!transfer_get(transfer, url.text) || !take_page(transfer, files, &entries))
            return NULL;
    return json_incref(files);
}

bool hub_download(Transfer *transfer, const char *path, const json_t *entry)
{
    bool is_large = *hub_lfs_id(entry);
    Checksum checksum = {.kind = is_large ? CHECKSUM_SHA256 : CHECKSUM_GIT_BLOB};
    Path url = path_format("/%s/resolve/%s/%s", text_member(transfer->source, "repo"),
                           text_member(transfer->source, "commit"), ESCAPED_PATH(path));

    text_copy(checksum.hex.text, sizeof checksum.hex.text,
              is_large ? hub_lfs_id(entry) : text_member(entry, "oid"));
    return client_download(&transfer->client, url.text, &(FileEntry){(char *)path, hub_size(entry)},
                           &checksum, &transfer->intake, transfer->problem);
}

/* Fetches those of `wanted` that exist and are not here yet. The core names what is missing. */
static bool download_all(Transfer *transfer, const FileList *wanted)
{
    const json_t *listing = json_object_get(transfer->memory, "listing");
    json_t *fetched = json_object_get(transfer->memory, "fetched");

    for (size_t i = 0; i < wanted->count; i++) {
        const char *path = wanted->entries[i].path;
        const json_t *entry = json_object_get(listing, path);

        if (!entry || json_object_get(fetched, path))
            continue;
        if (!hub_download(transfer, path, entry))
            return false;
        if (json_object_set(fetched, path, json_true()) != 0)
            return FAIL_MEMORY(transfer->problem);
    }
    return true;
}

static bool find_models(Transfer *transfer, json_t *listing, FileList *models)
{
    const char *path;
    json_t *entry;

    json_object_foreach (listing, path, entry) {
        if (folder_is_model_name(path) && !path_is_clutter(path) &&
            !file_list_add(models, path, hub_size(entry)))
            return FAIL_MEMORY(transfer->problem);
        if (strcasestr(path, ".onnx")) /* a guess at the data files too, for the progress bar */
            transfer->client.total += hub_size(entry);
    }
    return models->count > 0 ||
           FAIL(transfer->problem, PROBLEM_NO_MODEL, "the commit holds no .onnx file");
}

/* Any other .npz file may well be a large one of weights, so it stays on the Hub. */
static bool find_samples(Transfer *transfer, json_t *listing, FileList *wanted)
{
    const char *path;
    json_t *entry;

    json_object_foreach (listing, path, entry)
        if (samples_is_declared(path) && !file_list_add(wanted, path, hub_size(entry)))
            return FAIL_MEMORY(transfer->problem);
    return true;
}

static bool hub_fetch(Transfer *transfer)
{
    json_t *listing = hub_list(transfer, text_member(transfer->source, "commit"));
    FileList models = {0};
    FileList data = {0};

    if (!listing)
        return false;
    if (json_object_set_new(transfer->memory, "listing", listing) != 0 ||
        json_object_set_new(transfer->memory, "fetched", json_object()) != 0)
        return FAIL_MEMORY(transfer->problem);

    bool ok = find_models(transfer, listing, &models) && transfer_check_size(transfer, &models) &&
              download_all(transfer, &models);
    Progress progress = client_progress(&transfer->client);
    for (size_t i = 0; ok && i < models.count; i++)
        ok = folder_add_data_files(&transfer->client.settings->job, &progress,
                                   transfer->intake.folder.text, models.entries[i].path, &data,
                                   transfer->problem);
    ok = ok && find_samples(transfer, listing, &data) && download_all(transfer, &data);
    file_list_free(&models);
    file_list_free(&data);
    return ok;
}

const Registry registry_huggingface = {
    .name = "huggingface",
    .connect = hub_connect,
    .authenticate = hub_authenticate,
    .read_event = hub_read_event,
    .fetch = hub_fetch,
    .publish = hub_publish,
};
