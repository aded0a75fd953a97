#include "api/generator.h"

#include "api/deployment.h"
#include "generator/generator.h"
#include "io/io.h"
#include "io/webgpu_guard.h"
#include "request/options.h"
#include "target/stamp.h"
#include "target/zero_points.h"

typedef struct {
    const GeneratorRequest *request;
    OnnxfuseVisitGenerator visit;
    void *context;
    SharedData *shared;
} Order;

static void read_generator(Job *job, void *context)
{
    const Order *order = context;
    order->visit(order->context, generator_read(job, order->request));
}

OnnxfuseStatus onnxfuse_read_generator(const OnnxfuseJob *job, const GeneratorRequest *request,
                                       OnnxfuseVisitGenerator visit, void *context,
                                       OnnxfuseError *error)
{
    return job_run(job, error, read_generator, &(Order){request, visit, context, NULL});
}

static void write_generator(Job *job, void *context)
{
    const Order *order = context;
    const OnnxfuseOptions *options = job->request.options;
    const Generator *generator = generator_read(job, order->request);
    Model *parts[PART_COUNT];
    parts_load_results(job, order->request, generator, parts);

    Target target = deployment_prepare(parts[PART_LATER], options);
    part_share_beams(parts[PART_LATER], target, &options->plan);
    Release release = OLDEST_RELEASE;
    bool guarded = false;
    for (Part part = 0; part < PART_COUNT; part++) {
        if (!parts[part])
            continue;
        Release needed = min_runtime_of(parts[part], target.runtime);
        release = MAX(release, needed);
        guarded |= target.provider->id == PROVIDER_CPU && webgpu_guard_is_needed(parts[part]);
    }

    Model *model = generator_build(generator, parts);
    zero_points_localize(model);
    model_export(model);
    if (guarded)
        webgpu_guard_add(model);
    stamp_min_runtime(model, release);
    Written written = model_write_sharing(model, job->request.output, order->shared);
    model_publish(&written);
}

OnnxfuseStatus onnxfuse_write_generator(const OnnxfuseJob *job, const GeneratorRequest *request,
                                        SharedData *shared, OnnxfuseError *error)
{
    return job_run(job, error, write_generator, &(Order){request, .shared = shared});
}

static void merge_steps(Job *job, void *later)
{
    if (job->request.options->pins)
        REFUSE(job, "a size that dim fixes for the first decode step may not suit the later ones");
    const Model *first = part_load(job, job->request.input);
    Model *model = steps_merge(first, part_load(job, later));
    model_export(model);
    Written written = model_write_sharing(model, job->request.output, NULL);
    model_publish(&written);
}

OnnxfuseStatus onnxfuse_merge_steps(const OnnxfuseJob *job, const char *later, OnnxfuseError *error)
{
    return job_run(job, error, merge_steps, (void *)later);
}
