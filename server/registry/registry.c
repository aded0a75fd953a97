#include "server/registry/registry.h"

#include <fnmatch.h>
#include <stdlib.h>
#include <string.h>

const Registry *registry_find(const Settings *settings, const char *name, Client *client)
{
    static const Registry *const registries[] = {&registry_mlflow, &registry_huggingface};

    *client = (Client){.settings = settings, .stage = "download"};
    for (size_t i = 0; i < COUNT(registries); i++)
        if (strcmp(registries[i]->name, name) == 0 && registries[i]->connect(settings, client))
            return registries[i];
    return NULL;
}

bool registry_takes(const char *patterns, const char *name)
{
    for (const char *next = patterns; *(next += strspn(next, ", "));) {
        size_t length = strcspn(next, ",");
        const char *pattern = next;

        next += length;
        while (pattern[length - 1] == ' ')
            length--;
        if (fnmatch(PATH("%.*s", (int)length, pattern), name, 0) == 0)
            return true;
    }
    return false;
}

bool event_init(Event *event, json_t *source, const char *detail, Problem *problem)
{
    json_auto_t *identity = json_pack("[Os]", source, detail);
    char *text = text_from_json(identity, JSON_COMPACT | JSON_SORT_KEYS);

    *event = (Event){0};
    if (text)
        event->key = crypto_sha256_hex(text);
    free(text);
    if (!*event->key.text) {
        json_decref(source);
        return FAIL_MEMORY(problem);
    }
    event->source = source;
    return true;
}

bool transfer_call(Transfer *transfer, const Call *call)
{
    return client_call(&transfer->client, call, &transfer->answer, transfer->problem);
}

bool transfer_get(Transfer *transfer, const char *url)
{
    return client_get(&transfer->client, url, &transfer->answer, transfer->problem);
}

bool transfer_post(Transfer *transfer, const char *url, json_t *body)
{
    return transfer_call(transfer, &(Call){.method = "POST", .url = url, .json = body});
}

bool transfer_check_size(Transfer *transfer, const FileList *files)
{
    const Settings *settings = transfer->client.settings;

    if (files->count <= settings->max_files && files->total_size <= settings->job.max_unpacked)
        return true;
    return FAIL(transfer->problem, PROBLEM_UNPACK_LIMIT,
                "the model has at least %zu files and %s; raise max_files or max_unpacked",
                files->count, text_size(files->total_size).text);
}

Path transfer_scratch(const Transfer *transfer, const char *name)
{
    return path_format("%s/._scratch/%s", transfer->intake.folder.text, name);
}
