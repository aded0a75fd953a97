/* Gather(table, ids) ... x (a copy of the table)'  =>  Gather(table, ids) ... x Transpose(table)
 *
 * A language model's head is often its embedding table, which an exporter stores a second time,
 * transposed. The runtime folds the Transpose when it loads the model. */
#include "rules/rules.h"

/* Tables of one shape that a product's weights are compared with. */
#define MAX_CANDIDATES 4
#define PIECE_BYTES 32768

typedef struct {
    int64_t type, rows, width;
} TableShape;

typedef struct {
    Value *at[MAX_CANDIDATES];
    int count;
} Tables;

/* The small ones are merged, or folded, by their contents already. */
static bool is_large_matrix(const Value *value)
{
    const Tensor *tensor = value->tensor;
    return tensor && tensor->rank == 2 && tensor->bytes > SMALL_TENSOR_BYTES &&
           tensor_can_derive(tensor);
}

static TableShape shape_key(const Tensor *table)
{
    return (TableShape){table->type, table->dims[0], table->dims[1]};
}

static void add_table(Match *m, Value *table)
{
    TableShape shape = shape_key(table->tensor);
    Tables *tables = MEMO(m->job, m->memo, Tables, shape);
    for (int i = 0; i < tables->count; i++) {
        if (tables->at[i] == table)
            return;
    }
    if (tables->count < MAX_CANDIDATES)
        tables->at[tables->count++] = table;
}

static void list_tables(Match *m)
{
    typedef bool TablesListed;
    TablesListed *done = MEMO(m->job, m->memo, TablesListed, m->root->graph);
    if (*done)
        return;
    *done = true;
    FOR_NODES (node, m->root->graph) {
        if (node->op == OP_Gather && is_large_matrix(input_of(node, 0)))
            add_table(m, input_of(node, 0));
    }
}

/* Tile by tile, so that unrelated weights cost one read. */
static bool compare_payloads(Job *job, const Tensor *table, const Tensor *copy)
{
    char piece[PIECE_BYTES];
    size_t tile = tensor_tile_bytes(copy);
    for (uint64_t start = 0; start < copy->bytes; start += tile) {
        size_t size = MIN(tile, copy->bytes - start);
        const char *copied = tensor_peek(copy, start, size);
        job_tick(job);
        for (size_t at = 0; at < size; at += sizeof piece) {
            tensor_read(table, start + at, MIN(sizeof piece, size - at), piece);
            if (memcmp(piece, copied + at, MIN(sizeof piece, size - at)) != 0)
                return false;
        }
    }
    return true;
}

static bool have_same_payload(Match *m, const Tensor *table, const Tensor *copy)
{
    typedef struct {
        bool is_made, found_equal;
    } Comparison;
    const Tensor *pair[] = {table, copy};
    Comparison *comparison = MEMO(m->job, m->job_memo, Comparison, pair);
    if (!comparison->is_made)
        *comparison = (Comparison){true, compare_payloads(m->job, table, copy)};
    return comparison->found_equal;
}

/* The first table that holds what `copy` does, or NULL. */
static Value *find_table(Match *m, const Tensor *copy)
{
    TableShape shape = shape_key(copy);
    const Tables *tables = MEMO_FIND(m->memo, Tables, shape);
    for (int i = 0; tables && i < tables->count; i++) {
        if (tables->at[i]->tensor == copy || have_same_payload(m, tables->at[i]->tensor, copy))
            return tables->at[i];
    }
    return NULL;
}

static bool rewrite(Match *m)
{
    Value *weights = input_of(m->root, 1);
    if (!is_large_matrix(weights))
        return false;
    list_tables(m);
    bool has_table_layout = m->root->op == OP_Gemm && attr_int(m->root, "transB", 0);
    const Tensor *copy =
        has_table_layout ? weights->tensor : tensor_swap_axes(weights->tensor, 0, 1, 2);
    Value *table = tensor_reads_in_slivers(copy) ? NULL : find_table(m, copy);
    if (!table || table == weights)
        return false;
    return replace_input(m, m->root, 1,
                         has_table_layout ? table : emit_transpose(m, table, 2, (int[]){1, 0}));
}

const Rule rule_tied_weights = {
    .name = "tied-weights",
    .summary = "Stores tied embedding and output weights once",
    .stage = STAGE_LOCAL,
    .starts = {OP_MatMul, OP_Gemm},
    .is_cleanup = true,
    .rewrite = rewrite,
};
