/* How the driver chooses among a rule's forms, and what a Plan and the Outcome say of that. */
#include "io/io.h"
#include "rewrite/driver.h"
#include "rewrite/forms.h"
#include "rules/rules.h"
#include "tests/unit/support.h"

#include <stdio.h>
#include <string.h>

#define BERT FIXTURE("bert.t457-sdpa")
#define BERT_ATTENTION "Softmax float32[a 4 b 8] float32[a 4 8 b] heads=4 head_size=8 padded"

typedef struct {
    Model *model;
    Outcome outcome;
} Rewritten;

/* A choice without a subject is none. */
static Rewritten rewritten(Job *job, RuleSet rules, ProviderId provider, Choice choice)
{
    Model *model = model_load(job, BERT);
    model_import(model);
    Target target = target_new(&providers[provider], PRECISION_KEEP, model->opset);
    Plan plan = {0};
    assert_true(!choice.subject || plan_add(&plan, choice));
    rules.target = &target;
    rules.plan = &plan;
    Rewritten result = {model, rewrite_model(model, &rules)};
    plan_free(&plan);
    return result;
}

static Rewritten bert_with(Job *job, ProviderId provider, Choice choice)
{
    return rewritten(job, (RuleSet){all_rules, .n_rules = RULE_COUNT}, provider, choice);
}

static const SiteGroup *group_of(const Rewritten *result, const char *rule)
{
    for (size_t i = 0; i < result->outcome.groups.count; i++) {
        if (strcmp(result->outcome.groups.at[i].rule->name, rule) == 0)
            return &result->outcome.groups.at[i];
    }
    return NULL;
}

static void assert_group(const SiteGroup *group, uint64_t n_sites, const char *taken,
                         const char *forms)
{
    char names[128] = "";
    assert_non_null(group);
    for (size_t i = 0; i < group->forms.count; i++)
        snprintf(names + strlen(names), sizeof names - strlen(names), "%s%s", i ? " " : "",
                 group->forms.at[i].name);
    assert_int_equal(group->n_sites, n_sites);
    assert_string_equal(group->taken, taken);
    assert_string_equal(names, forms);
}

static void like_sites_make_one_group(Model *empty)
{
    Rewritten result = bert_with(empty->job, PROVIDER_CPU, (Choice){0});
    const SiteGroup *norms = group_of(&result, "skip-layer-norm");
    assert_group(group_of(&result, "attention"), 2, "multi_head", "packed multi_head none");
    assert_string_equal(group_of(&result, "attention")->key, BERT_ATTENTION);
    assert_group(group_of(&result, "idle-mask"), 2, "none", "branched none");
    assert_group(norms, 5, "none", "fused none");
    assert_true(norms->forms.at[0].seconds > 2 * norms->forms.at[1].seconds);
    assert_true(norms->forms.at[1].seconds > 0);
}

static void a_target_without_rates_takes_the_first_form(Model *empty)
{
    Rewritten result = bert_with(empty->job, PROVIDER_CUDA, (Choice){0});
    assert_group(group_of(&result, "attention"), 2, "packed", "packed multi_head none");
    assert_true(group_of(&result, "attention")->forms.at[0].seconds == 0);
}

static void a_plan_can_pick_each_listed_form(Model *empty)
{
    Rewritten usual = bert_with(empty->job, PROVIDER_CPU, (Choice){0});
    for (size_t i = 0; i < usual.outcome.groups.count; i++) {
        const SiteGroup *group = &usual.outcome.groups.at[i];
        for (size_t k = 0; k < group->forms.count; k++) {
            Choice choice = {CHOICE_FORM, group->rule->name, group->key, group->forms.at[k].name};
            Rewritten planned = bert_with(empty->job, PROVIDER_CPU, choice);
            const SiteGroup *same = group_of(&planned, choice.subject);
            assert_string_equal(same->key, choice.group);
            assert_string_equal(same->taken, choice.form);
            assert_int_equal(same->forms.at[k].n_sites, group->n_sites);
            assert_int_equal(planned.model->warnings.count, 0);
        }
    }
}

static void a_planned_form_reaches_the_graph(Model *empty)
{
    Choice choice = {CHOICE_FORM, "attention", BERT_ATTENTION, FORM_NONE};
    assert_int_equal(bert_with(empty->job, PROVIDER_CPU, choice).model->n_nodes_of[OP_Softmax], 2);
    choice.form = "packed";
    assert_int_equal(
        bert_with(empty->job, PROVIDER_CPU, choice).model->n_nodes_of[OP_ContribAttention], 2);
}

static void a_form_that_does_not_fit_falls_back_with_one_warning(Model *empty)
{
    static const char *const forms[] = {"grouped_query", "no such form"};
    for (size_t i = 0; i < COUNT_OF(forms); i++) {
        Choice choice = {CHOICE_FORM, "attention", BERT_ATTENTION, forms[i]};
        Rewritten result = bert_with(empty->job, PROVIDER_CPU, choice);
        assert_string_equal(group_of(&result, "attention")->taken, "multi_head");
        assert_int_equal(result.model->warnings.count, 1);
        assert_non_null(strstr(result.model->warnings.at[0], forms[i]));
    }
}

static void an_avoided_form_is_not_listed(Model *empty)
{
    Rewritten result =
        bert_with(empty->job, PROVIDER_CUDA, (Choice){CHOICE_AVOID, .subject = "packed"});
    assert_group(group_of(&result, "attention"), 2, "multi_head", "multi_head none");
}

/* A rule that does not keep the result: each form puts some steps in a Softmax's place. */
static bool emit_steps(Match *m, int count)
{
    Value *value = input_of(m->root, 0);
    while (count--)
        value = emit_unary(m, OP_Sin, value);
    return replace(m, result_of(m), fused_as(m, value));
}

static bool emit_two(Match *m, const void *site)
{
    (void)site;
    return emit_steps(m, 2);
}

static bool emit_one(Match *m, const void *site)
{
    (void)site;
    return emit_steps(m, 1);
}

static bool take_any(Match *m)
{
    return take_form(m, (FormChoice){.operands = IN(result_of(m))});
}

static uint64_t count_steps(Job *job, size_t n_forms, bool forced)
{
    static const Form forms[] = {{"two", .emit = emit_two}, {"one", .emit = emit_one}};
    const Rule rule = {.name = "steps",
                       .stage = STAGE_LOCAL,
                       .starts = {OP_Softmax},
                       .rewrite = take_any,
                       .forms = forms,
                       .n_forms = n_forms};
    Choice choice = {CHOICE_FORCE, .subject = forced ? rule.name : NULL};
    RuleSet rules = {(const Rule *[]){&rule}, .n_rules = 1};
    return rewritten(job, rules, PROVIDER_CPU, choice).model->n_nodes_of[OP_Sin];
}

static void the_emitted_work_decides_unless_the_rule_is_forced(Model *empty)
{
    assert_int_equal(count_steps(empty->job, 1, false), 0);
    assert_int_equal(count_steps(empty->job, 2, false), 2);
    assert_int_equal(count_steps(empty->job, 2, true), 4);
}

static void every_table_of_forms_can_be_named_in_a_plan(void **state)
{
    (void)state;
    for (int i = 0; i < RULE_COUNT; i++) {
        const Rule *rule = all_rules[i];
        assert_true(rule->n_forms <= MAX_FORMS);
        for (size_t k = 0; k < rule->n_forms; k++) {
            assert_string_not_equal(rule->forms[k].name, FORM_NONE);
            for (size_t other = 0; other < k; other++)
                assert_string_not_equal(rule->forms[k].name, rule->forms[other].name);
        }
    }
}

static void every_class_has_every_rate(void **state)
{
    (void)state;
    for (Unit unit = 0; unit < UNIT_COUNT; unit++) {
        Work work = {0};
        work.of[unit] = 1;
        FOR_CELLS (class, size)
            assert_true(work_cost(work).nanoseconds[class][size] > 0);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        MODEL_TEST(like_sites_make_one_group),
        MODEL_TEST(a_target_without_rates_takes_the_first_form),
        MODEL_TEST(a_plan_can_pick_each_listed_form),
        MODEL_TEST(a_planned_form_reaches_the_graph),
        MODEL_TEST(a_form_that_does_not_fit_falls_back_with_one_warning),
        MODEL_TEST(an_avoided_form_is_not_listed),
        MODEL_TEST(the_emitted_work_decides_unless_the_rule_is_forced),
        cmocka_unit_test(every_table_of_forms_can_be_named_in_a_plan),
        cmocka_unit_test(every_class_has_every_rate),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
