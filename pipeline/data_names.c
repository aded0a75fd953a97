#include "pipeline/data_names.h"

#include <string.h>

static bool keep(DataNames *names, const FileList *data, const char *path)
{
    const FileEntry *file = file_list_find(data, path);

    if (file)
        names->at[names->count++] = path_name(file->path);
    return file != NULL;
}

/* Optimum asks for X.onnx_data, and transformers.js also for X.onnx_data_1 and so on, as many as
 * config.json says. Diffusers asks for the weights.pb beside a model.onnx. */
DataNames data_names_to_keep(const char *model, const FileList *data)
{
    DataNames names = {.count = 0};
    bool found = keep(&names, data, PATH("%s_data", model));

    while (found && names.count < MAX_DATA_NAMES)
        found = keep(&names, data, PATH("%s_data_%zu", model, names.count));
    if (!names.count && strcmp(path_name(model), "model.onnx") == 0)
        keep(&names, data, PATH("%sweights.pb", path_folder(model).text));
    return names;
}
