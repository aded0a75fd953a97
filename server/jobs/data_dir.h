/* The data directory itself: that it is ours, still there, and not full. */
#ifndef SERVER_JOBS_DATA_DIR_H
#define SERVER_JOBS_DATA_DIR_H

#include "server/jobs/job.h"

#include <stdatomic.h>

typedef struct {
    const Settings *settings;
    int lock; /* -1 until opened */
    atomic_bool reserve_is_spent;
} DataDir;

/* Creates and locks it. Refuses one that has jobs' files but has lost their database. */
bool data_dir_open(DataDir *dir, const Settings *settings, Problem *problem);
void data_dir_close(DataDir *dir);

/* False once it has been deleted, moved or replaced. */
bool data_dir_is_intact(const DataDir *dir, Problem *problem);
bool data_dir_has_room(const DataDir *dir, Problem *problem);

/* UINT64_MAX where the file system does not say. */
uint64_t data_dir_free_bytes(const DataDir *dir);

/* The reserve is a file that gives way on a full disk, since even a start or a deletion must write.
 * It is restored once there is room. */
void data_dir_spend_reserve(DataDir *dir);
void data_dir_restore_reserve(DataDir *dir);

/* Calls `visit` for each folder that is named like a job, until one call fails. */
bool data_dir_each_job(const DataDir *dir, bool (*visit)(void *context, JobId id, Problem *problem),
                       void *context, Problem *problem);

#endif
