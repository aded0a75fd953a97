/* The pass over the wire format that comes before protobuf-c. */
#include "io/prescan.h"
#include "tests/unit/support.h"

#include <string.h>

/* The IR version, and then fields of the model. */
#define MODEL(fields) "\x08\x0a" fields, sizeof(fields) + 1

typedef struct {
    size_t skeleton_size;
    Onnx__Tensor first; /* of the initializers; only its numbers outlive the job */
} Scanned;

static void scan_file(Job *job, void *context)
{
    Scanned *scanned = context;
    const char *path = job->request.input;
    const Skeleton *skeleton = prescan(job, source_new(source_cache_new(job), path, path));
    Onnx__Model *model = onnx__model__unpack(NULL, skeleton->size, skeleton->bytes);
    assert_non_null(model);
    scanned->skeleton_size = skeleton->size;
    if (model->graph && model->graph->n_initializer)
        scanned->first = *model->graph->initializer[0];
    onnx__model__free_unpacked(model, NULL);
}

static OnnxfuseError scan(const void *bytes, size_t size, Scanned *scanned)
{
    Path path = scratch_write("model.onnx", bytes, size);
    OnnxfuseError error;
    job_run(&(OnnxfuseJob){.input = path.text}, &error, scan_file, scanned);
    return error;
}

static void each_kind_of_damage_is_named(void **state)
{
    (void)state;
    static const struct {
        const char *bytes;
        size_t size;
        const char *cause;
    } cases[] = {
        {MODEL("\x3a\x05\x0a"), "cut short"},
        {MODEL("\x3a\xff\xff\xff\xff\xff\xff\xff\xff\xff\x01"), "cut short"},
        {MODEL("\x3a\x02\x0a\x05\x12\x03xyz"), "past the end of its message"},
        {MODEL("\x28\x80\x80\x80\x80\x80\x80\x80\x80\x80\x80\x01"), "too long"},
        {MODEL("\x00\x00"), "field number"},
        {MODEL("\x80\x80\x80\x80\x10\x00"), "field number"},
        {MODEL("\x38\x01"), "'graph' has the wrong type"},
        {MODEL("\x2b\x2c"), "unknown wire type"},
        {MODEL("\x3a\x00\x3a\x00"), "'graph' occurs twice"},
        {MODEL("\x3a\x06\x0a\x04\x0a\x02x\x00"), "zero byte"},
        /* A tensor that claims a handle, which only the loader may give. */
        {MODEL("\x3a\x08\x2a\x06\xa0\xd0\xac\xf3\x0e\x07"), "'handle'"},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        OnnxfuseError error = scan(cases[i].bytes, cases[i].size, &(Scanned){0});
        assert_int_equal(error.status, ONNXFUSE_INVALID_MODEL);
        if (!strstr(error.detail, cases[i].cause))
            fail_msg("'%s' is not in: %s", cases[i].cause, error.detail);
    }
}

enum { HEADER_BYTES = 11, FLOAT_DATA = 4, RAW_DATA = 9, DOUBLE_DATA = 10 };

/* A model whose one initializer has only this field. Each length takes two bytes. */
static Scanned scan_payload(int field, size_t length)
{
    uint8_t bytes[HEADER_BYTES + 2 * SMALL_TENSOR_BYTES] = {0x08, 0x0a};
    const int fields[] = {7, 5, field};
    for (size_t i = 0; i < COUNT_OF(fields); i++) {
        size_t inner = length + 3 * (2 - i);
        bytes[2 + 3 * i] = (uint8_t)(fields[i] << 3 | 2);
        bytes[3 + 3 * i] = (uint8_t)(inner | 0x80);
        bytes[4 + 3 * i] = (uint8_t)(inner >> 7);
    }
    Scanned scanned = {0};
    assert_int_equal(scan(bytes, HEADER_BYTES + length, &scanned).status, ONNXFUSE_OK);
    return scanned;
}

static void only_large_payloads_stay_in_the_file(void **state)
{
    (void)state;
    const int fields[] = {FLOAT_DATA, RAW_DATA, DOUBLE_DATA};
    for (size_t i = 0; i < COUNT_OF(fields); i++) {
        assert_false(scan_payload(fields[i], SMALL_TENSOR_BYTES).first.has_lifted_field);
        Scanned large = scan_payload(fields[i], SMALL_TENSOR_BYTES + 8);
        assert_int_equal(large.first.lifted_field, fields[i]);
        assert_int_equal(large.first.lifted_offset, HEADER_BYTES);
        assert_int_equal(large.first.lifted_length, SMALL_TENSOR_BYTES + 8);
        assert_true(large.skeleton_size < 64);
    }
}

static void unknown_fields_of_each_wire_type_are_copied(void **state)
{
    (void)state;
    static const char bytes[] = "\x08\x0a\x78\x01\x79"
                                "eight---\x7a\x02up\x7d"
                                "four";
    Scanned scanned = {0};
    assert_int_equal(scan(bytes, sizeof bytes - 1, &scanned).status, ONNXFUSE_OK);
    assert_int_equal(scanned.skeleton_size, sizeof bytes - 1);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(each_kind_of_damage_is_named),
        cmocka_unit_test(only_large_payloads_stay_in_the_file),
        cmocka_unit_test(unknown_fields_of_each_wire_type_are_copied),
    };
    return cmocka_run_group_tests(tests, scratch_create, scratch_remove);
}
