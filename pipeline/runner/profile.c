/* Where the time of a run goes. The sessions are those that were timed, and only these further
 * runs are profiled. */
#include "pipeline/runner/capture.h"
#include "pipeline/runner/comparison.h"
#include "pipeline/runner/events.h"
#include "pipeline/runner/process.h"

#include <pthread.h>
#include <stdatomic.h>
#include <time.h>
#include <unistd.h>

enum { MOST_ROUNDS = 3, MOST_EVENT_BYTES = 64 << 20 };

#define ROUNDS_TICKS (CLOCKS_PER_SEC / 7) /* of CPU time, after which no further round starts */

static const struct timespec between_looks = {.tv_nsec = 10000000};

/* The profiler keeps an event for each trip of each node in a loop, a million at most. The guard
 * stops a run long before that. */
typedef struct {
    const Runtime *runtime;
    OrtRunOptions *options;
    uint64_t most_bytes;
    atomic_bool is_over;
} Guard;

static uint64_t own_memory(void)
{
    return process_memory(&(Process){.id = getpid()});
}

static void *keep_guard(void *context)
{
    Guard *guard = context;

    while (!guard->is_over && own_memory() <= guard->most_bytes)
        nanosleep(&between_looks, NULL);
    guard->runtime->api.RunOptionsSetTerminate(guard->options);
    return NULL;
}

static json_t *profile_run(Comparison *comparison, const KeptSet *set, int model,
                           const OrtRunOptions *options)
{
    size_t size;

    capture_begin();
    bool ran = runtime_run_with(comparison->runtime, comparison->sessions[model], options,
                                &set->inputs[model], &comparison->outputs[model]);
    const char *text = capture_end(&size);
    return ran && text ? events_by_operator(text, size) : NULL;
}

/* Other work on the machine only ever adds time. */
static void keep_shortest(json_t *shortest, json_t *latest)
{
    const char *op;
    json_t *time;

    json_object_foreach (latest, op, time) {
        const json_t *so_far = json_object_get(shortest, op);
        if (!so_far || json_real_value(time) < json_real_value(so_far))
            json_object_set(shortest, op, time);
    }
}

static json_t *profile_rounds(Comparison *comparison, const KeptSet *set,
                              const OrtRunOptions *options)
{
    json_auto_t *shortest = json_pack("[{}{}]");
    clock_t start = clock();

    for (int round = 0; round < MOST_ROUNDS && clock() - start < ROUNDS_TICKS; round++) {
        for (int model = 0; model < MODEL_COUNT; model++) {
            json_auto_t *latest = profile_run(comparison, set, model, options);
            if (!latest)
                return NULL;
            keep_shortest(json_array_get(shortest, (size_t)model), latest);
        }
    }
    return json_incref(shortest);
}

json_t *comparison_profile(Comparison *comparison, const KeptSet *set)
{
    Guard guard = {comparison->runtime, runtime_profiling(comparison->runtime, CAPTURED_PATH),
                   .most_bytes = own_memory() + MOST_EVENT_BYTES};
    pthread_t thread;

    if (!guard.options || pthread_create(&thread, NULL, keep_guard, &guard) != 0)
        return NULL;
    json_t *profile = profile_rounds(comparison, set, guard.options);
    guard.is_over = true;
    pthread_join(thread, NULL);
    return profile;
}
