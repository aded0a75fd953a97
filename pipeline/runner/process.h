/* The child as a process: starting it, hearing it and ending it. */
#ifndef PIPELINE_RUNNER_PROCESS_H
#define PIPELINE_RUNNER_PROCESS_H

#include <jansson.h>
#include <stdint.h>
#include <sys/types.h>

enum { MAX_REPLY_BYTES = 8 << 20 }; /* all its lines together */

typedef struct {
    pid_t id;
    int replies; /* the pipe from it */
    char *text;  /* what came through that */
    size_t size, taken;
    int status; /* once it is reaped */
} Process;

/* Returns 0 or an errno. */
int process_start(Process *process, const json_t *request);

typedef enum { CHILD_ALIVE, CHILD_GONE, CHILD_FLOODS } Hearing;

/* Waits a moment for news. */
Hearing process_listen(Process *process);

/* The next whole line that it sent, or NULL. What is no JSON object comes as an empty one. */
json_t *process_take_line(Process *process);

uint64_t process_memory(const Process *process);

/* A process that is already ending keeps its own status. */
void process_reap(Process *process);

#endif
