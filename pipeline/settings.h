/* The settings that govern one job, in the daemon and on the command line alike. */
#ifndef PIPELINE_SETTINGS_H
#define PIPELINE_SETTINGS_H

#include <stdint.h>

/* Text is never NULL, sizes are in bytes and times in seconds. */
typedef struct {
    uint64_t max_unpacked, max_nodes, max_job_memory;
    double max_job_time;
    char *ort_library;
    uint64_t max_verify_memory;
    double max_verify_time, max_blame_time, max_repair_time, max_tune_time;
} JobSettings;

#endif
