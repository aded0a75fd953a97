#include "pipeline/release.h"

#include "pipeline/folder.h"
#include "support/permissions.h"

#include <dirent.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

typedef struct {
    const Release *release;
    Path from, to;   /* the folders of the draft and the output, as path_folder gives them */
    FileList data;   /* of the draft */
    FileList source; /* the original's data files */
    bool in_place;
} Move;

static bool list_data_files(const JobSettings *settings, const char *model, FileList *data,
                            Problem *problem)
{
    Progress unwatched = progress_begin(NULL, NULL);

    return folder_add_data_files(settings, &unwatched, PATH("%s.", path_folder(model).text),
                                 path_name(model), data, problem);
}

/* As the core, this replaces no device, pipe or folder. */
static bool check_replaceable(const char *path, Problem *problem)
{
    struct stat status;

    return stat(path, &status) != 0 || S_ISREG(status.st_mode) ||
           FAIL(problem, PROBLEM_IO_ERROR, "cannot write '%s': it is not a regular file", path);
}

static bool keeps_weights_in(const JobSettings *settings, const char *model, const char *data_file)
{
    FileList data = {0};
    bool found = false;

    if (files_is_regular(model))
        list_data_files(settings, model, &data, &(Problem){0}); /* most files are no models */
    for (size_t i = 0; i < data.count; i++)
        found |=
            files_are_same(PATH("%s%s", path_folder(model).text, data.entries[i].path), data_file);
    file_list_free(&data);
    return found;
}

/* A link to it leads to the new model afterwards. A hard link stays the old one. */
static bool stands_for(const char *path, const char *output)
{
    struct stat status;

    return strcmp(path_name(path), path_name(output)) == 0 ||
           (lstat(path, &status) == 0 && S_ISLNK(status.st_mode) && files_are_same(path, output));
}

/* A copy of a model, under whatever name, shares its data file. */
static bool spare_neighbours(const Move *move, const char *data_file)
{
    const Release *release = move->release;
    DIR *listing = opendir(PATH("%s.", move->to.text));
    bool ok = true;

    for (const struct dirent *entry; ok && listing && (entry = readdir(listing));) {
        Path path = path_format("%s%s", move->to.text, entry->d_name);
        if (!stands_for(path.text, release->output) &&
            keeps_weights_in(release->settings, path.text, data_file))
            ok = FAIL(release->problem, PROBLEM_INVALID_OPTION,
                      "writing '%s' would destroy the weights of '%s'; choose another name, or "
                      "keep that model in another folder with a copy of its data file",
                      data_file, path.text);
    }
    if (listing)
        closedir(listing);
    return ok;
}

static Path destination(const Move *move, size_t data_file)
{
    return path_format("%s%s", move->to.text, move->data.entries[data_file].path);
}

static bool begin(const Release *release, Move *move)
{
    *move = (Move){release, path_folder(release->draft), path_folder(release->output),
                   .in_place = files_are_same(release->original, release->output)};
    bool ok = check_replaceable(release->output, release->problem) &&
              (!release->has_data ||
               list_data_files(release->settings, release->draft, &move->data, release->problem));

    for (size_t i = 0; ok && i < move->data.count; i++) {
        Path path = destination(move, i);
        ok = access(path.text, F_OK) != 0 ||
             (check_replaceable(path.text, release->problem) && spare_neighbours(move, path.text));
    }
    return ok;
}

static void end(Move *move)
{
    file_list_free(&move->data);
    file_list_free(&move->source);
}

bool release_check(const Release *release)
{
    Move move;
    bool ok = begin(release, &move);

    end(&move);
    return ok;
}

/* A data file that replaces none takes after the model's. */
static void set_permissions(const Move *move, const char *file, const char *target)
{
    const Release *release = move->release;
    const char *replaced = files_is_regular(target) ? target : release->output;

    permissions_inherit(file, replaced);
    permissions_limit(file, release->original);
    for (size_t i = 0; i < move->source.count; i++)
        permissions_limit(
            file, PATH("%s%s", path_folder(release->original).text, move->source.entries[i].path));
    if (move->in_place)
        permissions_inherit_owner(file, replaced);
}

/* What replaces the original must outlast a power cut too. */
static bool move_file(const Move *move, const char *file, const char *target)
{
    bool ok = !move->in_place || files_sync(file);

    set_permissions(move, file, target);
    return (ok && rename(file, target) == 0) ||
           FAIL_ERRNO(move->release->problem, "cannot write '%s'", target);
}

/* The data files go first, and are removed again unless the model follows. */
static bool move_model(const Move *move, const char *model, const FileList *data)
{
    size_t moved = 0;

    while (moved < data->count &&
           move_file(move, PATH("%s%s", move->from.text, data->entries[moved].path),
                     PATH("%s%s", move->to.text, data->entries[moved].path)))
        moved++;
    if (moved == data->count && move_file(move, model, move->release->output))
        return true;
    while (moved--)
        unlink(PATH("%s%s", move->to.text, data->entries[moved].path));
    return false;
}

static bool replaces_weights(const Move *move)
{
    for (size_t i = 0; i < move->data.count; i++)
        if (access(destination(move, i).text, F_OK) == 0)
            return access(move->release->output, F_OK) == 0;
    return false;
}

/* A name from which the core makes that of a data file that the output's folder lacks. */
static Path unused_name(const Move *move)
{
    for (unsigned attempt = 0;; attempt++) {
        Path name = path_format("onnxfuse-%ld-%u", (long)getpid(), attempt);
        if (access(PATH("%s%s.data", move->to.text, name.text), F_OK) != 0)
            return name;
    }
}

/* A model and its data file cannot be replaced in one step. So a copy of the result, whose data
 * file has a name of its own, is the output while the others are replaced. A hard link would save
 * the copying, but onnx refuses to load a data file that has one. */
static bool move_by_way_of_copy(const Move *move)
{
    const Release *release = move->release;
    Path copy = path_format("%s%s", move->from.text, unused_name(move).text);
    OnnxfuseJob job = {.input = release->draft,
                       .output = copy.text,
                       .max_memory = release->settings->max_job_memory,
                       .max_nodes = release->settings->max_nodes};
    OnnxfuseError error;
    FileList data = {0};

    bool ok = (onnxfuse_copy(&job, &error) == ONNXFUSE_OK || FAIL_CORE(release->problem, &error)) &&
              list_data_files(release->settings, copy.text, &data, release->problem) &&
              move_model(move, copy.text, &data);
    if (ok && !move_model(move, release->draft, &move->data)) {
        problem_prefix(release->problem, PATH("the result is whole, with its weights in '%s.data'",
                                              path_name(copy.text)));
        ok = false;
    }
    for (size_t i = 0; ok && i < data.count; i++)
        unlink(PATH("%s%s", move->to.text, data.entries[i].path));
    file_list_free(&data);
    return ok;
}

static Path drafted(const Move *move, size_t data_file)
{
    return path_format("%s%s", move->from.text, move->data.entries[data_file].path);
}

/* Where no weight changes, as when a command is repeated, either model is whole with either's. */
static bool replace_model_and_weights(const Move *move)
{
    for (size_t i = 0; i < move->data.count; i++)
        if (!files_have_same_bytes(drafted(move, i).text, destination(move, i).text))
            return move_by_way_of_copy(move);

    bool ok = move_file(move, move->release->draft, move->release->output);
    for (size_t i = 0; ok && i < move->data.count; i++)
        ok = move_file(move, drafted(move, i).text, destination(move, i).text);
    return ok;
}

bool release_model(const Release *release)
{
    Move move;
    bool ok = begin(release, &move) &&
              (!release->has_data || list_data_files(release->settings, release->original,
                                                     &move.source, release->problem)) &&
              (replaces_weights(&move) ? replace_model_and_weights(&move)
                                       : move_model(&move, release->draft, &move.data));

    end(&move);
    return ok;
}
