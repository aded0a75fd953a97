#include "server/cli/overwrite.h"

#include "pipeline/folder.h"

#include <string.h>
#include <unistd.h>

/* Whether two paths name one entry of one folder, which need not exist yet. */
static bool is_same_entry(const char *a, const char *b)
{
    return strcmp(path_name(a), path_name(b)) == 0 &&
           files_are_same(PATH("%s.", path_folder(a).text), PATH("%s.", path_folder(b).text));
}

static bool spare(const char *path, const char *folder, const FileList *inputs, Problem *problem)
{
    for (size_t i = 0; i < inputs->count; i++)
        if (files_are_same(path, PATH("%s/%s", folder, inputs->entries[i].path)))
            return FAIL(problem, PROBLEM_INVALID_OPTION,
                        "writing '%s' would destroy the input's file '%s'; choose another name",
                        path, inputs->entries[i].path);
    return true;
}

/* Only its content tells a report of an earlier run from a file of the user's. */
static bool is_earlier_report(const char *path)
{
    json_auto_t *document = json_load_file(path, 0, NULL);

    return json_object_get(document, "schema") &&
           (json_object_get(document, "fusions") || json_object_get(document, "models"));
}

/* The result is a new folder, so only the report can do harm. */
static bool check_folder(const char *input, const char *report, Problem *problem)
{
    FileList files = {0};
    bool ok = !files_is_regular(report) || is_earlier_report(report) ||
              (files_list(input, &files, problem) && spare(report, input, &files, problem));

    file_list_free(&files);
    return ok;
}

static bool check_model(const Pipeline *pipeline, const char *input, const char *output,
                        const char *report, Problem *problem)
{
    Path folder = path_format("%s.", path_folder(input).text);
    Path data = path_format("%s.data", output);
    bool in_place = is_same_entry(input, output);
    FileList files = {0};

    /* Listing the data files takes a pass over the model, which new names are spared. */
    if (!files_is_regular(report) &&
        (in_place || !(files_is_regular(output) || files_is_regular(data.text))))
        return true;

    bool ok = (file_list_add(&files, path_name(input), 0) || FAIL_MEMORY(problem)) &&
              folder_add_data_files(pipeline->settings, &pipeline->progress, folder.text,
                                    path_name(input), &files, problem) &&
              (!report || spare(report, folder.text, &files, problem)) &&
              (in_place || (spare(output, folder.text, &files, problem) &&
                            spare(data.text, folder.text, &files, problem)));
    file_list_free(&files);
    return ok;
}

static bool is_one_file(const char *a, const char *b)
{
    return is_same_entry(a, b) || files_are_same(a, b);
}

bool overwrite_check(const Pipeline *pipeline, const char *input, const char *output,
                     const char *report, Problem *problem)
{
    if (report && (is_one_file(report, output) || is_one_file(report, PATH("%s.data", output))))
        return FAIL(problem, PROBLEM_INVALID_OPTION,
                    "the report '%s' would replace the result; choose another name", report);
    if (access(input, F_OK) != 0) /* the job says so */
        return true;
    return files_is_regular(input) ? check_model(pipeline, input, output, report, problem)
                                   : check_folder(input, report, problem);
}
