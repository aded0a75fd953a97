/* What keeps the child to its task, should a model take it over. The calls bind the threads that
 * start later too, and each returns whether it is in force. */
#ifndef PIPELINE_RUNNER_CONFINE_H
#define PIPELINE_RUNNER_CONFINE_H

#include <jansson.h>
#include <stdbool.h>

/* confine_files.c, by Landlock: it may read `readable`, the library and the system's shared
 * objects, and write nothing but a GPU's devices. */
bool confine_files(const json_t *readable, const char *library, bool gpu);

/* confine_calls.c, by seccomp: it may read, compute and start threads. It cannot open a socket,
 * change a file, start a program or signal another process. `captures` is for capture.h, and
 * does not go with `gpu`. */
bool confine_calls(bool gpu, bool captures);

#endif
