/* Which finished jobs go, and when. */
#ifndef SERVER_JOBS_EXPIRY_H
#define SERVER_JOBS_EXPIRY_H

#include "server/jobs/system.h"

/* Deletes a batch of the jobs that are older than keep_jobs, exceed max_stored, or crowd the disk.
 * Sets `more` if another batch may be due. */
bool expiry_run(Jobs *jobs, bool *more, Problem *problem);

/* The client that waited for this job has its result, so ours is only a copy. */
void expiry_note_delivery(Jobs *jobs, JobId id);

/* Deletes such copies if fewer than `wanted` bytes are free, unless even `least` is out of reach.
 */
void expiry_make_room(Jobs *jobs, uint64_t least, uint64_t wanted);

#endif
