/* What a model registry must provide: reading its events, fetching a model, publishing a result. */
#ifndef SERVER_REGISTRY_REGISTRY_H
#define SERVER_REGISTRY_REGISTRY_H

#include "server/registry/client.h"

/* The name under which a report is published beside its models. */
#define PUBLISHED_REPORT "onnxfuse-report.json"

/* A webhook request. */
typedef struct {
    const char *(*header)(const void *context, const char *name);
    const void *context;
    const char *secret; /* the query parameter of that name, or NULL */
    const char *body;   /* NULL while only the headers are in */
    size_t size;
} Delivery;

typedef struct {
    const char *ignored; /* why it needs no job; NULL if it does */
    json_t *source;      /* the job's source, for the receiver to take over */
    Digest key;          /* the same for every report of the same event */
} Event;

/* One job's dealings with its registry. */
typedef struct {
    Client client;
    const json_t *source;
    Intake intake;  /* where fetched files go; afterwards, scratch space */
    Answer answer;  /* of the last call */
    json_t *memory; /* an object, for what fetch learns and publish needs */
    const char *result_folder, *report, *summary, *min_runtime; /* for publish */
    Problem *problem;
} Transfer;

typedef struct {
    const char *name; /* as in its webhook's path, its settings and a job's source */

    /* False where the registry is not set up. */
    bool (*connect)(const Settings *settings, Client *client);

    /* Called twice: with the headers alone, and then with the body. */
    bool (*authenticate)(const Settings *settings, const Delivery *delivery, Problem *problem);
    bool (*read_event)(const Settings *settings, const json_t *payload, Event *event,
                       Problem *problem);

    bool (*fetch)(Transfer *transfer);

    /* Optional: adds the options that the fetched files, and its own loader, call for. */
    void (*suggest_options)(const char *folder, json_t *options);

    /* Returns the job's "publication", or NULL on failure. It may run again after a crash at any
     * point, and must then not publish twice. */
    json_t *(*publish)(Transfer *transfer);

    /* Optional: tells the registry why the job failed, as far as that can be done. */
    void (*report_failure)(Transfer *transfer, const Problem *failure);
} Registry;

extern const Registry registry_mlflow, registry_huggingface;

/* NULL where there is none of that name, or it is not set up. */
const Registry *registry_find(const Settings *settings, const char *name, Client *client);

/* Whether `name` fits one of the comma-separated shell patterns. */
bool registry_takes(const char *patterns, const char *name);

/* An event for `source`, which it takes over, keyed by that and by `detail`. */
bool event_init(Event *event, json_t *source, const char *detail, Problem *problem);

/* client_call and client_get, with the transfer's own answer and problem. */
bool transfer_call(Transfer *transfer, const Call *call);
bool transfer_get(Transfer *transfer, const char *url);
bool transfer_post(Transfer *transfer, const char *url, json_t *body);

/* Refuses a listing that is past max_files or max_unpacked, before any of it is fetched. */
bool transfer_check_size(Transfer *transfer, const FileList *files);

/* A path in scratch space that no fetched file has. */
Path transfer_scratch(const Transfer *transfer, const char *name);

#endif
