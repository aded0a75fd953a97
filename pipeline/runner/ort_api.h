/* The part of ONNX Runtime's C interface that verification uses. The library exports one table of
 * functions, to which releases only append; each entry here has its place in that table. */
#ifndef PIPELINE_RUNNER_ORT_API_H
#define PIPELINE_RUNNER_ORT_API_H

#include <stddef.h>
#include <stdint.h>

enum { ORT_API_VERSION = 11 }; /* release 1.11, the first with all the entries below */
enum { ORT_LOG_FATAL = 4, ORT_NOT_IMPLEMENTED = 9 };
enum { ORT_KIND_ABSENT, ORT_KIND_TENSOR, ORT_KIND_SEQUENCE, ORT_KIND_MAP };

/* Element types, as ONNX numbers them. */
enum {
    TYPE_FLOAT = 1,
    TYPE_UINT8,
    TYPE_INT8,
    TYPE_UINT16,
    TYPE_INT16,
    TYPE_INT32,
    TYPE_INT64,
    TYPE_STRING,
    TYPE_BOOL,
    TYPE_FLOAT16,
    TYPE_DOUBLE,
    TYPE_UINT32,
    TYPE_UINT64,
    TYPE_BFLOAT16 = 16
};

typedef struct OrtAllocator OrtAllocator;
typedef struct OrtCudaOptions OrtCudaOptions;
typedef struct OrtEnv OrtEnv;
typedef struct OrtMemoryInfo OrtMemoryInfo;
typedef struct OrtRunOptions OrtRunOptions;
typedef struct OrtSession OrtSession;
typedef struct OrtSessionOptions OrtSessionOptions;
typedef struct OrtShape OrtShape;
typedef struct OrtStatus OrtStatus; /* NULL is success */
typedef struct OrtThreading OrtThreading;
typedef struct OrtValue OrtValue;

typedef void (*OrtEntry)(void);

/* What the exported OrtGetApiBase() returns. */
typedef struct {
    const OrtEntry *(*GetApi)(uint32_t version);
    const char *(*GetVersionString)(void);
} OrtApiBase;

/* clang-format off */
#define ORT_ENTRIES(ENTRY) \
    ENTRY(1, int, GetErrorCode, const OrtStatus *) \
    ENTRY(2, const char *, GetErrorMessage, const OrtStatus *) \
    ENTRY(6, OrtStatus *, DisableTelemetryEvents, const OrtEnv *) \
    ENTRY(7, OrtStatus *, CreateSession, const OrtEnv *, const char *path, \
          const OrtSessionOptions *, OrtSession **) \
    ENTRY(9, OrtStatus *, Run, OrtSession *, const OrtRunOptions *, \
          const char *const *input_names, const OrtValue *const *inputs, size_t, \
          const char *const *output_names, size_t, OrtValue **outputs) \
    ENTRY(10, OrtStatus *, CreateSessionOptions, OrtSessionOptions **) \
    ENTRY(31, OrtStatus *, SessionGetOutputCount, const OrtSession *, size_t *) \
    ENTRY(37, OrtStatus *, SessionGetOutputName, const OrtSession *, size_t, OrtAllocator *, \
          char **) \
    ENTRY(39, OrtStatus *, CreateRunOptions, OrtRunOptions **) \
    ENTRY(46, OrtStatus *, RunOptionsSetTerminate, OrtRunOptions *) \
    ENTRY(48, OrtStatus *, CreateTensorAsOrtValue, OrtAllocator *, const int64_t *dims, \
          size_t rank, int type, OrtValue **) \
    ENTRY(49, OrtStatus *, CreateTensorWithDataAsOrtValue, const OrtMemoryInfo *, void *data, \
          size_t bytes, const int64_t *dims, size_t rank, int type, OrtValue **) \
    ENTRY(51, OrtStatus *, GetTensorMutableData, OrtValue *, void **) \
    ENTRY(52, OrtStatus *, FillStringTensor, OrtValue *, const char *const *, size_t) \
    ENTRY(60, OrtStatus *, GetTensorElementType, const OrtShape *, int *) \
    ENTRY(61, OrtStatus *, GetDimensionsCount, const OrtShape *, size_t *) \
    ENTRY(62, OrtStatus *, GetDimensions, const OrtShape *, int64_t *, size_t) \
    ENTRY(64, OrtStatus *, GetTensorShapeElementCount, const OrtShape *, size_t *) \
    ENTRY(65, OrtStatus *, GetTensorTypeAndShape, const OrtValue *, OrtShape **) \
    ENTRY(67, OrtStatus *, GetValueType, const OrtValue *, int *kind) \
    ENTRY(77, OrtStatus *, AllocatorGetInfo, const OrtAllocator *, const OrtMemoryInfo **) \
    ENTRY(78, OrtStatus *, GetAllocatorWithDefaultOptions, OrtAllocator **) \
    ENTRY(80, OrtStatus *, GetValue, const OrtValue *, int index, OrtAllocator *, OrtValue **) \
    ENTRY(81, OrtStatus *, GetValueCount, const OrtValue *, size_t *) \
    ENTRY(82, OrtStatus *, CreateValue, const OrtValue *const *, size_t, int kind, OrtValue **) \
    ENTRY(93, void, ReleaseStatus, OrtStatus *) \
    ENTRY(95, void, ReleaseSession, OrtSession *) \
    ENTRY(96, void, ReleaseValue, OrtValue *) \
    ENTRY(99, void, ReleaseTensorTypeAndShapeInfo, OrtShape *) \
    ENTRY(119, OrtStatus *, CreateEnvWithGlobalThreadPools, int log_level, const char *log_id, \
          const OrtThreading *, OrtEnv **) \
    ENTRY(120, OrtStatus *, DisablePerSessionThreads, OrtSessionOptions *) \
    ENTRY(121, OrtStatus *, CreateThreadingOptions, OrtThreading **) \
    ENTRY(127, OrtStatus *, GetStringTensorElementLength, const OrtValue *, size_t index, \
          size_t *) \
    ENTRY(128, OrtStatus *, GetStringTensorElement, const OrtValue *, size_t length, \
          size_t index, void *) \
    ENTRY(147, OrtStatus *, SetGlobalIntraOpNumThreads, OrtThreading *, int) \
    ENTRY(149, OrtStatus *, SetGlobalSpinControl, OrtThreading *, int allow_spinning) \
    ENTRY(192, OrtStatus *, HasValue, const OrtValue *, int *) \
    ENTRY(204, OrtStatus *, SessionOptionsAppendExecutionProvider_CUDA_V2, OrtSessionOptions *, \
          const OrtCudaOptions *) \
    ENTRY(205, OrtStatus *, CreateCUDAProviderOptions, OrtCudaOptions **)
/* clang-format on */

typedef struct {
#define ORT_MEMBER(place, result, name, ...) \
    result (*name)(__VA_ARGS__); /* NOLINT(bugprone-macro-parentheses) */
    ORT_ENTRIES(ORT_MEMBER)
#undef ORT_MEMBER
} OrtApi;

/* RunOptionsEnableProfiling, which release 1.25 added. */
enum { ORT_PROFILING_VERSION = 25, ORT_PROFILING_PLACE = 415 };
typedef OrtStatus *(*OrtEnableProfiling)(OrtRunOptions *, const char *file_prefix);

#endif
