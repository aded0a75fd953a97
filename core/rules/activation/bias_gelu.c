/* Gelu(x + bias)  =>  BiasGelu(x, bias), or FastGelu(x, bias) for the tanh form */
#include "rewrite/forms.h"
#include "rules/bias.h"
#include "rules/rules.h"

static bool fuse(Match *m, const void *site)
{
    const Biased *sum = site;
    bool uses_tanh = m->root->op == OP_FastGelu || !attr_is(m->root, "approximate", "none", "none");
    claim(m, m->root);
    claim(m, sum->add);
    Node *fused =
        emit_fused(m, uses_tanh ? OP_FastGelu : OP_BiasGelu, IN(sum->x, sum->bias), NO_ATTRS, 1);
    return replace(m, result_of(m), fused->outputs[0]);
}

static const Form forms[] = {{"fused", NULL, fuse, KERNEL_LATE_BIAS}};

static bool rewrite(Match *m)
{
    Biased sum;
    return m->root->n_inputs == 1 && split_bias(m, input_of(m->root, 0), &sum) &&
           take_form(m, (FormChoice){&sum, .operands = IN(sum.x)});
}

const Rule rule_bias_gelu = {
    .name = "bias-gelu",
    .summary = "Fuses a bias into the Gelu after it",
    .stage = STAGE_RESIDUAL,
    .starts = {OP_Gelu, OP_ContribGelu, OP_FastGelu},
    .needs = OP_BiasGelu,
    .rewrite = rewrite,
    FORMS(forms),
};
