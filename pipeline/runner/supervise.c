#include "pipeline/runner/supervise.h"

#include "pipeline/runner/child.h"
#include "pipeline/runner/process.h"
#include "pipeline/runner/turns.h"
#include "support/limits.h"

#include <math.h>
#include <signal.h>
#include <string.h>
#include <sys/wait.h>

#define RUNTIME_BYTES ((uint64_t)128 << 20)

/* Of the cgroup's memory. At its limit the kernel may kill the whole container, so the rest is left
 * for this process, and for what a child takes between two looks. */
#define CHILDREN_PERCENT 80

/* The result alone has timed out if it took this many times as long as the original did for the
 * same step, and this share of all the time. */
#define STUCK_FACTOR 10
#define STUCK_SHARE 0.25

static const char *const activities[STEP_COUNT] = {
    [STEP_START] = "starting",
    [STEP_LOAD_ORIGINAL] = "loading the original",
    [STEP_LOAD_RESULT] = "loading the result",
    [STEP_RUN_ORIGINAL] = "running the original",
    [STEP_RUN_RESULT] = "running the result",
    [STEP_COMPARE] = "comparing the outputs",
    [STEP_TIME] = "timing the models",
    [STEP_PROFILE] = "profiling the models",
};

typedef enum {
    END_BY_ITSELF,
    END_OF_TIME,
    END_OF_MEMORY,
    END_OF_REPLY,
    END_OF_TURN,
    END_OF_JOB
} Ending;

typedef struct {
    const ChildRequest *request;
    Turn turn;
    Process process;
    json_t *findings;
    ChildStep step;
    unsigned steps; /* begun so far */
    double start, step_start;
    double original_seconds; /* of its latest step */
} Watch;

static uint64_t memory_budget(const JobSettings *settings)
{
    uint64_t share = limits_memory() / 100 * CHILDREN_PERCENT;

    return share < settings->max_verify_memory ? share : settings->max_verify_memory;
}

static void begin_step(Watch *watch, json_int_t step)
{
    if (watch->step == STEP_LOAD_ORIGINAL || watch->step == STEP_RUN_ORIGINAL)
        watch->original_seconds = progress_clock() - watch->step_start;
    watch->step = step >= 0 && step < STEP_COUNT ? (ChildStep)step : watch->step;
    watch->step_start = progress_clock();
    watch->steps++;
}

static void take_lines(Watch *watch)
{
    for (json_t *line; (line = process_take_line(&watch->process));) {
        if (json_object_get(line, "step"))
            begin_step(watch, json_integer_value(json_object_get(line, "step")));
        json_object_update_new(watch->findings, line);
    }
}

/* The number of steps is not known beforehand. */
static double fraction_done(const Watch *watch)
{
    return 1 - pow(0.97, watch->steps);
}

static Ending keep_watch(Watch *watch, Problem *problem)
{
    const ChildRequest *request = watch->request;

    for (Hearing hearing; (hearing = process_listen(&watch->process)) != CHILD_GONE;) {
        if (hearing == CHILD_FLOODS)
            return END_OF_REPLY;
        take_lines(watch);
        if (!progress_report(&request->progress, "verify", fraction_done(watch), problem))
            return END_OF_JOB;
        if (progress_clock() > request->deadline)
            return END_OF_TIME;
        MemoryState memory = turn_use(&watch->turn, process_memory(&watch->process));
        if (memory != MEMORY_FITS)
            return memory == MEMORY_EXCEEDED ? END_OF_MEMORY : END_OF_TURN;
    }
    return END_BY_ITSELF;
}

/* SIGKILL and SIGTERM come from outside, as when the machine runs out of memory. */
static bool is_result_alone(const Watch *watch, Ending ending)
{
    int status = watch->process.status;
    double spent = progress_clock() - watch->step_start;

    if (watch->step != STEP_LOAD_RESULT && watch->step != STEP_RUN_RESULT)
        return false;
    if (ending == END_OF_TIME)
        return spent > STUCK_FACTOR * watch->original_seconds &&
               spent > STUCK_SHARE * watch->request->settings->max_verify_time;
    return ending == END_BY_ITSELF &&
           !(WIFSIGNALED(status) && (WTERMSIG(status) == SIGKILL || WTERMSIG(status) == SIGTERM));
}

/* NULL where all went well. */
static json_t *describe_mishap(const Watch *watch, Ending ending)
{
    const JobSettings *settings = watch->request->settings;
    const char *activity = activities[watch->step];
    int status = watch->process.status;

    if (ending == END_OF_TIME)
        return json_sprintf("verification ran past %g s while %s; raise max_verify_time",
                            settings->max_verify_time, activity);
    if (ending == END_OF_MEMORY)
        return json_sprintf("verification needed over %s while %s; raise %s",
                            text_size(watch->turn.budget).text, activity,
                            watch->turn.budget < settings->max_verify_memory
                                ? "the memory limit of the container or cgroup"
                                : "max_verify_memory");
    if (ending == END_OF_REPLY)
        return json_sprintf("the verification process's reply was over %s",
                            text_size(MAX_REPLY_BYTES).text);
    if (WIFSIGNALED(status))
        return json_sprintf("the verification process died of signal %d (%s) while %s",
                            WTERMSIG(status), strsignal(WTERMSIG(status)), activity);
    if (WEXITSTATUS(status) != 0)
        return json_sprintf("the verification process ended with status %d while %s",
                            WEXITSTATUS(status), activity);
    return NULL;
}

static Ending run_child(Watch *watch, Problem *problem)
{
    int error = process_start(&watch->process, watch->request->request);
    char reason[128];

    if (error) {
        json_object_set_new(watch->findings, "mishap",
                            json_sprintf("the verification process cannot start: %s",
                                         strerror_r(error, reason, sizeof reason)));
        return END_BY_ITSELF;
    }
    Ending ending = keep_watch(watch, problem);
    process_reap(&watch->process);

    json_t *mishap = describe_mishap(watch, ending);
    if (mishap)
        json_object_update_new(
            watch->findings,
            json_pack("{so sb}", "mishap", mishap, "result_alone", is_result_alone(watch, ending)));
    return ending;
}

static Ending take_turn(const ChildRequest *request, uint64_t expected, json_t *findings,
                        Problem *problem)
{
    Watch watch = {request,
                   {.budget = memory_budget(request->settings), .expected = expected},
                   .findings = findings};

    if (!turn_wait(&watch.turn, &request->progress, problem))
        return END_OF_JOB;
    watch.start = watch.step_start = progress_clock();
    Ending ending = run_child(&watch, problem);
    turn_end(&watch.turn);
    if (ending == END_OF_TURN) {
        progress_excuse(progress_clock() - watch.start);
        json_object_clear(findings);
    }
    return ending;
}

/* The runtime holds a model twice while it loads one. A child that had to give way to earlier ones
 * starts again with all the memory to itself. */
json_t *supervise(const ChildRequest *request, Problem *problem)
{
    json_auto_t *findings = json_object();
    uint64_t expected = request->model_bytes / 2 * 3 + RUNTIME_BYTES;
    Ending ending;

    if (!findings || json_object_set_new(request->request, "bytes",
                                         json_integer((json_int_t)request->model_bytes)) != 0) {
        (void)FAIL_MEMORY(problem);
        return NULL;
    }
    while ((ending = take_turn(request, expected, findings, problem)) == END_OF_TURN)
        expected = memory_budget(request->settings);
    return ending == END_OF_JOB ? NULL : json_incref(findings);
}
