#include "server/jobs/holds.h"

#include "support/clock.h"

#include <sys/eventfd.h>
#include <unistd.h>

void holds_init(Holds *holds)
{
    pthread_mutex_init(&holds->lock, NULL);
    LIST_INIT(&holds->all);
}

void holds_add(Holds *holds, Hold *hold, JobId id, HoldPurpose purpose)
{
    *hold = (Hold){.id = id, .purpose = purpose, .wake = -1, .renewed_at = clock_seconds()};
    pthread_mutex_lock(&holds->lock);
    LIST_INSERT_HEAD(&holds->all, hold, link);
    pthread_mutex_unlock(&holds->lock);
}

void holds_remove(Holds *holds, Hold *hold)
{
    if (!*hold->id.text)
        return;
    pthread_mutex_lock(&holds->lock);
    LIST_REMOVE(hold, link);
    pthread_mutex_unlock(&holds->lock);
    if (hold->wake >= 0)
        close(hold->wake);
    hold->id = (JobId){0};
}

bool holds_include(Holds *holds, JobId id)
{
    pthread_mutex_lock(&holds->lock);
    const Hold *hold = LIST_FIRST(&holds->all);
    while (hold && !job_id_equals(hold->id, id))
        hold = LIST_NEXT(hold, link);
    pthread_mutex_unlock(&holds->lock);
    return hold != NULL;
}

size_t holds_count(Holds *holds, HoldPurpose purpose)
{
    size_t count = 0;

    pthread_mutex_lock(&holds->lock);
    for (const Hold *hold = LIST_FIRST(&holds->all); hold; hold = LIST_NEXT(hold, link))
        count += hold->purpose == purpose;
    pthread_mutex_unlock(&holds->lock);
    return count;
}

bool holds_next_to_renew(Holds *holds, double time, JobId *id)
{
    pthread_mutex_lock(&holds->lock);
    Hold *hold = LIST_FIRST(&holds->all);
    while (hold && hold->renewed_at >= time)
        hold = LIST_NEXT(hold, link);
    if (hold) {
        hold->renewed_at = clock_seconds();
        *id = hold->id;
    }
    pthread_mutex_unlock(&holds->lock);
    return hold != NULL;
}

bool holds_listen(Holds *holds, Hold *hold, Problem *problem)
{
    int wake = hold->wake >= 0 ? hold->wake : eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
    if (wake < 0)
        return FAIL_ERRNO(problem, "cannot wait for the job");

    pthread_mutex_lock(&holds->lock);
    hold->wake = wake;
    pthread_mutex_unlock(&holds->lock);
    return true;
}

void holds_wake(Holds *holds, const JobId *id)
{
    pthread_mutex_lock(&holds->lock);
    for (const Hold *hold = LIST_FIRST(&holds->all); hold; hold = LIST_NEXT(hold, link))
        if (hold->wake >= 0 && (!id || job_id_equals(hold->id, *id)))
            eventfd_write(hold->wake, 1);
    pthread_mutex_unlock(&holds->lock);
}
