/* What the library leaves of a model that its result was to replace. */
#include "tests/unit/support.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>

#define EXTERNAL FIXTURE("bart-encoder.t457-sdpa-external")

static int renames_until_fault;

/* The core's calls come here, and not to the C library. */
int rename(const char *from, const char *to)
{
    if (--renames_until_fault != 0)
        return renameat(AT_FDCWD, from, AT_FDCWD, to);
    errno = EIO;
    return -1;
}

static struct stat status_of(const char *name)
{
    struct stat status;
    assert_int_equal(stat(scratch_path(name).text, &status), 0);
    return status;
}

static Path copy_of_fixture(void)
{
    Path model = scratch_path("model.onnx");
    OnnxfuseJob job = {.input = EXTERNAL, .output = model.text};
    assert_int_equal(onnxfuse_copy(&job, &(OnnxfuseError){0}), ONNXFUSE_OK);
    return model;
}

static OnnxfuseStatus optimize(const Path *input, const Path *output)
{
    OnnxfuseJob job = {.input = input->text, .output = output->text};
    OnnxfuseResult result;
    OnnxfuseStatus status = onnxfuse_optimize(&job, &result, &(OnnxfuseError){0});
    free(result.report);
    return status;
}

static void a_failure_puts_both_old_files_back(void **state)
{
    (void)state;
    for (int nth = 1; nth <= 2; nth++) {
        Path model = copy_of_fixture();
        ino_t graph = status_of("model.onnx").st_ino, data = status_of("model.onnx.data").st_ino;
        renames_until_fault = nth;
        assert_int_equal(optimize(&model, &model), ONNXFUSE_IO_ERROR);
        assert_int_equal(status_of("model.onnx").st_ino, graph);
        assert_int_equal(status_of("model.onnx.data").st_ino, data);
        assert_int_equal(scratch_clear(), 2);
    }
}

static void a_private_model_has_a_private_result(void **state)
{
    (void)state;
    Path model = copy_of_fixture();
    assert_int_equal(chmod(model.text, 0600), 0);
    assert_int_equal(optimize(&model, &model), ONNXFUSE_OK);
    assert_int_equal(status_of("model.onnx").st_mode & ACCESSPERMS, 0600);
    assert_int_equal(status_of("model.onnx.data").st_mode & ACCESSPERMS, 0600);
    assert_int_equal(scratch_clear(), 2);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_failure_puts_both_old_files_back),
        cmocka_unit_test(a_private_model_has_a_private_result),
    };
    return cmocka_run_group_tests(tests, scratch_create, scratch_remove);
}
