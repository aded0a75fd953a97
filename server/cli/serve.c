/* onnxfuse serve: starts the daemon's parts, waits for a signal, and stops them in order. */
#include "server/base/log.h"
#include "server/base/ticker.h"
#include "server/cli/cli.h"
#include "server/http/listener.h"
#include "server/http/own_token.h"
#include "server/http/server.h"
#include "server/jobs/events.h"
#include "server/jobs/health.h"
#include "server/jobs/janitor.h"
#include "server/jobs/leases.h"
#include "server/jobs/workers.h"
#include "support/clock.h"

#include <curl/curl.h>
#include <malloc.h>
#include <math.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <time.h>

#define CHORE_SECONDS 1.0
#define LAST_ANSWER_SECONDS 1.0 /* past drain_timeout, to tell waiting clients that it ran out */

typedef struct {
    Jobs jobs;
    Listener listener;
    Workers *workers;
    Ticker *leases, *health, *janitor, *mlflow_poll;
    HttpServer *http;
    sigset_t stop_signals;
    bool makes_token;
} Daemon;

/* Before any thread starts, so that all inherit it. */
static void prepare_process(sigset_t *stop_signals)
{
    struct rlimit files;

    sigemptyset(stop_signals);
    sigaddset(stop_signals, SIGTERM);
    sigaddset(stop_signals, SIGINT);
    pthread_sigmask(SIG_BLOCK, stop_signals, NULL);
    signal(SIGPIPE, SIG_IGN);
    umask(077);
    curl_global_init(CURL_GLOBAL_DEFAULT);

    /* Without TZ, the C library loads the zone again for each entry of a zip, on any thread. */
    setenv("TZ", "UTC0", 1);
    tzset();

    /* Fixed thresholds, so that a large job's memory goes back to the system when it ends, while a
     * small job finds the pages that the last one used. */
    mallopt(M_MMAP_THRESHOLD, 2 << 20);
    mallopt(M_TRIM_THRESHOLD, 4 << 20);
    if (getrlimit(RLIMIT_NOFILE, &files) == 0) {
        files.rlim_cur = files.rlim_max;
        setrlimit(RLIMIT_NOFILE, &files);
    }
}

/* Before any store is opened, so that a start that is refused has migrated nothing. */
static bool open_port(Daemon *daemon, const Settings *settings, Problem *problem)
{
    if (!listener_open(&daemon->listener, settings->listen, problem))
        return false;
    daemon->makes_token =
        !daemon->listener.loopback && !*settings->token && !settings->allow_anonymous;
    return !daemon->makes_token || !*settings->database_url ||
           FAIL(problem, PROBLEM_INVALID_OPTION,
                "replicas that listen beyond loopback need one token for all; set token or, to "
                "serve anyone, allow_anonymous");
}

static bool start(Daemon *daemon, Settings *settings, Problem *problem)
{
    Jobs *jobs = &daemon->jobs;
    bool polls = *settings->mlflow_url && settings->mlflow_poll_interval > 0;

    return jobs_open(jobs, settings, problem) && events_mark_start(jobs, problem) &&
           (!daemon->makes_token || own_token_load(settings, problem)) &&
           (daemon->http = http_start(jobs, daemon->listener.socket, problem)) &&
           (daemon->workers = workers_start(jobs, problem)) &&
           (daemon->leases = ticker_start(leases_renew, jobs, leases_pause(settings), problem)) &&
           (daemon->health = ticker_start(health_check, jobs, CHORE_SECONDS, problem)) &&
           (daemon->janitor = ticker_start(janitor_make_round, jobs, CHORE_SECONDS, problem)) &&
           (!polls || (daemon->mlflow_poll = ticker_start(
                           events_poll_mlflow, jobs, settings->mlflow_poll_interval, problem)));
}

static void announce(const Daemon *daemon, const Settings *settings)
{
    if (daemon->makes_token)
        log_event(LOG_INFO, "own_token",
                  json_pack("{so ss}", "token", text_to_json(settings->token), "detail",
                            "no token is set, so clients must send this one, as "
                            "'Authorization: Bearer TOKEN'"));
    else if (!*settings->token && (settings->token_was_given || !daemon->listener.loopback))
        log_event(LOG_WARNING, "no_token",
                  json_pack("{ss+}", "detail",
                            settings->token_was_given ? "token is given, but empty"
                                                      : "allow_anonymous is on",
                            ": whoever can connect can submit, read and delete jobs"));
    log_event(LOG_INFO, "listening",
              json_pack("{ss+ ss so sI}", "url", *settings->tls_key ? "https://" : "http://",
                        daemon->listener.address, "version", ONNXFUSE_VERSION, "data_dir",
                        text_to_json(settings->data_dir), "workers",
                        (json_int_t)workers_count(settings)));
}

/* Waits a moment. False at the deadline, which another signal moves to now. */
static bool be_patient(const Daemon *daemon, double *deadline)
{
    if (sigtimedwait(&daemon->stop_signals, NULL, &(struct timespec){.tv_nsec = 5000000}) > 0)
        *deadline = 0;
    return clock_seconds() < *deadline;
}

/* The port stays open meanwhile, so that /readyz can fail and results can still be fetched. */
static void drain(Daemon *daemon, const Settings *settings)
{
    Jobs *jobs = &daemon->jobs;
    double deadline = clock_seconds() + settings->drain_timeout;

    jobs_drain(jobs);
    log_event(LOG_INFO, "draining", NULL);
    while (jobs_are_in_hand(jobs) && be_patient(daemon, &deadline))
        continue;
    jobs_stop(jobs);
    deadline = fmax(deadline, clock_seconds() + LAST_ANSWER_SECONDS);
    while (http_is_busy(daemon->http) && be_patient(daemon, &deadline))
        continue;
}

static void stop(Daemon *daemon)
{
    jobs_hurry(&daemon->jobs);
    http_stop(daemon->http);
    workers_stop(daemon->workers);
    ticker_stop(daemon->leases);
    ticker_stop(daemon->health);
    ticker_stop(daemon->janitor);
    ticker_stop(daemon->mlflow_poll);
    jobs_close(&daemon->jobs);
}

static int fail(const Problem *problem)
{
    return cli_fail(problem, problem->code == PROBLEM_INVALID_OPTION ? EXIT_USAGE : EXIT_FAILED);
}

static int serve(Settings *settings)
{
    Daemon daemon = {0};
    Problem problem;

    prepare_process(&daemon.stop_signals);
    if (!open_port(&daemon, settings, &problem))
        return fail(&problem);

    bool ok = start(&daemon, settings, &problem);
    if (ok) {
        announce(&daemon, settings);
        sigwait(&daemon.stop_signals, &(int){0});
        ok = jobs_can_go_on(&daemon.jobs, &problem);
        drain(&daemon, settings);
    }
    stop(&daemon);
    if (!ok)
        return fail(&problem);
    log_event(LOG_INFO, "stopped", NULL);
    return EXIT_DONE;
}

int cli_serve(const Arguments *arguments)
{
    Settings settings;
    Problem problem;

    int status = cli_daemon_settings(arguments, &settings, &problem)
                     ? serve(&settings)
                     : cli_fail(&problem, EXIT_USAGE);
    settings_free(&settings);
    return status;
}
