#include "support/progress.h"

#include "support/clock.h"

#include <math.h>

static _Thread_local double excused;

double progress_clock(void)
{
    return clock_seconds() - excused;
}

void progress_excuse(double seconds)
{
    excused += seconds;
}

Progress progress_begin(OnnxfuseProgress notify, void *context)
{
    return (Progress){.notify = notify, .context = context, .span = 1};
}

Progress progress_part(const Progress *whole, double from, double to)
{
    Progress part = *whole;

    part.start += from * whole->span;
    part.span *= to - from;
    return part;
}

void progress_limit_time(Progress *progress, double seconds)
{
    progress->time_limit = seconds;
    progress->deadline = progress_clock() + seconds;
}

bool progress_report(const Progress *progress, const char *stage, double fraction, Problem *problem)
{
    stage = progress->stage ? progress->stage : stage;
    if (progress->notify &&
        !progress->notify(progress->context, stage, progress->start + fraction * progress->span))
        return FAIL(problem, PROBLEM_CANCELLED, "the job was cancelled");
    if (progress->deadline > 0 && progress_clock() > progress->deadline)
        return FAIL(problem, PROBLEM_TIME_LIMIT,
                    "the job ran past its limit of %g s in the stage '%s'; raise max_job_time",
                    progress->time_limit, stage);
    return true;
}

double progress_fraction(uint64_t done, uint64_t total)
{
    return total ? fmin((double)done / (double)total, 1) : 0;
}
