#include "pipeline/storage.h"

#include "support/permissions.h"

#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

#define SHARED_DATA_NAME "shared.onnx_data"

bool storage_add_model(Storage *storage, FileList *data)
{
    Placement *grown = reallocarray(storage->placements, storage->n_placements + 1, sizeof *grown);

    if (!grown) {
        file_list_free(data);
        return false;
    }
    file_list_sort(data);
    storage->placements = grown;
    storage->placements[storage->n_placements++] = (Placement){*data, NULL};
    return true;
}

static const char *path_of(const Storage *storage, size_t model)
{
    return storage->models->entries[model].path;
}

/* What the model calls a file of the folder. NULL unless that is in its own directory or below. */
static const char *location_for(const char *model, const char *file)
{
    size_t length = (size_t)(path_name(model) - model);

    return strncmp(file, model, length) == 0 ? file + length : NULL;
}

static Store *new_store(Storage *storage, size_t model)
{
    return storage->placements[model].store = &storage->stores[storage->n_stores++];
}

static bool are_in_one_directory(const Storage *storage, size_t model, size_t other)
{
    const char *path = path_of(storage, other);

    return location_for(path_of(storage, model), path) == path_name(path);
}

static bool share_by_directory(Storage *storage, size_t model)
{
    const char *path = path_of(storage, model);

    for (size_t other = model; other--;)
        if (are_in_one_directory(storage, other, model)) {
            storage->placements[model].store = storage->placements[other].store;
            return true;
        }
    return file_list_add(&new_store(storage, model)->files,
                         PATH("%s" SHARED_DATA_NAME, path_folder(path).text), 0);
}

static bool is_read_by_another(const Storage *storage, size_t model, const char *path)
{
    for (size_t other = 0; other < storage->n_placements; other++)
        if (other != model && file_list_find(&storage->placements[other].data, path))
            return true;
    return false;
}

/* The names that loaders fetch must last, so they are the store's if another model reads one. */
static bool share_fetched_files(Storage *storage, size_t model)
{
    DataNames names = data_names_to_keep(path_of(storage, model), &storage->placements[model].data);
    Path folder = path_folder(path_of(storage, model));
    bool is_shared = false, ok = true;

    for (size_t i = 0; i < names.count && !is_shared; i++)
        is_shared = is_read_by_another(storage, model, PATH("%s%s", folder.text, names.at[i]));
    Store *store = is_shared ? new_store(storage, model) : NULL;
    for (size_t i = 0; store && ok && i < names.count; i++)
        ok = file_list_add(&store->files, PATH("%s%s", folder.text, names.at[i]), 0);
    return ok;
}

static bool have_common_file(const FileList *a, const FileList *b)
{
    for (size_t i = 0; i < a->count; i++)
        if (file_list_find(b, a->entries[i].path))
            return true;
    return false;
}

/* Gives the model's store to all that share a file with it, and with those in turn. */
static void spread_store(Storage *storage, size_t model)
{
    const Placement *own = &storage->placements[model];

    for (size_t other = 0; own->store && other < storage->n_placements; other++) {
        Placement *placement = &storage->placements[other];
        if (placement->store || !have_common_file(&own->data, &placement->data) ||
            !location_for(path_of(storage, other), own->store->files.entries[0].path))
            continue;
        placement->store = own->store;
        spread_store(storage, other);
    }
}

static bool share_first_common_file(Storage *storage, size_t model)
{
    const Placement *placement = &storage->placements[model];

    for (size_t i = 0; !placement->store && i < placement->data.count; i++) {
        const char *path = placement->data.entries[i].path;
        if (!is_read_by_another(storage, model, path))
            continue;
        if (!file_list_add(&new_store(storage, model)->files, path, 0))
            return false;
        spread_store(storage, model);
    }
    return true;
}

static bool share_as_before(Storage *storage)
{
    bool ok = true;

    for (size_t model = 0; ok && model < storage->n_placements; model++)
        ok = share_fetched_files(storage, model);
    for (size_t model = 0; ok && model < storage->n_placements; model++)
        spread_store(storage, model);
    for (size_t model = 0; ok && model < storage->n_placements; model++)
        ok = share_first_common_file(storage, model);
    return ok;
}

static bool place_in_output(Store *store, const char *output)
{
    if (!(store->paths = calloc(store->files.count, sizeof *store->paths)))
        return false;
    store->data.paths = (const char *const *)store->paths;
    for (size_t i = 0; i < store->files.count; i++)
        if (!(store->paths[i] = strdup(PATH("%s/%s", output, store->files.entries[i].path))))
            return false;
    return true;
}

/* A result, or the data file that it has to itself, would replace such a file. */
static bool check_names(const Storage *storage, const Store *store, Problem *problem)
{
    for (size_t i = 0; i < store->files.count; i++) {
        const char *file = store->files.entries[i].path;
        for (size_t model = 0; model < storage->n_placements; model++) {
            const char *rest = text_after(file, path_of(storage, model));
            if (rest &&
                (!*rest || (strcmp(rest, ".data") == 0 && !storage->placements[model].store)))
                return FAIL(
                    problem, PROBLEM_INVALID_PATH,
                    "several models keep weights in '%s', but the result of '%s' needs that "
                    "name; rename that model",
                    file, path_of(storage, model));
        }
    }
    return true;
}

bool storage_arrange(Storage *storage, const FileList *models, const char *output, bool shares_all,
                     Problem *problem)
{
    storage->models = models;
    storage->stores = calloc(models->count, sizeof(Store));
    bool ok = storage->stores && (shares_all || share_as_before(storage));

    for (size_t model = 0; ok && shares_all && model < models->count; model++)
        ok = share_by_directory(storage, model);
    for (size_t i = 0; ok && i < storage->n_stores; i++)
        ok = place_in_output(&storage->stores[i], output);
    for (size_t i = 0; ok && i < storage->n_stores; i++)
        if (!check_names(storage, &storage->stores[i], problem))
            return false;
    return ok || FAIL_MEMORY(problem);
}

DataNames storage_names(const Storage *storage, size_t model)
{
    const Placement *placement = &storage->placements[model];

    if (!placement->store)
        return data_names_to_keep(path_of(storage, model), &placement->data);
    DataNames names = {.count = placement->store->files.count};
    for (size_t i = 0; i < names.count; i++)
        names.at[i] =
            location_for(path_of(storage, model), placement->store->files.entries[i].path);
    return names;
}

void storage_limit_permissions(const Storage *storage, size_t model, const char *input)
{
    const Placement *placement = &storage->placements[model];

    for (size_t i = 0; placement->store && i < placement->store->files.count; i++) {
        const char *file = placement->store->paths[i];
        permissions_limit(file, PATH("%s/%s", input, path_of(storage, model)));
        for (size_t k = 0; k < placement->data.count; k++)
            permissions_limit(file, PATH("%s/%s", input, placement->data.entries[k].path));
    }
}

size_t storage_find_repeater(const Storage *storage, const Program *program)
{
    for (const Link *link = program->links; link < program->links + program->n_links; link++) {
        size_t first = link->output->model, later = link->input->model;
        if (link->is_cache && first != later && !storage->placements[later].store &&
            are_in_one_directory(storage, first, later))
            return later;
    }
    return storage->n_placements;
}

uint64_t storage_bytes(const Storage *storage)
{
    uint64_t bytes = 0;
    struct stat status;

    for (const Store *store = storage->stores; store && store < storage->stores + storage->n_stores;
         store++)
        for (size_t i = 0; i < store->files.count; i++)
            bytes += stat(store->paths[i], &status) == 0 ? (uint64_t)status.st_size : 0;
    return bytes;
}

void storage_free(Storage *storage)
{
    for (size_t i = 0; i < storage->n_placements; i++)
        file_list_free(&storage->placements[i].data);
    for (size_t i = 0; i < storage->n_stores; i++) {
        Store *store = &storage->stores[i];
        for (size_t k = 0; store->paths && k < store->files.count; k++)
            free(store->paths[k]);
        free(store->paths);
        file_list_free(&store->files);
        shared_data_free(&store->data);
    }
    free(storage->placements);
    free(storage->stores);
    *storage = (Storage){0};
}
