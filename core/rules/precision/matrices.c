#include "rules/precision/matrices.h"

#include "rules/precision/digits.h"
#include "rules/precision/downstream.h"
#include "rules/precision/layers.h"
#include "rules/precision/range.h"

#define MAX_LOOK_BACK 4

static const char *const role_names[] = {[ROLE_EMBEDDING] = "embedding",
                                         [ROLE_HIDDEN] = "hidden",
                                         [ROLE_NARROWING] = "narrowing",
                                         [ROLE_ATTENTION] = "attention",
                                         [ROLE_HEAD] = "head"};

typedef struct {
    Matrices matrices;
    Map known; /* a tensor and an axis to their Matrix */
    bool is_taken;
} Survey;

static const Tensor *whole_of(const WeightReading *reading)
{
    return reading->stack ? reading->stack : reading->tensor;
}

static void **slot_of(Match *m, Survey *survey, const WeightReading *reading)
{
    const uintptr_t key[] = {(uintptr_t)whole_of(reading), (uintptr_t)reading->axis};
    return map_slot(m->job, &survey->known, key, sizeof key);
}

static float largest_weight(Match *m, const WeightReading *reading)
{
    return magnitude_of(m, tensor_cast(whole_of(reading), DT_FLOAT));
}

/* A row's scale would be all for its fill. One that is not finite is told of elsewhere. */
static bool need_no_fill(Match *m, const WeightReading *reading)
{
    float largest = largest_weight(m, reading);
    return !(largest >= HUGE_FROM && largest < LARGEST_WEIGHT) ||
           decline(m, WHY_RANGE, "the table '%.200s' holds a magnitude of %g, as a mask does",
                   value_label(reading->source), largest);
}

/* Angles, and tables of rotations and masks, need their digits. */
static bool read_site(Match *m, const Node *node, int input, WeightReading *reading)
{
    if (!holds_weights(node, input) || !weights_read(m, node, input, reading))
        return false;
    if (reading->is_lookup)
        return need_no_magnifier(m, node) &&
               !(downstream_use(m, node->outputs[0]) &
                 (DOWNSTREAM_ATTENDED | DOWNSTREAM_DELICATE)) &&
               need_no_fill(m, reading);
    if (makes_angles(node))
        return decline(m, WHY_RANGE, "its result is an angle, and would be off by whole radians");
    return need_spare_digits(m, node);
}

static bool only_sites_read(Match *silent, const Value *value, int cuts)
{
    FOR_USES (use, value) {
        const Node *user = use->user;
        WeightReading reading;
        job_tick(silent->job);
        if (read_site(silent, user, (int)(use - user->inputs), &reading))
            continue;
        if (use != user->inputs || !cuts_weights(user) || cuts == MAX_CUTS)
            return false;
        for (int i = 0; i < user->n_outputs; i++) {
            if (user->outputs[i] && !only_sites_read(silent, user->outputs[i], cuts + 1))
                return false;
        }
    }
    return true;
}

static bool stays_stored(Match *silent, const Value *source)
{
    typedef bool StaysStored;
    const StaysStored *known = MEMO_FIND(silent->job_memo, StaysStored, source);
    if (known)
        return *known;
    bool stays = !only_sites_read(silent, source, 0);
    return *MEMO(silent->job, silent->job_memo, StaysStored, source) = stays;
}

/* Choosing or scaling rows on the way leaves the channels in proportion. */
static const Tensor *gamma_before(const Value *x, int64_t channels)
{
    for (int steps = 0; steps < MAX_LOOK_BACK && x->producer; steps++) {
        const Node *node = x->producer;
        const Value *gamma = input_with(node, INPUT_GAIN);
        if (node->outputs[0] != x || static_dim(x, -1) != channels)
            return NULL;
        if (gamma)
            return gamma->type == DT_FLOAT && rank_of(gamma) == 1 &&
                           static_dim(gamma, 0) == channels
                       ? gamma->tensor
                       : NULL;
        bool scales = node->op == OP_Mul && static_count(input_of(node, 1)) == 1;
        if (!scales && !op_has(node->op, MOVES | RESHAPES))
            return NULL;
        x = input_of(node, 0);
    }
    return NULL;
}

static MatrixRole role_of_product(Match *m, const Node *node, const Matrix *matrix)
{
    unsigned uses = downstream_use(m, node->outputs[0]);
    if (node->op == OP_ContribAttention || uses & DOWNSTREAM_ATTENDED)
        return ROLE_ATTENTION;
    if (!(uses & DOWNSTREAM_MULTIPLIED))
        return ROLE_HEAD;
    return matrix->channels > matrix->vectors ? ROLE_NARROWING : ROLE_HIDDEN;
}

static void add_product(Match *m, Matrix *matrix, const Node *node)
{
    const Tensor *gamma = attr_int(node, "transA", 0)
                              ? NULL
                              : gamma_before(input_of(node, MATMUL_X), matrix->channels);
    MatrixRole role = role_of_product(m, node, matrix);
    matrix->gamma = !matrix->is_multiplied || gamma == matrix->gamma ? gamma : NULL;
    matrix->role = MAX(matrix->role, role);
    matrix->is_multiplied = true;
}

/* The integer product has no kernel for float16. */
static const Tensor *widened(const Match *m, const Tensor *tensor)
{
    return m->target->precision == PRECISION_INT8 ? tensor_cast(tensor, DT_FLOAT) : tensor;
}

static Matrix *new_matrix(Match *m, const WeightReading *reading, const Value *weights)
{
    const Tensor *tensor = widened(m, reading->tensor);
    Matrix *matrix = NEW(m->job, Matrix);
    *matrix = (Matrix){tensor,
                       reading->axis,
                       tensor->dims[reading->axis],
                       tensor->dims[!reading->axis],
                       reading->tensor->type,
                       reading->stack,
                       matrix,
                       .is_finite = largest_weight(m, reading) < LARGEST_WEIGHT};
    matrix->listed =
        ledger_list(m, weights->tensor ? weights->tensor : whole_of(reading), reading->source);
    matrix->keep = ledger_keeps_weight(m, matrix->listed);
    if (!matrix->is_finite)
        model_warn(m->model, "the weight '%.200s' is not quantized: it is not all finite",
                   matrix->listed->name);
    return matrix;
}

static Matrix *add_reader(Match *m, Survey *survey, const Node *node, int input,
                          const WeightReading *reading)
{
    void **slot = slot_of(m, survey, reading);
    if (!*slot) {
        *slot = new_matrix(m, reading, input_of(node, input));
        PUSH(m->job, &survey->matrices.all, *slot);
    }
    Matrix *matrix = *slot;
    Keep keep = ledger_keeps_node(m, node);
    matrix->keep = MAX(matrix->keep, keep);
    matrix->stays_stored |= stays_stored(m, reading->source);
    matrix->is_looked_up |= reading->is_lookup;
    if (!reading->is_lookup)
        add_product(m, matrix, node);
    matrix->listed->role = role_names[matrix->role];
    ledger_add_output(m, matrix->listed, node->outputs[0]);
    survey->matrices.has_massive_activations |= is_vocabulary(matrix);
    return matrix;
}

static bool is_residual_sum(const Node *node)
{
    return node->op == OP_Add || node->op == OP_Sum || node->op == OP_SkipLayerNormalization ||
           node->op == OP_SkipSimplifiedLayerNormalization;
}

/* Whether this is a norm whose input also goes on beside it, to be added to again. */
static bool branches_off_stream(const Node *node)
{
    if (!input_with(node, INPUT_GAIN) || node->op == OP_EmbedLayerNormalization)
        return false;
    const Value *stream =
        is_residual_sum(node) ? output_of(node, SKIP_NORM_SUM) : input_of(node, 0);
    for (const Use *use = stream ? stream->uses : NULL; use; use = use->next) {
        if (is_residual_sum(use->user))
            return true;
    }
    return false;
}

static void survey_graph(Match *silent, Survey *survey, const Graph *graph)
{
    FOR_NODES (node, graph) {
        job_tick(silent->job);
        WeightReading reading;
        for (int i = 0; i < node->n_inputs; i++) {
            if (read_site(silent, node, i, &reading))
                add_reader(silent, survey, node, i, &reading);
        }
        if (silent->target->precision == PRECISION_INT8)
            layers_survey(silent, node);
        Matrices *found = &survey->matrices;
        found->has_massive_activations =
            found->has_massive_activations || branches_off_stream(node);
        for (int i = 0; i < node->n_bodies; i++)
            survey_graph(silent, survey, node->bodies[i]);
    }
}

static Survey *survey_of(Match *m)
{
    Survey *survey = MEMO(m->job, m->job_memo, Survey, m->model);
    if (!survey->is_taken) {
        Match silent = *m;
        silent.site = NULL;
        survey->is_taken = true;
        survey_graph(&silent, survey, m->model->graph);
        ledger_warn_of_unknown_names(m);
    }
    return survey;
}

const Matrices *matrices_of(Match *m)
{
    return &survey_of(m)->matrices;
}

Matrix *matrix_at(Match *m, int input)
{
    Survey *survey = survey_of(m);
    WeightReading reading;
    if (!read_site(m, m->root, input, &reading))
        return NULL;
    Matrix *matrix = *slot_of(m, survey, &reading);
    if (!matrix) /* the other rules have only now made it a constant */
        matrix = add_reader(m, survey, m->root, input, &reading);
    if (!matrix->is_finite)
        decline(m, WHY_RANGE, "the weight '%.200s' is not all finite", matrix->listed->name);
    return matrix->is_finite && matrix->keep != KEEP_FLOAT ? matrix : NULL;
}

const Matrix *matrix_unstacked(Match *m, const Matrix *first, int64_t index)
{
    const uintptr_t key[] = {(uintptr_t)first, (uintptr_t)index};
    Matrix *matrix = MEMO(m->job, m->job_memo, Matrix, key);
    *matrix = *first;
    matrix->tensor = widened(m, weights_unstacked(first->stack, index));
    matrix->stack = NULL;
    return matrix;
}
