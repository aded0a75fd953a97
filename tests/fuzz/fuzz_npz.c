/* Any bytes as a .npz file, and its arrays as a model's inputs. A zip's checksum would keep
 * mutations from the arrays, so bytes that start like an array are first packed into a zip. */
#include "pipeline/runner/ort_api.h"
#include "pipeline/samples/npz.h"
#include "tests/fuzz/harness.h"

#include <archive.h>
#include <archive_entry.h>
#include <locale.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define FILE_NAME "input.npz"

enum { MAX_BYTES = 1 << 20 };

static void write_as_is(const uint8_t *data, size_t size)
{
    FILE *file = fopen(FILE_NAME, "wb");
    if (!file || fwrite(data, 1, size, file) != size || fclose(file) != 0)
        abort();
}

static void write_packed(const uint8_t *data, size_t size)
{
    static const char *const names[] = {"x.npy", "half.npy", "flags.npy", "words.npy"};
    struct archive *zip = archive_write_new();
    struct archive_entry *entry = archive_entry_new();

    archive_write_set_format_zip(zip);
    archive_write_zip_set_compression_store(zip);
    archive_write_set_bytes_in_last_block(zip, 1);
    archive_write_open_filename(zip, FILE_NAME);
    archive_entry_set_filetype(entry, AE_IFREG);
    archive_entry_set_size(entry, (la_int64_t)size);
    for (size_t i = 0; i <= size % COUNT(names); i++) {
        archive_entry_set_pathname(entry, names[i]);
        if (archive_write_header(zip, entry) != ARCHIVE_OK ||
            archive_write_data(zip, data, size) != (la_ssize_t)size)
            abort();
    }
    archive_entry_free(entry);
    archive_write_free(zip);
}

/* It also reads every element, for the sanitizer to see. */
static void expect_whole(const OnnxfuseTensor *tensor)
{
    size_t count = 1, size = onnxfuse_number_size(tensor->type);
    volatile size_t sum = 0;

    for (size_t axis = 0; axis < tensor->rank; axis++)
        count *= (size_t)tensor->dims[axis];
    if (size && tensor->bytes != count * size)
        abort();
    for (size_t i = 0; i < tensor->bytes; i++)
        sum += ((const uint8_t *)tensor->data)[i];
    for (size_t i = 0; tensor->type == TYPE_STRING && i < count; i++)
        sum += strlen(((const char *const *)tensor->data)[i]);
    (void)sum;
}

static bool take_feed(void *context, const OnnxfuseFeed *feed)
{
    (void)context;
    for (size_t i = 0; i < feed->n_inputs; i++)
        expect_whole(feed->inputs[i]);
    return true;
}

static void feed_model(void *sample, const OnnxfuseSignature *signature)
{
    OnnxfuseError error = {0};

    if (onnxfuse_feed_sample(signature, sample, take_feed, NULL, &error) == ONNXFUSE_OK &&
        onnxfuse_rate_sample(signature, sample) < ONNXFUSE_FIT_LOOSE)
        abort();
    expect_clean(&error);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    Problem problem = {0};
    Npz npz;

    setlocale(LC_CTYPE, "C.UTF-8");
    remove(FILE_NAME); /* ext4 flushes a file that is overwritten */
    (size && *data == 0x93 ? write_packed : write_as_is)(data, size);
    bool ok = npz_read(FILE_NAME, MAX_BYTES, &npz, &problem);
    for (size_t i = 0; ok && i < npz.count; i++)
        if (!npz.arrays[i].fault)
            expect_whole(&npz.arrays[i].tensor);
    if (ok ? onnxfuse_read_signature(&(OnnxfuseJob){.input = "takes-arrays.onnx"}, feed_model,
                                     &(OnnxfuseSample){"", npz.arrays, npz.count},
                                     &(OnnxfuseError){0}) != ONNXFUSE_OK
           : problem.code == PROBLEM_INTERNAL_ERROR)
        abort();
    npz_free(&npz);
    return 0;
}
