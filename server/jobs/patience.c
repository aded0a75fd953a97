#include "server/jobs/patience.h"

#include "support/clock.h"

#include <math.h>

#define HURRIED_SECONDS 2.0

void patience_hurry(Patience *patience)
{
    patience->hurried_at = clock_seconds();
}

bool patience_lasts(Patience *patience, double began, Problem *problem)
{
    double hurried_at = patience->hurried_at;

    if (hurried_at > 0 && clock_seconds() > fmax(began, hurried_at) + HURRIED_SECONDS)
        patience->spent = true;
    return !patience->spent ||
           FAIL(problem, PROBLEM_UNAVAILABLE, "the daemon stopped before its storage answered");
}
