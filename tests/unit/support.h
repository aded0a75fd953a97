/* What the unit tests share: a job to run in, seeded random numbers, and a scratch folder. */
#ifndef TESTS_UNIT_SUPPORT_H
#define TESTS_UNIT_SUPPORT_H

#include "ir/graph.h"

#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>

#define FIXTURE(name) "tests/fixtures/exports/" name "/model.onnx"

/* Runs `body` on a model with an empty graph, in a job of its own. */
typedef void ModelTest(Model *model);
OnnxfuseError run_on_model(ModelTest *body);

/* The entry for a ModelTest whose job must succeed. */
void expect_success(void **body);
#define MODEL_TEST(body)                                  \
    {                                                     \
#body, expect_success, NULL, NULL, (void *)(body) \
    }

/* From `low` to `high`, both included. The sequence is the same in every run. */
int64_t random_between(int64_t low, int64_t high);

/* A group's setup and teardown, and paths in the folder that they keep. */
int scratch_create(void **state);
int scratch_remove(void **state);
typedef struct {
    char text[512];
} Path;
Path scratch_path(const char *name);
Path scratch_write(const char *name, const void *bytes, size_t size);
/* Removes the folder's files, and returns how many there were. */
int scratch_clear(void);

#endif
