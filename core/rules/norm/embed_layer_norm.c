/* LayerNorm(words[ids] + positions[places] + segments[types])  =>  EmbedLayerNormalization */
#include "rewrite/forms.h"
#include "rules/norm/norm.h"
#include "rules/rules.h"

enum { SUM = 1, FIRST, SECOND, THIRD };

/* The table of row numbers below adds 4 bytes a row, which must stay a small share of the row. */
#define NARROWEST_LARGE_TABLE 32
#define SMALL_TABLE_ROWS 1024

typedef struct {
    Value *table, *ids;
} Lookup;

typedef struct {
    const Lookup *words, *places, *types;
} Lookups;

static bool read_lookup(Match *m, const Value *value, Lookup *lookup)
{
    Node *gather = made_by(value, OP_Gather);
    if (!gather || gather->graph != m->root->graph || !input_of(gather, 0)->tensor ||
        rank_of(input_of(gather, 0)) != 2 || normal_axis(attr_int(gather, "axis", 0), 2) != 0)
        return false;
    claim(m, gather);
    *lookup = (Lookup){input_of(gather, 0), input_of(gather, 1)};
    return true;
}

static bool need_table(Match *m, const Lookup *lookup, const Value *sum, bool may_repeat)
{
    const Value *ids = lookup->ids;
    int64_t rows = static_dim(lookup->table, 0), width = static_dim(lookup->table, 1);
    bool repeats = rank_of(ids) == 1 || (rank_of(ids) == 2 && static_dim(ids, 0) == 1);
    bool per_token =
        (rank_of(ids) == 2 && sym_equal(dim_of(ids, 0), dim_of(sum, 0))) || (may_repeat && repeats);
    if (!per_token || !sym_equal(dim_of(ids, -1), dim_of(sum, 1)) || width != static_dim(sum, 2))
        return decline(m, WHY_SHAPE, "'%.200s' is %s, not one index for each token of %s",
                       value_label(ids), shape_format(m->job, &ids->shape),
                       shape_format(m->job, &sum->shape));
    return (rows <= INT32_MAX && (rows <= SMALL_TABLE_ROWS || width >= NARROWEST_LARGE_TABLE)) ||
           decline(m, WHY_SHAPE, "the table '%.200s' is too narrow for its length",
                   value_label(lookup->table));
}

/* The operator takes only int32 and refuses negative ids, which Gather counts from the end. Looking
 * each id up in a table of row numbers narrows it, wraps it and checks its range as Gather did. */
static Value *emit_row_numbers(Match *m, const Lookup *lookup)
{
    if (!lookup->table)
        return NULL;
    int64_t rows = static_dim(lookup->table, 0);
    int32_t *numbers = NEW_ARRAY(m->job, int32_t, rows);
    for (int32_t i = 0; i < rows; i++)
        numbers[i] = i;
    const Tensor *table = tensor_from_memory(&m->model->tensors, (TensorType){DT_INT32, 1, &rows},
                                             numbers, (uint64_t)rows * sizeof *numbers);
    Value *ids = lookup->ids;
    if (rank_of(ids) == 1)
        ids = emit_reshape(m, ids, SHAPE(size_of(m, 1), dim_of(ids, 0)));
    return emit(m, OP_Gather, IN(constant(m, table), ids), NO_ATTRS);
}

static bool fuse(Match *m, const void *site)
{
    const Lookups *lookups = site;
    const Lookup *words = lookups->words, *places = lookups->places, *types = lookups->types;
    Value *sum = m->slot[SUM], *gamma = input_of(m->root, LAYER_NORM_GAMMA),
          *beta = input_of(m->root, LAYER_NORM_BETA);
    if (!need_last_axis_norm(m, m->root) || !need_table(m, words, sum, false) ||
        !need_table(m, places, sum, true) || (types->table && !need_table(m, types, sum, false)))
        return false;
    /* The runtime must know their lengths when it loads the model. */
    if (!need_constant(m, gamma, "scale") || (beta && !need_constant(m, beta, "shift")))
        return false;
    if (!beta)
        beta = constant(
            m, tensor_filled(m, (TensorType){sum->type, 1, &words->table->tensor->dims[1]}, 0));
    Value *ids = emit_row_numbers(m, words), *type_ids = emit_row_numbers(m, types),
          *place_ids = emit_row_numbers(m, places);
    bool sum_goes_on = sum->n_uses > 1;
    /* The runtime insists on the mask output, used or not. */
    Node *fused = emit_fused(
        m, OP_EmbedLayerNormalization,
        IN(ids, type_ids, words->table, places->table, types->table, gamma, beta, NULL, place_ids),
        ATTRS(FLOAT_ATTR("epsilon", attr_float(m->root, "epsilon", 1e-5F))),
        1U | 1U << EMBED_MASK_INDEX | (unsigned)sum_goes_on << EMBED_SUM);
    if (sum_goes_on)
        replace(m, sum, fused->outputs[EMBED_SUM]);
    return replace(m, result_of(m), fused->outputs[0]);
}

static const Form forms[] = {{"fused", NULL, fuse, KERNEL_EMBED_LAYER_NORM}};

/* The three lookups differ only in that one may repeat over the batch; each attempt casts another
 * one in that role. */
static bool rewrite(Match *m)
{
    Lookup lookups[3] = {0};
    int count = m->slot[THIRD] ? 3 : 2;
    for (int i = 0; i < count; i++) {
        if (!read_lookup(m, m->slot[FIRST + i], &lookups[(i + m->attempt) % count]))
            return false;
    }
    Lookups site = {&lookups[0], &lookups[count - 1], &lookups[count == 3 ? 1 : 2]};
    return rank_of(m->slot[SUM]) == 3 &&
           take_form(m, (FormChoice){&site, .operands = IN(m->slot[SUM])});
}

/* clang-format off */
static const Pat pair[]  = CHOICES(OP(Add, VAR(FIRST), VAR(SECOND)));
static const Pat total[] = CHOICES(AS(SUM, Add, ONE_OF(pair), VAR(THIRD)),
                                   AS(SUM, Add, VAR(FIRST), VAR(SECOND)),
                                   AS(SUM, Sum, ONE_OF(pair), VAR(THIRD)),
                                   AS(SUM, Sum, VAR(THIRD), ONE_OF(pair)),
                                   AS(SUM, Sum, VAR(FIRST), VAR(SECOND)));
static const Pat pattern = OP(LayerNormalization, ONE_OF(total));
/* clang-format on */

const Rule rule_embed_layer_norm = {
    .name = "embed-layer-norm",
    .summary = "Fuses embedding lookups and their LayerNorm into EmbedLayerNormalization",
    .stage = STAGE_RESIDUAL,
    .starts = {OP_LayerNormalization},
    .pattern = &pattern,
    .fallbacks = 2,
    .needs = OP_EmbedLayerNormalization,
    .rewrite = rewrite,
    FORMS(forms),
};
