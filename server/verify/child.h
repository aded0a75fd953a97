/* ONNX Runtime can crash or swell on a graph that looks valid, so it runs in a process of its own:
 * this program again, as
 *
 *   onnxfuse verify-child LIBRARY ORIGINAL RESULT SCRATCH timed|untimed [NAME=VALUE...]
 *
 * The child writes each step that it begins as one byte to STEP_DESCRIPTOR, and the report's
 * "verification" object to VERDICT_FILE in SCRATCH. */
#ifndef SERVER_VERIFY_CHILD_H
#define SERVER_VERIFY_CHILD_H

#define CHILD_COMMAND "verify-child"
#define VERDICT_FILE "verdict.json"

enum { WORD_LIBRARY, WORD_ORIGINAL, WORD_RESULT, WORD_SCRATCH, WORD_TIMING, WORD_OPTIONS };
enum { STEP_DESCRIPTOR = 3 };

typedef enum {
    STEP_START,
    STEP_LOAD_ORIGINAL,
    STEP_LOAD_RESULT,
    STEP_RUN,
    STEP_TIME,
    STEP_COUNT
} Step;

/* `words` follow the command. Returns only if they are too few. */
int child_main(char **words, int count);

#endif
