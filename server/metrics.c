#include "server/metrics.h"

#include "onnxfuse.h"
#include "support/files.h"

#include <dirent.h>
#include <math.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static const struct {
    const char *name, *type, *help;
    const char *labels[2];
} families[METRIC_COUNT] = {
    [METRIC_REQUESTS] = {"http_requests_total", "counter", "Requests.", {"route", "status"}},
    [METRIC_RECEIVED_BYTES] = {"http_received_bytes_total", "counter", "Request body bytes.", {0}},
    [METRIC_SLOW_CLIENTS] = {"http_timeouts_total", "counter", "Idle or slow clients cut.", {0}},
    [METRIC_JOBS] = {"jobs_finished_total", "counter", "Finished jobs.", {"state", "code"}},
    [METRIC_JOB_SECONDS] = {"job_duration_seconds", "histogram", "Time that a job ran.", {0}},
    [METRIC_QUEUE_SECONDS] = {"job_wait_seconds", "histogram", "Time that a job waited.", {0}},
    [METRIC_FUSIONS] = {"fusions_total", "counter", "Sites fused.", {"rule"}},
    [METRIC_EVENTS] = {"registry_events_total", "counter", "Events.", {"registry", "outcome"}},
    [METRIC_RECLAIMED] = {"jobs_reclaimed_total", "counter", "Jobs whose daemon fell silent.", {0}},
};

static const double bucket_bounds[] = {0.01, 0.05, 0.25, 1, 5, 30, 120, 600, 3600, INFINITY};

struct Metrics {
    pthread_mutex_t lock;
    json_t *series[METRIC_COUNT]; /* what follows the family's name on a line -> the value */
};

static void add(Metrics *metrics, Metric family, const char *series, double amount)
{
    json_t *value = json_object_get(metrics->series[family], series);

    if (value)
        json_real_set(value, json_real_value(value) + amount);
    else
        json_object_set_new(metrics->series[family], series, json_real(amount));
}

static void observe(Metrics *metrics, Metric histogram, double seconds, double times)
{
    for (size_t i = 0; i < COUNT(bucket_bounds); i++) {
        char series[32] = "_bucket{le=\"+Inf\"}";
        if (isfinite(bucket_bounds[i]))
            snprintf(series, sizeof series, "_bucket{le=\"%g\"}", bucket_bounds[i]);
        add(metrics, histogram, series, seconds <= bucket_bounds[i] ? times : 0);
    }
    add(metrics, histogram, "_sum", seconds * times);
    add(metrics, histogram, "_count", times);
}

Metrics *metrics_new(void)
{
    Metrics *metrics = calloc(1, sizeof *metrics);
    if (!metrics)
        return NULL;

    pthread_mutex_init(&metrics->lock, NULL);
    for (Metric family = 0; family < METRIC_COUNT; family++) {
        metrics->series[family] = json_object();
        if (strcmp(families[family].type, "histogram") == 0)
            observe(metrics, family, 0, 0);
        else if (!families[family].labels[0])
            add(metrics, family, "", 0);
    }
    return metrics;
}

void metrics_free(Metrics *metrics)
{
    if (!metrics)
        return;
    for (Metric family = 0; family < METRIC_COUNT; family++)
        json_decref(metrics->series[family]);
    pthread_mutex_destroy(&metrics->lock);
    free(metrics);
}

void metrics_add(Metrics *metrics, Metric counter, double amount, const char *first_label,
                 const char *second_label)
{
    const char *const *names = families[counter].labels;
    char series[256] = "";

    if (names[0])
        text_append(series, sizeof series, "{%s=\"%s\"", names[0], first_label);
    if (names[1])
        text_append(series, sizeof series, ",%s=\"%s\"", names[1], second_label);
    if (names[0])
        text_append(series, sizeof series, "}");
    pthread_mutex_lock(&metrics->lock);
    add(metrics, counter, series, amount);
    pthread_mutex_unlock(&metrics->lock);
}

void metrics_observe(Metrics *metrics, Metric histogram, double seconds)
{
    pthread_mutex_lock(&metrics->lock);
    observe(metrics, histogram, fmax(seconds, 0), 1);
    pthread_mutex_unlock(&metrics->lock);
}

void metrics_print_gauge(FILE *stream, const char *name, const char *help, double value)
{
    fprintf(stream, "# HELP %s %s\n# TYPE %s gauge\n%s %.15g\n", name, help, name, name, value);
}

static double resident_bytes(void)
{
    char *sizes = files_read_text("/proc/self/statm");
    const char *second = sizes ? strchr(sizes, ' ') : NULL;
    double pages = second ? strtod(second, NULL) : 0;

    free(sizes);
    return pages * (double)sysconf(_SC_PAGESIZE);
}

static double open_descriptors(void)
{
    DIR *folder = opendir("/proc/self/fd");
    int count = 0;

    if (!folder)
        return 0;
    for (const struct dirent *entry; (entry = readdir(folder));)
        count += entry->d_name[0] != '.';
    closedir(folder);
    return count - 1; /* the listing's own */
}

void metrics_print(Metrics *metrics, FILE *stream)
{
    pthread_mutex_lock(&metrics->lock);
    for (Metric family = 0; family < METRIC_COUNT; family++) {
        const char *name = families[family].name;
        const char *series;
        json_t *value;

        fprintf(stream, "# HELP onnxfuse_%s %s\n# TYPE onnxfuse_%s %s\n", name,
                families[family].help, name, families[family].type);
        json_object_foreach (metrics->series[family], series, value)
            fprintf(stream, "onnxfuse_%s%s %.15g\n", name, series, json_real_value(value));
    }
    pthread_mutex_unlock(&metrics->lock);

    fputs("# HELP onnxfuse_build_info The running release.\n# TYPE onnxfuse_build_info gauge\n"
          "onnxfuse_build_info{version=\"" ONNXFUSE_VERSION "\"} 1\n",
          stream);
    metrics_print_gauge(stream, "process_resident_memory_bytes", "Resident memory.",
                        resident_bytes());
    metrics_print_gauge(stream, "process_open_fds", "Open file descriptors.", open_descriptors());
}
