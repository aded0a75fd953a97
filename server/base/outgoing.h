/* One try at an HTTP call to another server: what the calls to registries, to S3 and for its
 * credentials have in common. */
#ifndef SERVER_BASE_OUTGOING_H
#define SERVER_BASE_OUTGOING_H

#include "support/problem.h"

#include <curl/curl.h>
#include <stdio.h>

/* It must not move between outgoing_begin and outgoing_end. */
typedef struct {
    CURL *curl; /* the caller's, who may set further options on it */
    char *text; /* what was collected of the answer, once outgoing_perform has returned */
    size_t text_size, max_text;
    FILE *body;
    struct curl_slist *headers;
    bool lacks_header; /* for want of memory */
} Outgoing;

/* The answer is collected in `text`, and refused past `max_text` bytes. A `curl` that is NULL
 * counts as a lack of memory. After a failure there is nothing to end. */
bool outgoing_begin(Outgoing *call, CURL *curl, const char *url, size_t max_text, Problem *problem);

/* Leaves `curl` with its connections and without its options. */
void outgoing_end(Outgoing *call);

void outgoing_add_header(Outgoing *call, const char *format, ...) PRINTF_LIKE(2, 3);

/* Takes a body of `size` bytes from `on_read`, `block` at a time. */
void outgoing_upload(Outgoing *call, uint64_t size, long block, curl_read_callback on_read,
                     void *context);

/* Gives the answer to `on_data`, which may pass a piece on to outgoing_collect. */
void outgoing_watch(Outgoing *call, curl_write_callback on_data, curl_xferinfo_callback on_progress,
                    void *context);
size_t outgoing_collect(Outgoing *call, const char *data, size_t size);

CURLcode outgoing_perform(Outgoing *call);

/* Of the answer; 0 or "" where it has none. */
long outgoing_status(const Outgoing *call);
const char *outgoing_header(const Outgoing *call, const char *name, size_t index);
double outgoing_retry_after(const Outgoing *call);

#endif
