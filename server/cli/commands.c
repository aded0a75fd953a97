#include "server/cli/commands.h"

#include "server/cli/ort_flags.h"

#include <stdlib.h>
#include <string.h>

static json_t *flag(const char *name, const char *placeholder, const char *help)
{
    return json_pack("{ss ss ss}", "name", name, "placeholder", placeholder, "help", help);
}

static json_t *section(const char *title, json_t *flags)
{
    return json_pack("{ss so}", "title", title, "flags", flags);
}

static json_t *job_options(const char *title)
{
    char *text = onnxfuse_options_json();
    json_auto_t *document = json_loads(text, 0, NULL);

    free(text);
    return section(title, json_incref(json_object_get(document, "options")));
}

static json_t *settings(bool jobs_only)
{
    json_t *flags = settings_describe(jobs_only);

    json_array_insert_new(flags, 0, flag("config", "FILE", "an INI file of settings"));
    return section("Settings", flags);
}

static json_t *progress_flag(void)
{
    return json_pack(
        "{ss s[sss] ss ss}", "name", "progress", "choices", "auto", "lines", "off", "default",
        "auto", "help",
        "how to show progress: a bar on a terminal, lines for a program, or not at all");
}

static json_t *feeds_flag(void)
{
    return flag("feeds", "PATH",
                "sample inputs for verification and calibration: a .npz file, or a folder of them");
}

static json_t *optimize_sections(void)
{
    json_t *own = json_pack("[oooo]", flag("output", "PATH", "the result; also -o"),
                            flag("report", "FILE", "write the JSON report; - is standard output"),
                            feeds_flag(), progress_flag());

    return json_pack("[oooo]", section("Flags", own), job_options("Job options"), settings(true),
                     section("Flags of ONNX Runtime's optimizer", ort_flags_describe()));
}

static json_t *verify_sections(void)
{
    return json_pack("[ooo]", section("Flags", json_pack("[oo]", feeds_flag(), progress_flag())),
                     job_options("Job options, as RESULT was made with"), settings(true));
}

static json_t *daemon_sections(void)
{
    return json_pack("[o]", settings(false));
}

const CommandInfo commands[] = {
    {"optimize", "IN -o OUT", "optimize a model or an export folder",
     "IN is an ONNX model, or an export folder, for which OUT is a new folder. External data is\n"
     "read from beside IN and written to OUT.data.",
     cli_optimize, optimize_sections},
    {"verify", "ORIGINAL RESULT", "run two models and compare them",
     "Runs both models in ONNX Runtime, and prints how their outputs and latencies compare.\n"
     "The exit status is 0 only where they agree.",
     cli_verify, verify_sections},
    {"serve", "", "run the HTTP daemon",
     "Each flag is also a setting in the INI file (max_upload) and in the environment\n"
     "(ONNXFUSE_MAX_UPLOAD). A flag overrides the environment, which overrides the file.",
     cli_serve, daemon_sections},
    {"migrate", "", "copy a data directory to PostgreSQL and S3",
     "Copies the jobs, results and registry events of a stopped daemon from data_dir into\n"
     "database_url and object_store. Run again, it copies only what is missing.",
     cli_migrate, daemon_sections},
    {"rules", "", "list the rules",
     "Lists each rule's name, its targets and what it does, in the order in "
     "which they run.",
     cli_rules, NULL},
    {"manual", "", "print the man page", "To read it: onnxfuse manual | man -l -", cli_manual,
     NULL},
    {"completion", "", "print the completion script for bash",
     "To use it: source <(onnxfuse completion)", cli_completion, NULL},
    {0},
};

Path flag_spelling(const json_t *flag)
{
    Path spelling = path_format("--%s", text_member(flag, "name"));

    for (char *bar = spelling.text; !json_object_get(flag, "verbatim") && (bar = strchr(bar, '_'));)
        *bar = '-';
    return spelling;
}

Path flag_values(const json_t *flag, const char *separator)
{
    const json_t *choices = json_object_get(flag, "choices");
    Path values = path_format("%s", text_member(flag, "placeholder"));

    for (size_t i = 0; i < json_array_size(choices); i++)
        text_append(values.text, sizeof values.text, "%s%s", i ? separator : "",
                    json_string_value(json_array_get(choices, i)));
    return values;
}
