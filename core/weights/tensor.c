/* Builds and interns tensors; recipe.c reads them. */
#include "weights/recipe.h"

#include <stdalign.h>

#define MAX_ELEMENTS ((uint64_t)1 << 56)
#define DEEPEST_DERIVATION 6 /* recipes that one rule stacks on a tensor */

bool tensor_count_elements(TensorType type, uint64_t *count)
{
    /* Zero counts as one in the bound, so that no partial product overflows either. */
    uint64_t bound = 1;
    *count = 1;
    for (int i = 0; i < type.rank; i++) {
        if (type.dims[i] < 0 || (uint64_t)type.dims[i] > MAX_ELEMENTS / bound)
            return false;
        bound *= (uint64_t)MAX(type.dims[i], 1);
        *count *= (uint64_t)type.dims[i];
    }
    return true;
}

/* Two lookups: first the type, then the payload or recipe among the tensors of that type. */
static void **interned_slot(TensorPool *pool, TensorType type, uint64_t bytes, const void *identity,
                            size_t identity_size)
{
    const int64_t scalar = 0;
    void **of_shape = map_slot(pool->job, &pool->interned, type.rank ? type.dims : &scalar,
                               (size_t)type.rank * sizeof(int64_t));
    if (!*of_shape)
        *of_shape = NEW(pool->job, Map);
    uint64_t key[2 + SMALL_TENSOR_BYTES / sizeof(uint64_t)];
    key[0] = (uint64_t)type.type;
    key[1] = bytes;
    if (identity_size)
        memcpy(&key[2], identity, identity_size);
    return map_slot(pool->job, *of_shape, key, 2 * sizeof *key + identity_size);
}

static Tensor described(TensorPool *pool, TensorType type, uint64_t bytes, const Recipe *recipe)
{
    Tensor tensor = {.pool = pool,
                     .type = type.type,
                     .rank = type.rank,
                     .dims = type.dims,
                     .bytes = bytes,
                     .recipe = *recipe};
    tensor_count_elements(type, &tensor.count);
    for (int i = 0; i < recipe->n_parts; i++)
        tensor.depth = MAX(tensor.depth, recipe->parts[i]->depth + 1);
    return tensor;
}

static const Tensor *intern(TensorPool *pool, TensorType type, uint64_t bytes, Recipe recipe)
{
    Job *job = pool->job;
    bool small = bytes <= SMALL_TENSOR_BYTES;
    alignas(max_align_t) char payload[SMALL_TENSOR_BYTES];
    if (small) {
        Tensor pending = described(pool, type, bytes, &recipe);
        tensor_read(&pending, 0, bytes, payload);
    }
    void **slot = small ? interned_slot(pool, type, bytes, payload, bytes)
                        : interned_slot(pool, type, bytes, &recipe, sizeof recipe);
    if (*slot)
        return *slot;
    if (small)
        recipe = (Recipe){.kind = RECIPE_MEMORY, .memory = job_copy(job, payload, bytes, 1)};
    type.dims = job_copy(job, type.dims, (size_t)type.rank, sizeof(int64_t));
    Tensor *tensor = NEW(job, Tensor);
    *tensor = described(pool, type, bytes, &recipe);
    tensor->handle = pool->all.count;
    PUSH(job, &pool->all, tensor);
    *slot = tensor;
    return tensor;
}

const Tensor *tensor_from_memory(TensorPool *pool, TensorType type, const void *memory,
                                 uint64_t bytes)
{
    return intern(pool, type, bytes, (Recipe){.kind = RECIPE_MEMORY, .memory = memory});
}

const Tensor *tensor_from_file(TensorPool *pool, TensorType type, const Source *source,
                               uint64_t offset, uint64_t bytes)
{
    return intern(pool, type, bytes,
                  (Recipe){.kind = RECIPE_FILE, .source = source, .offset = offset});
}

const Tensor *tensor_from_numbers(TensorPool *pool, TensorType type, const Number *numbers)
{
    uint64_t count;
    tensor_count_elements(type, &count);
    void *memory = job_alloc(pool->job, count, dtype_size(type.type));
    for (size_t i = 0; i < count; i++)
        number_store(type.type, memory, i, numbers[i]);
    return tensor_from_memory(pool, type, memory, count * dtype_size(type.type));
}

bool tensor_can_derive(const Tensor *tensor)
{
    return dtype_size(tensor->type) && tensor->count &&
           tensor->depth + DEEPEST_DERIVATION <= MAX_RECIPE_DEPTH;
}

static uint64_t span(const Tensor *tensor, int first, int end)
{
    uint64_t count = 1;
    for (int i = first; i < end; i++)
        count *= (uint64_t)tensor->dims[i];
    return count;
}

static int64_t *copy_dims(const Tensor *tensor)
{
    return job_copy(tensor->pool->job, tensor->dims, (size_t)tensor->rank, sizeof(int64_t));
}

const Tensor *tensor_reshape(const Tensor *tensor, int rank, const int64_t *dims)
{
    /* No recipe looks at its own shape, so the same one serves. */
    return intern(tensor->pool, (TensorType){tensor->type, rank, dims}, tensor->bytes,
                  tensor->recipe);
}

const Tensor *tensor_concat(int n_parts, const Tensor *const parts[], int axis)
{
    const Tensor *first = parts[0];
    Recipe recipe = {.kind = RECIPE_CONCAT, .n_parts = n_parts, .rows = span(first, 0, axis)};
    int64_t *dims = copy_dims(first);
    uint64_t bytes = 0;
    dims[axis] = 0;
    for (int i = 0; i < n_parts; i++) {
        recipe.parts[i] = parts[i];
        dims[axis] += parts[i]->dims[axis];
        bytes += parts[i]->bytes;
    }
    return intern(first->pool, (TensorType){first->type, first->rank, dims}, bytes, recipe);
}

const Tensor *tensor_slice(const Tensor *tensor, int axis, int64_t start, int64_t length)
{
    if (length == tensor->dims[axis])
        return tensor;
    uint64_t step = span(tensor, axis + 1, tensor->rank) * dtype_size(tensor->type);
    int64_t *dims = copy_dims(tensor);
    dims[axis] = length;
    TensorType type = {tensor->type, tensor->rank, dims};
    Recipe recipe = {.kind = RECIPE_SLICE,
                     .n_parts = 1,
                     .parts = {tensor},
                     .offset = (uint64_t)start * step,
                     .rows = span(tensor, 0, axis),
                     .run_bytes = (uint64_t)length * step};
    if (recipe.rows == 1 && tensor->recipe.kind == RECIPE_FILE)
        return tensor_from_file(tensor->pool, type, tensor->recipe.source,
                                tensor->recipe.offset + recipe.offset, recipe.run_bytes);
    return tensor_from_recipe(type, recipe);
}

const Tensor *tensor_swap_axes(const Tensor *tensor, int first, int middle, int end)
{
    int64_t *dims = copy_dims(tensor);
    for (int i = first; i < end; i++)
        dims[i] = tensor->dims[first + (i - first + middle - first) % (end - first)];
    Recipe recipe = {.kind = RECIPE_TRANSPOSE,
                     .n_parts = 1,
                     .parts = {tensor},
                     .rows = span(tensor, first, middle),
                     .columns = span(tensor, middle, end),
                     .run_bytes = span(tensor, end, tensor->rank) * dtype_size(tensor->type)};
    if (recipe.rows == 1 || recipe.columns == 1)
        return tensor_reshape(tensor, tensor->rank, dims);
    return intern(tensor->pool, (TensorType){tensor->type, tensor->rank, dims}, tensor->bytes,
                  recipe);
}

const Tensor *tensor_cast(const Tensor *tensor, DType type)
{
    if (type == tensor->type)
        return tensor;
    return intern(tensor->pool, (TensorType){type, tensor->rank, tensor->dims},
                  tensor->count * dtype_size(type),
                  (Recipe){.kind = RECIPE_CAST, .n_parts = 1, .parts = {tensor}});
}

const Tensor *tensor_scale_rows(const Tensor *tensor, const Tensor *factors)
{
    return intern(tensor->pool, tensor_type(tensor), tensor->bytes,
                  (Recipe){.kind = RECIPE_SCALE_ROWS, .n_parts = 2, .parts = {tensor, factors}});
}

const Tensor *tensor_pack_nibbles(const Tensor *tensor, TensorType type)
{
    return intern(tensor->pool, type, (tensor->count + 1) / 2,
                  (Recipe){.kind = RECIPE_NIBBLES, .n_parts = 1, .parts = {tensor}});
}

bool tensor_is_transposed(const Tensor *matrix)
{
    const Recipe *recipe = &matrix->recipe;
    return recipe->kind == RECIPE_TRANSPOSE && recipe->columns == (uint64_t)matrix->dims[0] &&
           recipe->rows == (uint64_t)matrix->dims[1];
}

const Tensor *tensor_transposed(const Tensor *matrix)
{
    const int64_t dims[] = {matrix->dims[1], matrix->dims[0]};
    return tensor_is_transposed(matrix) ? tensor_reshape(matrix->recipe.parts[0], 2, dims)
                                        : tensor_swap_axes(matrix, 0, 1, 2);
}

const Tensor *tensor_from_recipe(TensorType type, Recipe recipe)
{
    uint64_t count;
    tensor_count_elements(type, &count);
    return intern(recipe.parts[0]->pool, type, count * dtype_size(type.type), recipe);
}
