/* onnxfuse save-result DRAFT OUT ORIGINAL move|auto|external
 *
 * For the Python package alone, so that it replaces files as safely as `optimize` does. `move`
 * takes a draft that has OUT's name, in a folder beside that. The others are a `storage`, with
 * which a copy is written. */
#include "pipeline/options.h"
#include "pipeline/release.h"
#include "server/cli/cli.h"

#include <string.h>

enum { DRAFT, OUT, ORIGINAL, STORAGE, OPERANDS };

static bool write_copy(const Release *release, const char *copy, const char *storage)
{
    json_auto_t *list = json_array();
    OnnxfuseOptions *options = options_add(list, "storage", storage, release->problem)
                                   ? options_parse(list, release->problem)
                                   : NULL;
    OnnxfuseJob job = {.input = release->draft,
                       .output = copy,
                       .options = options,
                       .max_memory = release->settings->max_job_memory,
                       .max_nodes = release->settings->max_nodes};
    OnnxfuseError error;
    bool ok = options &&
              (onnxfuse_copy(&job, &error) == ONNXFUSE_OK || FAIL_CORE(release->problem, &error));

    onnxfuse_options_free(options);
    return ok;
}

static bool release_copy(Release release, const char *storage)
{
    Path scratch;

    if (!files_make_scratch(path_folder(release.output).text, &scratch))
        return FAIL_ERRNO(release.problem, "cannot write '%s'", release.output);

    Path copy = path_format("%s/%s", scratch.text, path_name(release.output));
    bool ok = write_copy(&release, copy.text, storage);
    release.draft = copy.text;
    ok = ok && release_model(&release);
    files_remove_tree(scratch.text);
    return ok;
}

int cli_save(char **words, int count)
{
    Settings settings;
    Problem problem;

    if (count != OPERANDS)
        return EXIT_USAGE;
    Release release = {&settings.job, words[DRAFT],    .has_data = true,
                       words[OUT],    words[ORIGINAL], &problem};
    cli_catch_stop_signals();
    bool ok = settings_load(&settings, NULL, &problem) &&
              (strcmp(words[STORAGE], "move") == 0 ? release_model(&release)
                                                   : release_copy(release, words[STORAGE]));
    settings_free(&settings);
    return ok ? EXIT_DONE : cli_fail(&problem, EXIT_FAILED);
}
