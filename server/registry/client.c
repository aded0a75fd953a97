#include "server/registry/client.h"

#include "server/registry/one_call.h"
#include "support/clock.h"

#include <curl/curl.h>
#include <fcntl.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define LONGEST_BACK_OFF 60.0
#define LONGEST_RETRY_AFTER 900.0

void client_close(Client *client)
{
    curl_easy_cleanup(client->curl);
    client->curl = NULL;
}

void answer_clear(Answer *answer)
{
    json_decref(answer->json);
    *answer = (Answer){0};
}

Progress client_progress(const Client *client)
{
    double fraction = progress_fraction(client->done, client->total);

    return progress_part(&client->progress, fraction, fraction);
}

bool client_report(const Client *client, uint64_t in_flight, Problem *problem)
{
    return progress_report(&client->progress, client->stage,
                           progress_fraction(client->done + in_flight, client->total), problem);
}

bool client_back_off(Client *client, const Answer *answer, uint64_t tries, Problem *problem)
{
    if (!answer->transient || tries > client->settings->registry_retries)
        return false;

    double now = clock_seconds();
    double jitter = 0.5 + fmod(now * 1000, 1) / 2;
    double wait = answer->retry_after > 0
                      ? fmin(answer->retry_after, LONGEST_RETRY_AFTER)
                      : fmin(exp2((double)tries - 1), LONGEST_BACK_OFF) * jitter;
    while (clock_seconds() < now + wait) {
        if (!client_report(client, 0, problem))
            return false;
        clock_sleep(0.02);
    }
    return true;
}

static bool try_until_done(const PreparedCall *prepared, Answer *answer, Problem *problem)
{
    const Call *call = prepared->call;

    for (uint64_t tries = 1; !attempt_call(prepared, answer, problem); tries++) {
        if (!call->once && client_back_off(prepared->client, answer, tries, problem))
            continue;
        /* Without the query, which in a signed address is a secret. */
        if (problem->code == PROBLEM_REGISTRY_ERROR)
            problem_prefix(problem, PATH("%s %.*s", call->method ? call->method : "GET",
                                         (int)strcspn(prepared->url, "?"), prepared->url));
        return false;
    }
    prepared->client->done += call->size;
    return true;
}

bool client_call(Client *client, const Call *call, Answer *answer, Problem *problem)
{
    char *payload = text_from_json(call->json, JSON_COMPACT);
    char *url = NULL;

    json_decref(call->json);
    if (asprintf(&url, "%s%s", *call->url == '/' ? client->base : "", call->url) < 0)
        url = NULL;
    if (!client->curl)
        client->curl = curl_easy_init();

    PreparedCall prepared = {client, call, url, payload, .file = -1};
    bool ok = (url && client->curl && (payload || !call->json)) || FAIL_MEMORY(problem);
    if (ok && call->file && (prepared.file = open(call->file, O_RDONLY | O_CLOEXEC)) < 0)
        ok = FAIL_ERRNO(problem, "cannot read the result");
    if (ok)
        ok = try_until_done(&prepared, answer, problem);
    else
        answer_clear(answer);
    if (prepared.file >= 0)
        close(prepared.file);
    free(payload);
    free(url);
    return ok;
}

bool client_get(Client *client, const char *url, Answer *answer, Problem *problem)
{
    return client_call(client, &(Call){.url = url}, answer, problem) &&
           (answer->json ||
            FAIL(problem, PROBLEM_REGISTRY_ERROR,
                 "%s did not answer with JSON; check that it is the registry's URL", client->base));
}

bool client_download(Client *client, const char *url, const FileEntry *file,
                     const Checksum *checksum, Intake *intake, Problem *problem)
{
    Call call = {.url = url, .sink = intake, .size = file->size, .checksum = checksum};
    Answer answer = {0};
    bool ok = intake_begin(intake, file->path, file->size, problem) &&
              client_call(client, &call, &answer, problem);

    answer_clear(&answer);
    return intake_end(intake, ok ? problem : NULL) && ok;
}
