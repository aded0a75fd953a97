/* Any bytes as a plan file. What is accepted must be written as a plan that reads back the same. */
#include "api/internal.h"
#include "api/plan_file.h"
#include "base/text.h"
#include "rules/precision/int4_moments.h"
#include "tests/fuzz/harness.h"

#include <jansson.h>
#include <math.h>
#include <stdlib.h>

static char *written(const SavedPlan *saved)
{
    json_auto_t *plan = plan_to_json(saved->options, &saved->model);
    return plan ? text_of_json(plan) : NULL;
}

static void expect_round_trip(const SavedPlan *saved)
{
    char *text = written(saved);
    PlanFile *again = text ? plan_file_parse(text, strlen(text), &(OnnxfuseError){0}) : NULL;
    char *text_again = again ? written(again->plans) : NULL;
    if (!text_again || strcmp(text, text_again) != 0)
        abort();
    free(text);
    free(text_again);
    plan_file_free(again);
}

static void read_moments(Job *job, void *choice)
{
    enum { CHANNELS = 4 };
    const Feedback *feedback = feedback_read(job, choice, CHANNELS);
    for (size_t i = 0; i < CHANNELS; i++) {
        if (!(feedback->importance[i] > 0 && isfinite(feedback->importance[i])))
            abort();
    }
}

/* The rules read these, once they know the matrix. */
static void expect_sound_moments(const Plan *plan)
{
    for (size_t i = 0; i < plan->count; i++) {
        if (plan->at[i].kind == CHOICE_MOMENTS)
            job_run(&(OnnxfuseJob){0}, &(OnnxfuseError){0}, read_moments, &plan->at[i]);
    }
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    OnnxfuseError error = {0};
    PlanFile *file = plan_file_parse((const char *)data, size, &error);
    if (!file && error.status != ONNXFUSE_INVALID_OPTION)
        abort();
    for (size_t i = 0; file && i < file->count; i++) {
        expect_round_trip(&file->plans[i]);
        expect_sound_moments(&file->plans[i].options->plan);
    }
    expect_clean(&error);
    plan_file_free(file);
    return 0;
}
