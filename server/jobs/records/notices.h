/* How a replica hears at once that another has queued or finished a job: by PostgreSQL's LISTEN. A
 * notice is only a hint to look at the record. Behind a pooler in transaction mode none arrives,
 * and the replica looks twice a second instead. */
#ifndef SERVER_JOBS_RECORDS_NOTICES_H
#define SERVER_JOBS_RECORDS_NOTICES_H

#include "server/jobs/records/records.h"

#define NOTICE_CHANNEL "onnxfuse"

typedef struct {
    JobId id;
    Lane lane;
    JobState state;
} Notice;

/* Called on a thread of its own. `notice` is NULL when some may have been missed. */
typedef void NoticeHandler(void *context, const Notice *notice);

typedef struct Notices Notices;

Notices *notices_start(Records *records, NoticeHandler *handle, void *context, Problem *problem);

/* NULL is allowed. */
void notices_stop(Notices *notices);

#endif
