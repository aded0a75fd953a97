#include "pipeline/samples/distinct.h"

typedef struct {
    json_t *kept;
    size_t place; /* of the current set among those */
    uint64_t digests[MAX_SAMPLE_SETS];
    size_t n_digests;
} Sifting;

static void pass_over(void *context, const char *label, const char *cause)
{
    Sifting *sifting = context;

    (void)label;
    (void)cause;
    sifting->place++;
}

static bool sift(void *context, const OnnxfuseFeed *feed)
{
    Sifting *sifting = context;
    uint64_t digest = onnxfuse_feed_digest(feed);

    for (size_t i = 0; i < sifting->n_digests; i++)
        if (sifting->digests[i] == digest)
            return json_array_remove(sifting->kept, sifting->place) == 0;
    sifting->digests[sifting->n_digests++] = digest;
    sifting->place++;
    return true;
}

json_t *samples_distinct(const OnnxfuseJob *job, const json_t *sets)
{
    Sifting sifting = {.kept = sets ? json_deep_copy(sets) : json_array()};

    if (sifting.kept)
        samples_read(job, sets, (SampleReader){sift, pass_over, .context = &sifting});
    return sifting.kept;
}
