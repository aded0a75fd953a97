#include "server/settings.h"

#include "pipeline/runner/probe.h"
#include "request/size.h"
#include "server/base/log.h"
#include "server/settings_file.h"
#include "server/settings_text.h"
#include "support/files.h"

#include <ctype.h>
#include <dirent.h>
#include <stddef.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

typedef enum { TEXT, SECRET, URL, SWITCH, NUMBER, SIZE, TIME } Kind;

typedef struct {
    const char *name;
    size_t offset;
    Kind kind;
    bool governs_jobs;
    const char *fallback;
    const char *help;
    double least, most; /* for numbers, sizes and times */
} Setting;

typedef struct {
    char text[64];
} ShortName;

#define VARIABLE_PREFIX "ONNXFUSE_"
#define RUNTIME_HOME_VARIABLE VARIABLE_PREFIX "RUNTIME_HOME"
#define HUGE_SIZE 0x1p60
#define CENTURY 3.2e9
#define DAEMON(field, kind) #field, offsetof(Settings, field), kind, false
#define JOB(field, kind) #field, offsetof(Settings, job.field), kind, true

static const Setting table[] = {
    {DAEMON(listen, TEXT), "127.0.0.1:8080", "the address and port to listen on", 0, 0},
    {DAEMON(data_dir, TEXT), "onnxfuse-data", "the folder that holds jobs and results", 0, 0},
    {DAEMON(workers, NUMBER), "0", "how many jobs run at once; 0 is one for each core, up to 8", 0,
     1024},
    {DAEMON(token, SECRET), "", "the bearer token that clients must send", 0, 0},
    {DAEMON(allow_anonymous, SWITCH), "off", "serve other machines without asking for a token", 0,
     0},
    {DAEMON(allowed_hosts, TEXT), "", "further host names that a daemon without a token answers to",
     0, 0},
    {DAEMON(tls_cert, TEXT), "", "a PEM certificate chain; turns HTTPS on", 0, 0},
    {DAEMON(tls_key, TEXT), "", "the PEM private key for tls_cert", 0, 0},
    {DAEMON(max_upload, SIZE), "64GiB", "the largest request body", 1, HUGE_SIZE},
    {"max_unpacked", offsetof(Settings, job.max_unpacked), SIZE, false, "128GiB",
     "the largest total size of a job's unpacked files", 1, HUGE_SIZE},
    {DAEMON(max_files, NUMBER), "10000", "the most files in one job", 1, 1e7},
    {JOB(max_nodes, NUMBER), "2000000", "the most nodes in one model", 1, 1e12},
    {JOB(max_job_memory, SIZE), "4GiB",
     "the memory limit for a model's graph; weights do not count", 1, HUGE_SIZE},
    {JOB(max_job_time, TIME), "1h", "the time limit for a whole job", 0.001, CENTURY},
    {JOB(ort_library, TEXT), "", "the path of libonnxruntime.so; turns verification on", 0, 0},
    {JOB(max_verify_memory, SIZE), "16GiB",
     "the memory limit for all running verifications together", 1, HUGE_SIZE},
    {JOB(max_verify_time, TIME), "10m", "the time limit for verifying one model", 0.001, CENTURY},
    {JOB(max_blame_time, TIME), "2m",
     "the time limit for finding the rule that made verification fail", 0.001, CENTURY},
    {JOB(max_repair_time, TIME), "10m", "the time limit for repair=on, for each model", 0.001,
     CENTURY},
    {JOB(max_tune_time, TIME), "3m", "the time limit for tune=on, for each model", 0.001, CENTURY},
    {DAEMON(max_queue, NUMBER), "256", "the most jobs that may be queued or uploading", 1, 1e5},
    {DAEMON(max_connections, NUMBER), "512", "the most open connections", 1, 1e5},
    {DAEMON(client_timeout, TIME), "30s",
     "the period over which min_client_rate is measured; 0 turns that off", 0, CENTURY},
    {DAEMON(min_client_rate, SIZE), "1KiB",
     "clients that transfer fewer bytes a second are disconnected", 0, HUGE_SIZE},
    {DAEMON(keep_jobs, TIME), "24h", "how long a finished job is kept", 0.001, CENTURY},
    {DAEMON(max_stored, SIZE), "100GiB", "the disk space for finished jobs", 1, HUGE_SIZE},
    {DAEMON(drain_timeout, TIME), "25s",
     "how long shutting down waits for running jobs and requests", 0, CENTURY},
    {DAEMON(database_url, SECRET), "",
     "the PostgreSQL database (postgresql://...) where replicas share their jobs", 0, 0},
    {DAEMON(object_store, TEXT), "",
     "the bucket (s3://BUCKET/PREFIX) where replicas share their files", 0, 0},
    {DAEMON(s3_endpoint, URL), "", "the URL of an S3 server other than AWS's", 0, 0},
    {DAEMON(lease, TIME), "30s",
     "how long a replica may be unresponsive before another takes over its job", 0.2, 86400},
    {DAEMON(registry_workers, NUMBER), "2", "how many jobs from model registries run at once", 1,
     1024},
    {DAEMON(registry_timeout, TIME), "5m",
     "how long to wait for a model registry that sends nothing", 1, 86400},
    {DAEMON(registry_retries, NUMBER), "6",
     "how often a failed call to a model registry is retried", 0, 100},
    {DAEMON(mlflow_url, URL), "", "the URL of the MLflow server; turns that integration on", 0, 0},
    {DAEMON(mlflow_token, SECRET), "", "a bearer token, or user:password, for MLflow", 0, 0},
    {DAEMON(mlflow_webhook_secret, SECRET), "",
     "the secret with which MLflow signs its webhook events", 0, 0},
    {DAEMON(mlflow_models, TEXT), "*",
     "comma-separated name patterns of the MLflow models to optimize", 0, 0},
    {DAEMON(mlflow_poll_interval, TIME), "1m",
     "how often to ask MLflow for missed events; 0 is never", 0, CENTURY},
    {DAEMON(huggingface_url, URL), "https://huggingface.co", "the URL of the Hugging Face Hub", 0,
     0},
    {DAEMON(huggingface_token, SECRET), "",
     "a Hugging Face access token; publishing results needs write access", 0, 0},
    {DAEMON(huggingface_webhook_secret, SECRET), "",
     "the secret of the Hugging Face webhook; turns that integration on", 0, 0},
    {DAEMON(huggingface_models, TEXT), "*",
     "comma-separated name patterns of the repositories to optimize", 0, 0},
    {DAEMON(huggingface_source_branch, TEXT), "main",
     "the repository branch to watch for new models", 0, 0},
    {DAEMON(huggingface_result_branch, TEXT), "onnxfuse",
     "the repository branch to publish results to", 0, 0},
};

static const struct {
    const char *placeholder, *example;
} kinds[] = {
    [TEXT] = {"TEXT", "text"},
    [SECRET] = {"TEXT", "text"},
    [URL] = {"URL", "an http or https URL with no user, query or fragment"},
    [SWITCH] = {"on|off", "on or off"},
    [NUMBER] = {"N", "a whole number"},
    [SIZE] = {"SIZE", "a size such as 500MB or 16GiB"},
    [TIME] = {"TIME", "a time such as 30s, 15m, 24h or 7d"},
};

static const struct {
    Kind kind;
    const char *suffix;
    double factor;
} units[] = {
    {NUMBER, "", 1}, {TIME, "", 1},     {TIME, "ms", 1e-3}, {TIME, "s", 1},
    {TIME, "m", 60}, {TIME, "min", 60}, {TIME, "h", 3600},  {TIME, "d", 86400},
};

static ShortName file_name_of(const Setting *secret)
{
    ShortName name;

    snprintf(name.text, sizeof name.text, "%s_file", secret->name);
    return name;
}

static const Setting *find_setting(const char *name)
{
    for (size_t i = 0; i < COUNT(table); i++)
        if (strcmp(table[i].name, name) == 0 ||
            (table[i].kind == SECRET && strcmp(file_name_of(&table[i]).text, name) == 0))
            return &table[i];
    return NULL;
}

static void *field_of(Settings *settings, const Setting *setting)
{
    return (char *)settings + setting->offset;
}

static bool parse_amount(Kind kind, const char *text, double *amount)
{
    char *suffix;

    if (kind == SIZE)
        return size_parse(text, amount);
    *amount = strtod(text, &suffix);
    if (suffix == text ||
        suffix != text + strspn(text, kind == NUMBER ? "0123456789" : "0123456789."))
        return false;
    suffix += strspn(suffix, " ");
    for (size_t i = 0; i < COUNT(units); i++) {
        if (units[i].kind == kind && strcasecmp(units[i].suffix, suffix) == 0) {
            *amount *= units[i].factor;
            return true;
        }
    }
    return false;
}

static bool set_amount(void *field, const Setting *setting, const char *value, Problem *problem)
{
    double amount;

    if (!parse_amount(setting->kind, value, &amount))
        return FAIL(problem, PROBLEM_INVALID_OPTION, "%s takes %s", setting->name,
                    kinds[setting->kind].example);
    if (amount < setting->least || amount > setting->most)
        return FAIL(problem, PROBLEM_INVALID_OPTION, "%s must be from %g to %g", setting->name,
                    setting->least, setting->most);
    if (setting->kind == TIME)
        *(double *)field = amount;
    else
        *(uint64_t *)field = (uint64_t)amount;
    return true;
}

static bool set_switch(bool *field, const Setting *setting, const char *value, Problem *problem)
{
    static const char *const words[] = {"off", "on", "false", "true", "no", "yes", "0", "1"};

    for (size_t i = 0; i < COUNT(words); i++) {
        if (strcasecmp(words[i], value) == 0) {
            *field = i % 2;
            return true;
        }
    }
    return FAIL(problem, PROBLEM_INVALID_OPTION, "%s takes %s", setting->name,
                kinds[SWITCH].example);
}

static bool is_text(const Setting *setting)
{
    return setting->kind == TEXT || setting->kind == SECRET || setting->kind == URL;
}

static bool set_text(char **field, const Setting *setting, const char *value, Problem *problem)
{
    size_t length = strlen(value);

    /* A secret that was read from a file ends in a newline. */
    while (length > 0 && strchr(setting->kind == URL ? "\r\n/" : "\r\n", value[length - 1]))
        length--;
    bool is_url = (text_starts_with(value, "http://") || text_starts_with(value, "https://")) &&
                  !strpbrk(value, "@?# ");
    if (strcspn(value, "\r\n") < length || (setting->kind == URL && length > 0 && !is_url))
        return FAIL(problem, PROBLEM_INVALID_OPTION, "%s takes %s, on one line", setting->name,
                    kinds[setting->kind].example);
    if (setting->kind == SECRET && has_stray_ends(value, length))
        return FAIL(problem, PROBLEM_INVALID_OPTION,
                    "%s starts or ends with a quote or a space; give the value alone",
                    setting->name);
    if (setting->kind == SECRET && length == 0 && *field && **field)
        return FAIL(problem, PROBLEM_INVALID_OPTION,
                    "%s is empty here, but set before; remove one of the two", setting->name);
    free(*field);
    *field = strndup(value, length);
    return *field || FAIL_MEMORY(problem);
}

/* An unknown name may be the start of a secret, so it is answered with a known one. */
static bool fail_unknown(const char *name, Problem *problem)
{
    const char *nearest = NULL;
    size_t longest = 2;

    for (size_t i = 0; i < COUNT(table); i++) {
        size_t shared = 0;
        while (name[shared] && name[shared] == table[i].name[shared])
            shared++;
        if (shared > longest) {
            longest = shared;
            nearest = table[i].name;
        }
    }
    if (nearest)
        return FAIL(problem, PROBLEM_INVALID_OPTION, "there is no such setting; is %s meant?",
                    nearest);
    return FAIL(problem, PROBLEM_INVALID_OPTION,
                "there is no such setting; 'onnxfuse serve --help' lists them");
}

static bool set_from_file(char **field, const Setting *setting, const char *path, Problem *problem)
{
    char *secret = read_secret(path, problem);
    bool ok = secret && set_text(field, setting, secret, problem);

    if (!secret)
        problem_prefix(problem, file_name_of(setting).text);
    free(secret);
    return ok;
}

/* A secret can land in any setting by a slip, so no message repeats a value. */
bool settings_set(Settings *settings, const char *name, const char *value, Problem *problem)
{
    const Setting *setting = find_setting(name);

    if (!setting)
        return FAIL(problem, PROBLEM_INVALID_OPTION,
                    "there is no setting '%s'; 'onnxfuse serve --help' lists them", name);
    if (needs_a_shell(value))
        return FAIL(problem, PROBLEM_INVALID_OPTION,
                    "%s has a ~ or a $ that nothing has expanded; write the value out%s", name,
                    setting->kind == SECRET ? ", or read it from a file" : "");
    if (strcmp(setting->name, "token") == 0)
        settings->token_was_given = true;

    void *field = field_of(settings, setting);
    if (strcmp(name, setting->name) != 0 && *value)
        return set_from_file(field, setting, value, problem);
    if (is_text(setting))
        return set_text(field, setting, value, problem);
    if (setting->kind == SWITCH)
        return set_switch(field, setting, value, problem);
    return set_amount(field, setting, value, problem);
}

static bool take_pair(void *settings, const char *name, const char *value, Problem *problem)
{
    const Setting *setting = find_setting(name);

    if (!setting)
        return fail_unknown(name, problem);
    if (setting->kind == SECRET && **(char **)field_of(settings, setting))
        return FAIL(problem, PROBLEM_INVALID_OPTION, "%s is set twice; remove one line",
                    setting->name);
    return settings_set(settings, name, value, problem);
}

static ShortName variable_of(const char *name)
{
    ShortName variable = {VARIABLE_PREFIX};

    for (const char *letter = name; *letter; letter++)
        text_append(variable.text, sizeof variable.text, "%c", toupper(*letter));
    return variable;
}

static bool read_variable(Settings *settings, const char *name, Problem *problem)
{
    ShortName variable = variable_of(name);
    const char *value = getenv(variable.text);

    if (!value || settings_set(settings, name, value, problem))
        return true;
    problem_prefix(problem, variable.text);
    return false;
}

static bool read_secret_variable(Settings *settings, const Setting *setting, Problem *problem)
{
    ShortName file = file_name_of(setting);

    if (!getenv(variable_of(file.text).text))
        return read_variable(settings, setting->name, problem);
    if (getenv(variable_of(setting->name).text))
        return FAIL(problem, PROBLEM_INVALID_OPTION, "%s and %s are both set; remove one",
                    variable_of(setting->name).text, variable_of(file.text).text);
    return read_variable(settings, file.text, problem);
}

static bool read_environment(Settings *settings, Problem *problem)
{
    for (const Setting *setting = table; setting < table + COUNT(table); setting++)
        if (setting->kind == SECRET ? !read_secret_variable(settings, setting, problem)
                                    : !read_variable(settings, setting->name, problem))
            return false;
    return true;
}

static bool is_variable_of(const Setting *setting, const char *variable)
{
    return strcmp(variable, variable_of(setting->name).text) == 0 ||
           (setting->kind == SECRET &&
            strcmp(variable, variable_of(file_name_of(setting).text).text) == 0);
}

/* No error, as Kubernetes and Docker give a service named onnxfuse variables of their own. */
static void warn_of_unknown_variables(void)
{
    for (char **entry = environ; *entry; entry++) {
        Path name = path_format("%.*s", (int)strcspn(*entry, "="), *entry);
        bool known = strncasecmp(name.text, VARIABLE_PREFIX, strlen(VARIABLE_PREFIX)) != 0 ||
                     strcmp(name.text, RUNTIME_HOME_VARIABLE) == 0 ||
                     strstr(name.text, "_SERVICE_") || strstr(name.text, "_PORT");

        for (size_t i = 0; !known && i < COUNT(table); i++)
            known = is_variable_of(&table[i], name.text);
        if (!known)
            log_event(LOG_WARNING, "unknown_variable",
                      json_pack("{so ss}", "name", text_to_json(name.text), "detail",
                                "it is no setting, and has no effect"));
    }
}

/* pip's package of ONNX Runtime has the library under a name with its version. */
static bool find_runtime(Settings *settings, Problem *problem)
{
    const char *home = getenv(RUNTIME_HOME_VARIABLE);
    Path folder = path_format("%s/onnxruntime/capi", home ? home : RUNTIME_HOME);
    DIR *listing = opendir(folder.text);
    bool ok = true;

    for (const struct dirent *entry; ok && listing && (entry = readdir(listing));)
        if (text_starts_with(entry->d_name, "libonnxruntime.so"))
            ok = settings_set(settings, "ort_library", PATH("%s/%s", folder.text, entry->d_name),
                              problem);
    if (listing)
        closedir(listing);
    return ok;
}

bool settings_load(Settings *settings, const char *file, Problem *problem)
{
    *settings = (Settings){0};
    for (size_t i = 0; i < COUNT(table); i++)
        if (!settings_set(settings, table[i].name, table[i].fallback, problem))
            return false;
    settings->token_was_given = false;
    return find_runtime(settings, problem) &&
           (!file || settings_file_read(file, take_pair, settings, problem)) &&
           read_environment(settings, problem);
}

void settings_free(Settings *settings)
{
    for (size_t i = 0; i < COUNT(table); i++)
        if (is_text(&table[i]))
            free(*(char **)field_of(settings, &table[i]));
}

bool settings_governs_jobs(const char *name)
{
    const Setting *setting = find_setting(name);

    return setting && setting->governs_jobs;
}

static bool is_loopback(const char *listen)
{
    return text_starts_with(listen, "127.") || text_starts_with(listen, "localhost:") ||
           text_starts_with(listen, "[::1]:");
}

bool settings_check(const Settings *settings, Problem *problem)
{
    const char *fault = NULL;

    if (!*settings->data_dir)
        fault = "data_dir is empty";
    else if (settings->token_was_given && !*settings->token && !is_loopback(settings->listen))
        fault = "token is given, but empty; give it a value, or leave it out";
    else if (*settings->token && settings->allow_anonymous)
        fault = "set token or allow_anonymous, not both";
    else if (strchr(settings->allowed_hosts, '/'))
        fault = "allowed_hosts takes names such as fuse.example.com, not URLs";
    else if (!*settings->tls_cert != !*settings->tls_key)
        fault = "set both tls_cert and tls_key, or neither";
    else if (!*settings->database_url != !*settings->object_store)
        fault = "set both database_url and object_store, or neither";
    else if (!*settings->mlflow_url != !*settings->mlflow_webhook_secret)
        fault = "set both mlflow_url and mlflow_webhook_secret, or neither";
    else if (*settings->huggingface_webhook_secret && !*settings->huggingface_url)
        fault = "huggingface_url is empty";
    else if (strcmp(settings->huggingface_source_branch, settings->huggingface_result_branch) == 0)
        fault = "huggingface_result_branch must differ from huggingface_source_branch, or each "
                "result would start another job";
    if (fault)
        return FAIL(problem, PROBLEM_INVALID_OPTION, "%s", fault);
    warn_of_unknown_variables();
    return !*settings->job.ort_library || probe_runtime(settings->job.ort_library, problem);
}

static json_t *describe(const char *name, const char *placeholder, const char *help,
                        const char *fallback)
{
    return json_pack("{ss ss ss ss}", "name", name, "placeholder", placeholder, "help", help,
                     "default", fallback);
}

json_t *settings_describe(bool jobs_only)
{
    json_t *list = json_array();

    for (const Setting *setting = table; setting < table + COUNT(table); setting++) {
        if (jobs_only && !setting->governs_jobs)
            continue;
        json_array_append_new(list, describe(setting->name, kinds[setting->kind].placeholder,
                                             setting->help, setting->fallback));
        if (setting->kind == SECRET)
            json_array_append_new(
                list, describe(file_name_of(setting).text, "FILE", "the same, from a file", ""));
    }
    return list;
}
