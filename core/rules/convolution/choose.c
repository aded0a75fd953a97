/* Choosing a convolution's form: by its cost, within the growth that is allowed, and where it keeps
 * the promise. A site that would not gain is passed over without a word, as most are. */
#include "rules/convolution/convolution.h"

#include <math.h>

#include "rules/convolution/spread.h"
#include "rules/precision/downstream.h"
#include "weights/survey.h"

typedef struct Account {
    Match *m;
    uint64_t allowance;
    int64_t planes; /* of the form that was staged last */
    bool overdrawn; /* some form was over the allowance */
} Account;

void account_for(Match *m, const Convolution *conv, int n_nodes, int64_t planes)
{
    Account *account = conv->account;
    double bytes = (double)conv->weights->bytes / (double)conv->n_taps * (double)planes;
    /* The blocks of a whole batch make one product, and the tiles one for each image. */
    Shape readings = conv->kind == KIND_LINE ? (Shape){0} : SHAPE(dim_of(conv->x, 0));
    add_hidden_cost(m, repeated_cost(readings, (Work){.of[UNIT_FILTER_BYTE] = bytes}));
    /* Starting a node takes about as long as starting a branch. */
    add_hidden_cost(m, work_cost((Work){.of[UNIT_BRANCH] = n_nodes}));
    account->planes = planes;
    if (growth_of(conv, planes) > account->allowance) {
        account->overdrawn = true;
        spoil(m);
    }
}

/* What speaks against tiles here, as the end of a sentence; or NULL. */
static const char *hazard_of(Match *m, const Convolution *conv)
{
    Spread spread = spread_at(m->job_memo, conv->node);
    unsigned uses = downstream_use(m, conv->node->outputs[0]);
    if (spread.hides_faults)
        return "a NaN or an infinity of its input, which the model may crop or mask further on";
    if (uses & DOWNSTREAM_LOGGED)
        return "rounding errors from large values to small ones, which reach a Log";
    if (uses & (DOWNSTREAM_ROUNDED | DOWNSTREAM_SIZES))
        return "rounding errors from large values to small ones, which decide an integer or a size";
    if (spread.moves_phases)
        return "rounding errors from large values to small ones, which become a phase";
    if (spread.magnifies_silence)
        return "rounding errors from large values to zeros, which are normalized or compared";
    if (spread.roughens_flats)
        return "rounding errors unevenly over equal values, which are ranked or normalized";
    if (spread.fears_outliers && conv->kind != KIND_LINE) /* which has lone blocks for them */
        return "rounding errors from an outlier of its input, such as -9999 for no data, to values "
               "that are later bounded or normalized";
    return NULL;
}

bool may_spread(const Match *m, const void *site)
{
    (void)m;
    const Convolution *conv = site;
    return !hazard_of(conv->account->m, conv);
}

bool transforms_filters(const Target *target)
{
    return target->transforms_filters;
}

bool transforms_expanded_filters(const Target *target)
{
    return target->transforms_filters ||
           (target->precision == PRECISION_INT8 && !target->provider->is_standard);
}

bool is_stored_for(const Target *target, const Convolution *conv)
{
    return conv->is_expanded == (target->precision == PRECISION_INT8);
}

bool can_reshape_convolution(const Match *m, int64_t least_opset)
{
    /* Before opset 14 a Reshape cannot give an empty batch. */
    return m->model->opset >= least_opset &&
           (m->model->opset >= 14 || sym_surely_nonzero(dim_of(input_of(m->root, CONV_X), 0)));
}

bool saves_more_in_blocks(Match *m)
{
    enum { FEWEST_TAPS = 7 }; /* from which blocks need a third of the multiplications */
    Convolution conv = convolution_of(m->root);
    return conv.kind == KIND_LINE && conv.n_taps >= FEWEST_TAPS && m->target->max_growth &&
           can_reshape_convolution(m, op_table[OP_Range].since) && !hazard_of(m, &conv);
}

bool has_finite_weights(const Node *layer)
{
    return isfinite(tensor_magnitude(filters_of(input_of(layer, CONV_WEIGHTS))));
}

bool take_form_quietly(Match *m, const void *site, const char *variant)
{
    Node *named = m->site;
    /* Sizes that only a run knows are letters in a group's key, but 8 * length is not length. */
    double n_outputs = usual_count(&REPORTED_SIZES, result_of(m));
    FormChoice choice = {site, IN(input_of(m->root, CONV_X), input_of(m->root, CONV_WEIGHTS)),
                         .variant = job_format(m->job, "%soutputs=%.0f", variant, n_outputs)};
    m->site = NULL;
    bool taken = take_form(m, choice);
    m->site = named;
    return taken;
}

static bool take_quietly(Match *m, const Convolution *conv)
{
    const char *variant = job_format(
        m->job, "dilation=%lld blocked=%d %s", (long long)conv->along[0].dilation,
        conv->comes_blocked + conv->stays_blocked, conv->fears_outliers ? "outliers " : "");
    return take_form_quietly(m, conv, variant);
}

/* Stages the form once more without a limit, to speak up only if it would have been taken. */
static bool decline_growth(Match *m, const Convolution *conv)
{
    conv->account->allowance = UINT64_MAX;
    if (!take_quietly(m, conv) || hazard_of(m, conv))
        return false;
    decline(m, WHY_NOT_PROFITABLE, "its transformed weights do not fit into max_growth");
    return advise(m, "raise max_growth, if the model may take more memory");
}

bool rewrite_convolution(Match *m, ConvolutionKind kind)
{
    Convolution conv = convolution_of(m->root);
    if (conv.kind != kind || !can_reshape_convolution(m, op_table[OP_Range].since))
        return false;
    if (!is_stored_for(m->target, &conv))
        return false;
    Account account = {m, .allowance = growth_allowance(m)};
    conv.account = &account;
    conv.fears_outliers = conv.kind == KIND_LINE && spread_at(m->job_memo, m->root).fears_outliers;
    if (!take_quietly(m, &conv))
        return account.overdrawn && decline_growth(m, &conv);
    const char *hazard = kind == KIND_UPSAMPLED ? NULL : hazard_of(m, &conv);
    if (hazard)
        return decline(m, WHY_INEXACT, "its faster form would spread %s", hazard) ||
               advise(m, "nothing needs to change: this Conv runs as it did");
    if (!has_finite_weights(m->root))
        return decline(m, WHY_INEXACT, "its faster form would spread a weight that is not finite");
    record_growth(m, &conv, account.planes);
    return true;
}
