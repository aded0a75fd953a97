#include "server/jobs/blobs/credentials.h"

#include "server/base/log.h"
#include "support/clock.h"

#include <math.h>

#define SHORTEST_PAUSE 1.0
#define LONGEST_RETRY_PAUSE 30.0

bool credentials_init(Credentials *credentials, Problem *problem)
{
    *credentials = (Credentials){.lock = PTHREAD_MUTEX_INITIALIZER};
    return key_source_choose(&credentials->source, problem);
}

static bool take_turn_to_renew(Credentials *credentials)
{
    pthread_mutex_lock(&credentials->lock);
    bool due = !credentials->renewing &&
               (!*credentials->keys.id || clock_seconds() >= credentials->renew_at);
    credentials->renewing |= due;
    pthread_mutex_unlock(&credentials->lock);
    return due;
}

static void renew(Credentials *credentials, Problem *problem)
{
    Keys keys;
    double lifetime;
    bool ok = key_source_fetch(&credentials->source, &keys, &lifetime, problem);
    double now = clock_seconds();

    pthread_mutex_lock(&credentials->lock);
    bool is_news = !ok && !credentials->failing && *credentials->keys.id;
    if (ok) {
        credentials->keys = keys;
        credentials->expires_at = now + lifetime;
    }
    double pause = fmax((credentials->expires_at - now) / 2, SHORTEST_PAUSE);
    credentials->renew_at = now + (ok ? pause : fmin(pause, LONGEST_RETRY_PAUSE));
    credentials->asked_at = now;
    credentials->failing = !ok;
    credentials->renewing = false;
    pthread_mutex_unlock(&credentials->lock);

    if (is_news)
        log_problem("credentials", problem);
}

bool credentials_get(Credentials *credentials, Keys *keys, Problem *problem)
{
    Problem failure = {0};

    if (take_turn_to_renew(credentials))
        renew(credentials, &failure);
    pthread_mutex_lock(&credentials->lock);
    *keys = credentials->keys;
    pthread_mutex_unlock(&credentials->lock);
    if (!*keys->id)
        *problem = failure;
    return *keys->id;
}

bool credentials_renew_soon(Credentials *credentials)
{
    if (credentials->source.kind == KEYS_FIXED)
        return false;
    pthread_mutex_lock(&credentials->lock);
    credentials->renew_at = credentials->asked_at + SHORTEST_PAUSE;
    pthread_mutex_unlock(&credentials->lock);
    return true;
}
