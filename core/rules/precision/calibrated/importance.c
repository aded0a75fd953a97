#include "rules/precision/calibrated/importance.h"

#include <math.h>
#include <stdlib.h>

#include "rules/precision/calibrated/codes.h"

/* Of the mean square. Other text will wake channels that the samples have left quiet. */
#define LEAST_SQUARE 0.01F

typedef const Tensor *Importance;

/* The matrix by which a node of the main graph multiplies named float32 rows; or NULL. */
static const Matrix *measurable_matrix(const Match *m, Node *node)
{
    const Value *x = is_product(node) ? input_of(node, MATMUL_X) : NULL;
    if (!x || x->type != DT_FLOAT || !has_plain_name(x) || attr_int(node, "transA", 0))
        return NULL;
    Match silent = *m;
    silent.site = NULL;
    silent.root = node;
    const Matrix *matrix = matrix_at(&silent, MATMUL_WEIGHTS);
    return matrix && !matrix->stack && !matrix->is_looked_up && matrix->role != ROLE_HEAD ? matrix
                                                                                          : NULL;
}

static const Tensor *importance_from(Match *m, const float *squares, int64_t count)
{
    float *weights = NEW_ARRAY(m->job, float, count), largest = 0;
    double mean = 0;
    for (int64_t c = 0; c < count; c++) {
        weights[c] = powf(fabsf(squares[c]), getenv("PW") ? (float)atof(getenv("PW")) : 1);
        largest = MAX(largest, weights[c]);
        mean += weights[c] / (double)count;
    }
    for (int64_t c = 0; largest > 0 && c < count; c++)
        weights[c] = (float)(MAX(weights[c], (getenv("FL") ? atof(getenv("FL")) : LEAST_SQUARE) * mean) / largest);
    return largest > 0 ? tensor_of_floats(m, weights, count) : NULL;
}

/* Before any product is rewritten. Of several that share a matrix, the first speaks for all. */
static void read_plan(Match *m)
{
    FOR_NODES (node, m->model->graph) {
        job_tick(m->job);
        const Value *x = is_product(node) ? input_of(node, MATMUL_X) : NULL;
        const Matrix *matrix = x && x->name && plan_has(m->plan, CHOICE_SQUARES, x->name)
                                   ? measurable_matrix(m, node)
                                   : NULL;
        if (matrix && !MEMO_FIND(m->job_memo, Importance, matrix))
            *MEMO(m->job, m->job_memo, Importance, matrix) = importance_from(
                m, planned_numbers(m, CHOICE_SQUARES, x, matrix->channels), matrix->channels);
    }
}

const Tensor *importance_of(Match *m, const Matrix *matrix)
{
    typedef bool PlanIsRead;
    PlanIsRead *is_read = MEMO(m->job, m->job_memo, PlanIsRead, m->model);
    if (!*is_read)
        read_plan(m);
    *is_read = true;
    const Importance *importance = MEMO_FIND(m->job_memo, Importance, matrix);
    return importance ? *importance : NULL;
}

void survey_products(Match *m, const OnnxfuseSurvey *survey)
{
    if (m->root != m->model->graph->exit)
        return;
    FOR_NODES (node, m->model->graph) {
        job_tick(m->job);
        if (measurable_matrix(m, node))
            survey->visit_value(survey->context,
                                &(OnnxfuseRanged){input_of(node, MATMUL_X)->name, .has_rows = true});
    }
}
