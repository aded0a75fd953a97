/* HTTP calls to a registry: with timeouts and bounded retries, cancellable, and with the token sent
 * to the registry's own origin alone. */
#ifndef SERVER_REGISTRY_CLIENT_H
#define SERVER_REGISTRY_CLIENT_H

#include "server/registry/checksum.h"
#include "server/registry/url.h"
#include "server/upload/intake.h"
#include "support/progress.h"

typedef struct {
    const Settings *settings;
    const char *base;  /* the configured URL, without a final slash */
    const char *token; /* "" for none; "user:password" is sent as Basic */
    Progress progress;
    const char *stage;
    uint64_t done, total; /* bytes of the files to move, for progress */
    void *curl;           /* kept between calls for its connections */
} Client;

void client_close(Client *client);

typedef struct {
    const char *method; /* NULL is GET */
    const char *url;    /* one that starts with '/' is below the base */
    bool anonymous;     /* a signed address, which a token would spoil */
    json_t *headers;    /* an object of those that a signed address demands, or NULL */
    bool once;          /* not safe to repeat blindly */

    /* The body, if any: `json`, which the call takes over, or `size` bytes of `file`. */
    const char *type;
    json_t *json;
    const char *file;
    uint64_t offset, size;

    /* To download `size` bytes into the current file of `sink`. */
    Intake *sink;
    const Checksum *checksum;
} Call;

typedef struct {
    long status;  /* 0 where none came */
    json_t *json; /* the body, if it is JSON; an error's too */
    char etag[256];
    Path next;      /* the link to the next page, or "" */
    bool transient; /* the failure may pass */
    double retry_after;
} Answer;

/* True for a 2xx. `answer` starts zeroed, may be used again, and ends with answer_clear. */
bool client_call(Client *client, const Call *call, Answer *answer, Problem *problem);
void answer_clear(Answer *answer);

bool client_get(Client *client, const char *url, Answer *answer, Problem *problem);

/* After failure number `tries`, from 1: waits, and is true if another try is due. */
bool client_back_off(Client *client, const Answer *answer, uint64_t tries, Problem *problem);

/* Fetches `file` from `url` into the intake. `checksum` may be NULL. */
bool client_download(Client *client, const char *url, const FileEntry *file,
                     const Checksum *checksum, Intake *intake, Problem *problem);

/* Reports progress, with the bytes of the call in hand. False once the job is to stop. */
bool client_report(const Client *client, uint64_t in_flight, Problem *problem);

/* The progress of this moment, for work between calls. */
Progress client_progress(const Client *client);

#endif
