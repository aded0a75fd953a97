/* Constant tensors. A large one is never held in memory: it is a recipe that says how to produce
 * any range of its bytes from the model's files. Tensors are immutable and interned, so equal
 * small tensors and equal recipes are one object, which is stored once. */
#ifndef WEIGHTS_TENSOR_H
#define WEIGHTS_TENSOR_H

#include "base/map.h"
#include "base/vec.h"
#include "weights/dtype.h"
#include "weights/source.h"

/* Payloads up to this size are kept in memory, and never written as external data. */
#define SMALL_TENSOR_BYTES 1024
#define MAX_RECIPE_PARTS 3
#define MAX_RECIPE_DEPTH 14

typedef enum {
    RECIPE_MEMORY,
    RECIPE_FILE,
    RECIPE_TRANSPOSE, /* [outer][rows][columns][run] becomes [outer][columns][rows][run] */
    RECIPE_CONCAT,    /* each of `rows` rows is one row of each part in turn */
    RECIPE_SLICE,     /* `run_bytes` from `offset` in each of the `rows` rows of parts[0] */
    RECIPE_CAST,
    RECIPE_SCALE_ROWS,  /* row r of parts[0] times element r of parts[1] */
    RECIPE_NIBBLES,     /* two bytes of parts[0] in one, the first in the low half */
    RECIPE_CHANNELS,    /* channels.h */
    RECIPE_BASIS,       /* basis.h */
    RECIPE_MIX,         /* mix.h */
    RECIPE_UNSIGNED,    /* signs.h */
    RECIPE_QUANTIZE,    /* quantize.h */
    RECIPE_BALANCE,     /* balance.h */
    RECIPE_BLOCK_CODES, /* these three: blocks.h */
    RECIPE_BLOCK_SCALES,
    RECIPE_BLOCK_ZEROS
} RecipeKind;

typedef struct Tensor Tensor;

/* Compared as bytes, so it has no padding. */
typedef struct {
    RecipeKind kind;
    int n_parts;
    const Tensor *parts[MAX_RECIPE_PARTS];
    const void *memory;
    const Source *source;
    uint64_t offset;
    uint64_t rows, columns, run_bytes;
} Recipe;

typedef struct {
    DType type;
    int rank;
    const int64_t *dims;
} TensorType;

struct Tensor {
    struct TensorPool *pool;
    size_t handle; /* its index in the pool */
    DType type;
    int rank;
    const int64_t *dims;
    uint64_t count, bytes;
    Recipe recipe;
    int depth; /* of the recipe */
};

/* Memory that is reused from one read to the next. */
typedef struct {
    void *bytes;
    size_t size;
} Buffer;

typedef struct TensorPool {
    Job *job;
    Map interned;
    VEC(const Tensor *) all;
    Buffer scratch[MAX_RECIPE_DEPTH + 2]; /* for each depth of a recipe, and one for a survey */
    struct BlockFits *block_fits;         /* kept by blocks.c */
} TensorPool;

static inline TensorType tensor_type(const Tensor *tensor)
{
    return (TensorType){tensor->type, tensor->rank, tensor->dims};
}

/* False if a dimension is negative or the product is beyond any file. */
bool tensor_count_elements(TensorType type, uint64_t *count);

/* `memory` must last as long as the job, unless it is small. */
const Tensor *tensor_from_memory(TensorPool *pool, TensorType type, const void *memory,
                                 uint64_t bytes);
const Tensor *tensor_from_file(TensorPool *pool, TensorType type, const Source *source,
                               uint64_t offset, uint64_t bytes);
const Tensor *tensor_from_numbers(TensorPool *pool, TensorType type, const Number *numbers);

/* The rest need elements of whole bytes, and operands that leave room under MAX_RECIPE_DEPTH. */
bool tensor_can_derive(const Tensor *tensor);
const Tensor *tensor_reshape(const Tensor *tensor, int rank, const int64_t *dims);
const Tensor *tensor_concat(int n_parts, const Tensor *const parts[], int axis);
const Tensor *tensor_slice(const Tensor *tensor, int axis, int64_t start, int64_t length);

/* Moves the axes [first, middle) behind the axes [middle, end). */
const Tensor *tensor_swap_axes(const Tensor *tensor, int first, int middle, int end);

/* These two are for a tensor of a float type. */
const Tensor *tensor_cast(const Tensor *tensor, DType type);
const Tensor *tensor_scale_rows(const Tensor *tensor, const Tensor *factors);

/* Packs uint8 elements under 16 two to a byte. `type` is uint4, or uint8 with half as many. */
const Tensor *tensor_pack_nibbles(const Tensor *tensor, TensorType type);

/* A matrix transposed, with no recipe left if it was a transpose itself. */
const Tensor *tensor_transposed(const Tensor *matrix);

/* Whether the matrix is a transpose, so that tensor_transposed is the cheaper one to read. */
bool tensor_is_transposed(const Tensor *matrix);

/* The size of read that serves this recipe best. */
size_t tensor_tile_bytes(const Tensor *tensor);

/* Whether this transpose is so tall that each of its strips takes a read for every few bytes. */
bool tensor_reads_in_slivers(const Tensor *tensor);
/* Produces a range of the payload, in whole elements. */
void tensor_read(const Tensor *tensor, uint64_t offset, size_t size, void *out);

/* The same into a buffer of the pool, which the next such call reuses. */
const void *tensor_peek(const Tensor *tensor, uint64_t offset, size_t size);

/* A hash of its size and of a few of its bytes. Tensors with equal payloads have the same. */
uint64_t tensor_sample(const Tensor *tensor);

/* The whole payload in memory; the caller has checked that its size is reasonable. */
const void *tensor_bytes(const Tensor *tensor);
Number tensor_number(const Tensor *tensor, uint64_t index);

#endif
