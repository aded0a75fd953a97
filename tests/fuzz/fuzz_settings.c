/* Any bytes as a generation_config.json. What is accepted names only tokens that the model has. */
#include "generator/generator.h"
#include "tests/fuzz/harness.h"

#include <jansson.h>
#include <stdlib.h>

enum { VOCABULARY = 100 };

static void expect_tokens(Tokens tokens, int64_t least)
{
    for (size_t i = 0; i < tokens.count; i++)
        if (tokens.at[i] < least || tokens.at[i] >= VOCABULARY)
            abort();
}

static void read_settings(Job *job, void *config)
{
    GenerationSettings settings = settings_read(job, config, VOCABULARY);
    int64_t single[] = {settings.start, settings.forced_second, settings.forced_last};
    expect_tokens(settings.ends, 0);
    expect_tokens(settings.suppressed, 0);
    expect_tokens(settings.suppressed_at_start, 0);
    expect_tokens(settings.forced, NO_TOKEN);
    expect_tokens((Tokens){single, COUNT_OF(single)}, NO_TOKEN);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    json_auto_t *config = json_loadb((const char *)data, size, 0, NULL);
    OnnxfuseError error = {0};
    if (json_is_object(config) && job_run(&(OnnxfuseJob){0}, &error, read_settings, config) &&
        error.status != ONNXFUSE_INVALID_OPTION)
        abort();
    expect_clean(&error);
    return 0;
}
