#include "server/cli/cli.h"

#include "pipeline/options.h"
#include "pipeline/samples/find.h"
#include "server/cli/ort_flags.h"
#include "support/files.h"

#include <stdlib.h>
#include <string.h>
#include <unistd.h>

/* getopt_long needs every name up front, but the core alone knows the job options. */
static bool parse_flag(char ***words, Argument *flag, Problem *problem)
{
    const char *word = **words;
    const char *name = strcmp(word, "-o") == 0 ? "output" : text_after(word, "--");
    size_t length = name ? strcspn(name, "=") : 0;

    if (length == 0)
        return FAIL(problem, PROBLEM_INVALID_OPTION, "unknown flag '%.*s'; try --help",
                    (int)strcspn(word, "="), word);
    snprintf(flag->name, sizeof flag->name, "%.*s", (int)length, name);
    for (char *dash = flag->name; (dash = strchr(dash, '-'));)
        *dash = '_';
    const char *whole = ort_flags_complete(flag->name);
    if (whole)
        text_copy(flag->name, sizeof flag->name, whole);
    if (ort_flags_is_switch(flag->name)) {
        flag->value = "";
        return !name[length] ||
               FAIL(problem, PROBLEM_INVALID_OPTION, "--%s takes no value", flag->name);
    }
    flag->value = name[length] ? name + length + 1 : *++*words;
    /* After `--token $UNSET`, the next flag must not become the token. */
    return (flag->value && (name[length] || !text_starts_with(flag->value, "--"))) ||
           FAIL(problem, PROBLEM_INVALID_OPTION, "'%s' needs a value; try --help", word);
}

bool cli_parse(char **words, Arguments *arguments, Problem *problem)
{
    size_t count = 0;
    bool flags_ended = false;

    while (words[count])
        count++;
    *arguments = (Arguments){.items = calloc(count + 1, sizeof(Argument))};
    if (!arguments->items)
        return FAIL_MEMORY(problem);

    for (; *words; words++) {
        if (flags_ended || **words != '-')
            arguments->items[arguments->count++].value = *words;
        else if (strcmp(*words, "--") == 0)
            flags_ended = true;
        else if (strcmp(*words, "--help") == 0 || strcmp(*words, "-h") == 0)
            arguments->help = true;
        else if (!parse_flag(&words, &arguments->items[arguments->count++], problem))
            return false;
    }
    return true;
}

bool cli_load_settings(const Arguments *arguments, Settings *settings, Problem *problem)
{
    const char *file = NULL;

    *settings = (Settings){0};
    for (size_t i = 0; i < arguments->count; i++) {
        if (strcmp(arguments->items[i].name, "config") != 0)
            continue;
        if (file)
            return FAIL(problem, PROBLEM_INVALID_OPTION,
                        "--config is given twice; only one is read");
        file = arguments->items[i].value;
    }
    return settings_load(settings, file, problem);
}

bool cli_daemon_settings(const Arguments *arguments, Settings *settings, Problem *problem)
{
    if (!cli_load_settings(arguments, settings, problem))
        return false;
    for (const Argument *flag = arguments->items; flag < arguments->items + arguments->count;
         flag++) {
        if (!*flag->name)
            return FAIL(problem, PROBLEM_INVALID_OPTION,
                        "this command takes only flags; try --help");
        if (strcmp(flag->name, "config") != 0 &&
            !settings_set(settings, flag->name, flag->value, problem))
            return false;
    }
    return settings_check(settings, problem);
}

bool cli_take_job_flag(const Argument *flag, Settings *settings, json_t *options, Problem *problem)
{
    if (settings_governs_jobs(flag->name))
        return settings_set(settings, flag->name, flag->value, problem);
    return strcmp(flag->name, "config") == 0 ||
           options_add(options, flag->name, flag->value, problem);
}

bool cli_take_feeds(const Argument *flag, const char **feeds, Problem *problem)
{
    json_auto_t *sets = *flag->value ? samples_named_by(flag->value) : NULL;

    *feeds = flag->value;
    return json_array_size(sets) ||
           FAIL(problem, PROBLEM_INVALID_OPTION,
                "--feeds names no inputs: '%s' is no .npz file, nor a folder with such files or "
                "with test_data_set_0/input_0.pb",
                flag->value);
}

bool cli_read_plans(const json_t *options, PlanFile **plans, Problem *problem)
{
    json_auto_t *path = options_value(options, "plan");
    OnnxfuseError error;

    *plans = path ? plan_file_read(json_string_value(path), &error) : NULL;
    return !path || *plans || FAIL_CORE(problem, &error);
}

int cli_fail(const Problem *problem, int status)
{
    if (status == EXIT_USAGE)
        fprintf(stderr, "onnxfuse: %s\n", problem->detail);
    else
        fprintf(stderr, "onnxfuse: %s [%s]\n", problem->detail, problem_name(problem->code));
    return status;
}
