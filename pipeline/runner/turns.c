#include "pipeline/runner/turns.h"

#include "support/clock.h"

#include <pthread.h>

#define POLL_SECONDS 0.02

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static Turn *line; /* those that run come first */

/* The link to `turn`, or with NULL to the end of the line. */
static Turn **link_to(const Turn *turn)
{
    Turn **link = &line;

    while (*link != turn)
        link = &(*link)->next;
    return link;
}

static bool try_to_start(Turn *turn)
{
    uint64_t claimed = turn->expected;
    bool is_next = true;

    pthread_mutex_lock(&lock);
    for (const Turn *earlier = line; earlier != turn; earlier = earlier->next) {
        is_next &= earlier->running;
        claimed += earlier->used > earlier->expected ? earlier->used : earlier->expected;
    }
    bool starts = line == turn || (is_next && claimed <= turn->budget);
    turn->running = starts;
    pthread_mutex_unlock(&lock);
    return starts;
}

bool turn_wait(Turn *turn, const Progress *progress, Problem *problem)
{
    Progress waiting = *progress;

    waiting.stage = "wait";
    *turn = (Turn){.budget = turn->budget, .expected = turn->expected};
    pthread_mutex_lock(&lock);
    *link_to(NULL) = turn;
    pthread_mutex_unlock(&lock);

    while (!try_to_start(turn)) {
        double start = clock_seconds();
        if (!progress_report(&waiting, waiting.stage, 0, problem)) {
            turn_end(turn);
            return false;
        }
        clock_sleep(POLL_SECONDS);
        progress_excuse(clock_seconds() - start);
    }
    return true;
}

MemoryState turn_use(Turn *turn, uint64_t bytes)
{
    uint64_t together = 0;

    pthread_mutex_lock(&lock);
    turn->used = bytes;
    for (const Turn *other = line; other; other = other->next)
        together += other->used;
    bool came_last = !turn->next || !turn->next->running;
    pthread_mutex_unlock(&lock);

    if (bytes > turn->budget)
        return MEMORY_EXCEEDED;
    return together > turn->budget && came_last ? MEMORY_CONTESTED : MEMORY_FITS;
}

void turn_end(Turn *turn)
{
    pthread_mutex_lock(&lock);
    *link_to(turn) = turn->next;
    pthread_mutex_unlock(&lock);
}
