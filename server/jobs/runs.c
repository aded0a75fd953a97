#include "server/jobs/runs.h"

#include "support/clock.h"

#include <math.h>

#define ANY_ATTEMPT 0

/* The share of a lease within which a call to a registry may still be started. */
#define SAFE_SHARE 0.75

void runs_init(Runs *runs)
{
    *runs = (Runs){.lock = PTHREAD_MUTEX_INITIALIZER, .changed = PTHREAD_COND_INITIALIZER};
    LIST_INIT(&runs->all);
    for (Lane lane = 0; lane < LANE_COUNT; lane++)
        pthread_cond_init(&runs->lanes[lane].opened, NULL);
    runs_offer_work_to_all(runs);
}

static void unlock_and_tell(Runs *runs)
{
    pthread_cond_broadcast(&runs->changed);
    pthread_mutex_unlock(&runs->lock);
}

static bool is_open(const Runs *runs, Lane lane)
{
    return runs->lanes[lane].has_work && !runs->lanes[lane].claiming &&
           !runs->lanes[lane].runs_suspect;
}

/* One worker is enough: if it finds a job, it opens the lane for the next. */
static void unlock_and_call_worker(Runs *runs, Lane lane)
{
    if (is_open(runs, lane))
        pthread_cond_signal(&runs->lanes[lane].opened);
    unlock_and_tell(runs);
}

/* From `run` on. The list has the newest first. */
static Run *find(Run *run, JobId id, int64_t attempt)
{
    while (run && !(job_id_equals(run->id, id) && (!attempt || run->attempt == attempt)))
        run = LIST_NEXT(run, link);
    return run;
}

void runs_offer_work(Runs *runs, Lane lane)
{
    pthread_mutex_lock(&runs->lock);
    runs->lanes[lane].has_work = true;
    unlock_and_call_worker(runs, lane);
}

void runs_offer_work_to_all(Runs *runs)
{
    for (Lane lane = 0; lane < LANE_COUNT; lane++)
        runs_offer_work(runs, lane);
}

bool runs_await_turn(Runs *runs, Lane lane, bool *alone)
{
    pthread_mutex_lock(&runs->lock);
    while (!runs->stopped && !is_open(runs, lane))
        pthread_cond_wait(&runs->lanes[lane].opened, &runs->lock);
    bool granted = !runs->stopped;
    if (granted) {
        runs->lanes[lane].has_work = false;
        runs->lanes[lane].claiming = true;
        *alone = runs->lanes[lane].running == 0;
    }
    pthread_mutex_unlock(&runs->lock);
    return granted;
}

void runs_end_turn(Runs *runs, Lane lane, Run *run)
{
    pthread_mutex_lock(&runs->lock);
    runs->lanes[lane].claiming = false;
    if (run) {
        run->runs = runs;
        run->lane = lane;
        run->stop = runs->stopped ? STOP_SHUTDOWN : STOP_NONE;
        LIST_INSERT_HEAD(&runs->all, run, link);
        runs->lanes[lane].running++;
        runs->lanes[lane].runs_suspect = run->suspect;
        runs->lanes[lane].has_work = true; /* there may be more */
    }
    for (Run *earlier; run && (earlier = find(LIST_NEXT(run, link), run->id, ANY_ATTEMPT));) {
        earlier->stop = STOP_REVOKED;
        pthread_cond_broadcast(&runs->changed);
        pthread_cond_wait(&runs->changed, &runs->lock);
    }
    unlock_and_call_worker(runs, lane);
}

void runs_end(Run *run)
{
    Runs *runs = run->runs;

    pthread_mutex_lock(&runs->lock);
    LIST_REMOVE(run, link);
    runs->lanes[run->lane].running--;
    runs->lanes[run->lane].has_work = true; /* a suspect may have waited for this */
    if (run->suspect)
        runs->lanes[run->lane].runs_suspect = false;
    unlock_and_call_worker(runs, run->lane);
}

bool run_report(void *context, const char *stage, double progress)
{
    Run *run = context;

    pthread_mutex_lock(&run->runs->lock);
    text_copy(run->stage.text, sizeof run->stage.text, stage);
    run->progress = fmax(run->progress, progress);
    while (run->lane == LANE_REGISTRIES && !run->stop &&
           clock_seconds() > run->renewed_at + SAFE_SHARE * run->lease)
        pthread_cond_wait(&run->runs->changed, &run->runs->lock);
    bool goes_on = !run->stop;
    pthread_mutex_unlock(&run->runs->lock);
    return goes_on;
}

Stop run_stop(Run *run)
{
    pthread_mutex_lock(&run->runs->lock);
    Stop stop = run->stop;
    pthread_mutex_unlock(&run->runs->lock);
    return stop;
}

bool runs_next_to_renew(Runs *runs, double time, Job *job)
{
    pthread_mutex_lock(&runs->lock);
    const Run *run = LIST_FIRST(&runs->all);
    while (run && (run->renewed_at >= time || run->stop == STOP_REVOKED))
        run = LIST_NEXT(run, link);
    if (run)
        *job = (Job){
            .id = run->id, .attempt = run->attempt, .stage = run->stage, .progress = run->progress};
    pthread_mutex_unlock(&runs->lock);
    return run != NULL;
}

void runs_note_renewal(Runs *runs, const Job *job, double time, bool granted)
{
    pthread_mutex_lock(&runs->lock);
    Run *run = find(LIST_FIRST(&runs->all), job->id, job->attempt);
    if (run && granted)
        run->renewed_at = time;
    else if (run)
        run->stop = STOP_REVOKED;
    unlock_and_tell(runs);
}

void runs_revoke(Runs *runs, JobId id)
{
    runs_note_renewal(runs, &(Job){.id = id, .attempt = ANY_ATTEMPT}, 0, false);
}

void runs_stop(Runs *runs)
{
    pthread_mutex_lock(&runs->lock);
    runs->stopped = true;
    for (Run *run = LIST_FIRST(&runs->all); run; run = LIST_NEXT(run, link))
        run->stop = run->stop ? run->stop : STOP_SHUTDOWN;
    for (Lane lane = 0; lane < LANE_COUNT; lane++)
        pthread_cond_broadcast(&runs->lanes[lane].opened);
    unlock_and_tell(runs);
}

void runs_peek(Runs *runs, Job *job)
{
    pthread_mutex_lock(&runs->lock);
    const Run *run = find(LIST_FIRST(&runs->all), job->id, job->attempt);
    if (run && job->state == JOB_RUNNING) {
        job->stage = run->stage;
        job->progress = run->progress;
    }
    pthread_mutex_unlock(&runs->lock);
}

bool runs_include(Runs *runs, JobId id)
{
    pthread_mutex_lock(&runs->lock);
    bool found = find(LIST_FIRST(&runs->all), id, ANY_ATTEMPT) != NULL;
    pthread_mutex_unlock(&runs->lock);
    return found;
}

size_t runs_count(Runs *runs)
{
    size_t count = 0;

    pthread_mutex_lock(&runs->lock);
    for (Lane lane = 0; lane < LANE_COUNT; lane++)
        count += runs->lanes[lane].running;
    pthread_mutex_unlock(&runs->lock);
    return count;
}

bool runs_are_busy(Runs *runs)
{
    bool busy = false;

    pthread_mutex_lock(&runs->lock);
    for (Lane lane = 0; lane < LANE_COUNT; lane++)
        busy |= runs->lanes[lane].running || runs->lanes[lane].claiming;
    pthread_mutex_unlock(&runs->lock);
    return busy;
}
