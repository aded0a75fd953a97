#include "tests/unit/support.h"

#include "facts/sym.h"

#include <ftw.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

static void with_empty_model(Job *job, void *body)
{
    Model *model = NEW(job, Model);
    model->job = model->tensors.job = job;
    model->opset = 17;
    model->symbols = symbols_new(job);
    model->graph = graph_new(model, NULL, 0);
    ((ModelTest *)body)(model);
}

OnnxfuseError run_on_model(ModelTest *body)
{
    OnnxfuseError error;
    job_run(&(OnnxfuseJob){0}, &error, with_empty_model, (void *)body);
    return error;
}

void expect_success(void **body)
{
    OnnxfuseError error = run_on_model((ModelTest *)*body);
    assert_string_equal(error.detail, "");
}

int64_t random_between(int64_t low, int64_t high)
{
    static uint64_t state = 1;
    state = state * 6364136223846793005U + 1442695040888963407U;
    return low + (int64_t)((state >> 20) % (uint64_t)(high - low + 1));
}

static char folder[256];

int scratch_create(void **state)
{
    (void)state;
    const char *parent = getenv("TMPDIR");
    snprintf(folder, sizeof folder, "%s/onnxfuse-unit-XXXXXX", parent ? parent : P_tmpdir);
    return mkdtemp(folder) ? 0 : -1;
}

int scratch_remove(void **state)
{
    (void)state;
    scratch_clear();
    return rmdir(folder);
}

Path scratch_path(const char *name)
{
    Path path;
    snprintf(path.text, sizeof path.text, "%s/%s", folder, name);
    return path;
}

Path scratch_write(const char *name, const void *bytes, size_t size)
{
    Path path = scratch_path(name);
    FILE *file = fopen(path.text, "wb");
    assert_non_null(file);
    assert_int_equal(fwrite(bytes, 1, size, file), size);
    assert_int_equal(fclose(file), 0);
    return path;
}

static int removed;

static int remove_file(const char *path, const struct stat *status, int kind)
{
    (void)status;
    removed += kind == FTW_F && unlink(path) == 0;
    return 0;
}

int scratch_clear(void)
{
    removed = 0;
    return ftw(folder, remove_file, 4) == 0 ? removed : -1;
}
