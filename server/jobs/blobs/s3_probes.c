#include "server/jobs/blobs/s3_probes.h"

#include "server/jobs/blobs/crc32c.h"
#include "server/jobs/blobs/s3_objects.h"

#include <string.h>

#define NAME "probe"
#define CONTENT "<probe/>"

enum { ROUTINE_SECONDS = 5, START_SECONDS = 10 };

typedef struct {
    S3 *s3;
    Path key;
    long seconds; /* for each call */
    S3Answer answer;
    Problem *problem;
} Probe;

/* The object may be gone at any time, since replicas share it. */
static bool ask(Probe *probe, S3Call call)
{
    call.key = call.key ? call.key : probe->key.text;
    call.seconds = probe->seconds;
    return s3_call(probe->s3, &call, &probe->answer, probe->problem) ||
           s3_answered(&probe->answer, "NoSuchKey");
}

/* Reading an object that is not there is the cheapest call whose error says what is wrong. */
static bool reach(Probe *probe)
{
    return ask(probe, (S3Call){.method = "GET"});
}

static bool put(Probe *probe)
{
    Path checksum = s3_checksum_header(crc32c(CONTENT, strlen(CONTENT)));

    return ask(probe, (S3Call){.method = "PUT", .header = checksum.text, .text = CONTENT});
}

static bool read_range(Probe *probe)
{
    return ask(probe, (S3Call){.method = "GET", .sink = &(char){0}, .offset = 1, .size = 1});
}

static bool remove_object(Probe *probe)
{
    return ask(probe, (S3Call){.method = "DELETE"});
}

static bool list_uploads(Probe *probe)
{
    Path search = s3_uploads_query(probe->key.text);

    return ask(probe, (S3Call){.method = "GET", .key = "", .query = search.text}) &&
           (strcmp(probe->answer.root.text, "ListMultipartUploadsResult") == 0 ||
            FAIL(probe->problem, PROBLEM_IO_ERROR, "the object store answered with no such list"));
}

/* There is no such upload, and stores differ in how they say so. */
static bool abort_upload(Probe *probe)
{
    return ask(probe, (S3Call){.method = "DELETE", .query = "uploadId=" NAME}) ||
           !s3_answered(&probe->answer, "AccessDenied");
}

static bool need(Probe *probe, bool (*step)(Probe *probe), const char *what)
{
    return step(probe) || FAIL(probe->problem, probe->problem->code, "jobs need to %s, but %s",
                               what, probe->problem->detail);
}

bool s3_probe_at_start(S3 *s3, Problem *problem)
{
    Probe probe = {s3, s3_key(s3, NAME), START_SECONDS, .problem = problem};

    /* Only a bucket lists uploads. A server's root lists buckets, or refuses. */
    if (s3_may_be_path_style(s3) && !list_uploads(&probe))
        s3_use_path_style(s3);
    if (!reach(&probe) ||
        !need(&probe, list_uploads, "list unfinished uploads (ListBucketMultipartUploads)") ||
        !need(&probe, abort_upload, "abort an unfinished upload (AbortMultipartUpload)") ||
        !need(&probe, put, "store an object with a CRC-32C checksum (PutObject)"))
        return false;

    bool reads = need(&probe, read_range, "read a range of an object (GetObject)");
    return need(&probe, remove_object, "delete an object (DeleteObject)") && reads;
}

bool s3_probe(S3 *s3, Problem *problem)
{
    return reach(&(Probe){s3, s3_key(s3, NAME), ROUTINE_SECONDS, .problem = problem});
}

bool s3_probe_writing(S3 *s3, Problem *problem)
{
    Probe probe = {s3, s3_key(s3, NAME), ROUTINE_SECONDS, .problem = problem};

    return put(&probe) && remove_object(&probe);
}
