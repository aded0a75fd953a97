#include "pipeline/samples/read.h"

#include "pipeline/runner/paths.h"
#include "pipeline/samples/npz.h"

typedef struct {
    const OnnxfuseJob *job;
    const json_t *sets;
    SampleReader reader;
    const OnnxfuseSignature *signature;
    const char *label; /* of the current set */
    bool has_run;
} Reading;

typedef struct {
    const OnnxfuseSignature *signature;
    OnnxfuseFit fit;
} Rating;

json_t *sample_set_new(const char *path, const char *label)
{
    return json_pack("{so so}", "path", path_to_json(path), "label", text_to_json(label));
}

Path sample_set_path(const json_t *set)
{
    return path_from_json(json_object_get(set, "path"));
}

static bool read_test_data(OnnxfuseJob job, const char *folder, OnnxfuseVisitSample visit,
                           void *context, Problem *problem)
{
    OnnxfuseError error;

    job.input = folder;
    return onnxfuse_read_test_data(&job, visit, context, &error) == ONNXFUSE_OK ||
           FAIL_CORE(problem, &error);
}

static bool read_npz(const char *path, OnnxfuseVisitSample visit, void *context, Problem *problem)
{
    Npz npz;
    bool ok = npz_read(path, ONNXFUSE_MAX_SAMPLE_BYTES, &npz, problem);

    if (ok)
        visit(context, &(OnnxfuseSample){.arrays = npz.arrays, .count = npz.count});
    npz_free(&npz);
    return ok;
}

static void refuse(const Reading *reading, const char *cause)
{
    if (reading->reader.refuse)
        reading->reader.refuse(reading->reader.context, reading->label, cause);
}

static bool try_feed(void *context, const OnnxfuseFeed *feed)
{
    Reading *reading = context;

    return reading->has_run = reading->reader.try_feed(reading->reader.context, feed);
}

static void feed_sample(void *context, const OnnxfuseSample *sample)
{
    Reading *reading = context;
    OnnxfuseSample labelled = {reading->label, sample->arrays, sample->count};
    OnnxfuseError error;

    if (onnxfuse_feed_sample(reading->signature, &labelled, try_feed, reading, &error))
        refuse(reading, error.detail);
}

static bool goes_on(const OnnxfuseJob *job)
{
    return !job->on_progress || job->on_progress(job->context, "load", 0);
}

static void read_sets(void *context, const OnnxfuseSignature *signature)
{
    Reading *reading = context;
    Problem problem;

    reading->signature = signature;
    for (size_t i = 0; i < json_array_size(reading->sets) && goes_on(reading->job); i++) {
        const json_t *set = json_array_get(reading->sets, i);
        Path path = sample_set_path(set);

        reading->label = text_member(set, "label");
        if (i == MAX_SAMPLE_SETS) {
            refuse(reading, PATH("only the first %d sets are read", MAX_SAMPLE_SETS));
            return;
        }
        if (files_is_regular(path.text)
                ? !read_npz(path.text, feed_sample, reading, &problem)
                : !read_test_data(*reading->job, path.text, feed_sample, reading, &problem))
            refuse(reading, problem.detail);
        if (reading->has_run && reading->reader.wants_one)
            return;
    }
}

void samples_read(const OnnxfuseJob *job, const json_t *sets, SampleReader reader)
{
    Reading reading = {job, sets, reader, .label = text_member(json_array_get(sets, 0), "label")};
    OnnxfuseError error;

    if (json_array_size(sets) && onnxfuse_read_signature(job, read_sets, &reading, &error))
        refuse(&reading, error.detail);
}

static void rate_sample(void *context, const OnnxfuseSample *sample)
{
    Rating *rating = context;

    rating->fit = onnxfuse_rate_sample(rating->signature, sample);
}

/* A set of which nothing can be read may have been meant for any model. */
OnnxfuseFit sample_set_rate(const OnnxfuseJob *job, const json_t *set,
                            const OnnxfuseSignature *signature)
{
    Rating rating = {signature, ONNXFUSE_FIT_SOME};
    Path path = sample_set_path(set);
    Problem problem;
    Npz npz = {0};

    if (!files_is_regular(path.text))
        read_test_data(*job, path.text, rate_sample, &rating, &problem);
    else if (npz_read_outline(path.text, &npz, &problem) || npz.count)
        rate_sample(&rating, &(OnnxfuseSample){.arrays = npz.arrays, .count = npz.count});
    npz_free(&npz);
    return rating.fit;
}
