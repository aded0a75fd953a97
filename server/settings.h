/* The settings. Each is one row of the table in settings.c, and is read from the INI file, then
 * the environment, then the command line. */
#ifndef SERVER_SETTINGS_H
#define SERVER_SETTINGS_H

#include "pipeline/settings.h"
#include "support/problem.h"

#include <stdio.h>

/* Where `pip install --target` may have put ONNX Runtime, which is then the default ort_library. */
#define RUNTIME_HOME "/opt/onnxfuse"

/* Text is never NULL, sizes are in bytes and times in seconds. */
typedef struct {
    char *listen, *data_dir, *token, *allowed_hosts, *tls_cert, *tls_key;
    bool allow_anonymous;
    uint64_t workers, registry_workers;
    uint64_t max_upload, max_files;
    uint64_t max_queue, max_connections, min_client_rate, max_stored;
    double client_timeout, keep_jobs, drain_timeout;
    char *database_url, *object_store, *s3_endpoint;
    double lease;
    JobSettings job;
    double registry_timeout, mlflow_poll_interval;
    uint64_t registry_retries;
    char *mlflow_url, *mlflow_token, *mlflow_webhook_secret, *mlflow_models;
    char *huggingface_url, *huggingface_token, *huggingface_webhook_secret, *huggingface_models;
    char *huggingface_source_branch, *huggingface_result_branch;
    bool token_was_given; /* if only as empty text */
} Settings;

/* The defaults, overridden by `file` (which may be NULL) and then by the environment.
 * Call settings_free whatever it returns. */
bool settings_load(Settings *settings, const char *file, Problem *problem);
void settings_free(Settings *settings);

/* For each secret there is also the name NAME_file, whose value is a file that holds it. */
bool settings_set(Settings *settings, const char *name, const char *value, Problem *problem);

/* Whether `name` is a setting that also governs `onnxfuse optimize`. */
bool settings_governs_jobs(const char *name);

/* Refuses what the daemon cannot run with. Call it before any thread starts. */
bool settings_check(const Settings *settings, Problem *problem);

/* An array of {"name", "placeholder", "help", "default"}. */
json_t *settings_describe(bool jobs_only);

#endif
