/* Symbolic integers: their arithmetic, and what may be learned about them. */
#include "facts/symbols.h"
#include "tests/unit/support.h"

#define NAMED(name) sym_named(model->symbols, name)
#define INT(value) sym_int(model->symbols, value)

static void equal_polynomials_are_one_pointer(Model *model)
{
    const Sym *a = NAMED("a"), *b = NAMED("b");
    assert_ptr_equal(sym_mul(sym_add(a, b), sym_sub(a, b)), sym_sub(sym_mul(a, a), sym_mul(b, b)));
    assert_ptr_equal(sym_sub(sym_plus(a, 5000), a), INT(5000));
    assert_ptr_equal(sym_floor_div(sym_plus(a, 1), 2),
                     sym_plus(sym_floor_div(sym_plus(a, -1), 2), 1));
    assert_ptr_equal(sym_min(a, b), sym_min(b, a));
    assert_string_equal(sym_format(sym_plus(sym_times(a, 4), -1)), "4*a-1");
}

static void what_is_too_large_is_unknown(Model *model)
{
    const Sym *a = NAMED("a"), *power = a, *sum = a;
    for (int i = 1; i < MAX_DEGREE; i++)
        power = sym_mul(power, a);
    for (int i = 1; i < MAX_TERMS; i++)
        sum = sym_add(sum, sym_opaque(model->symbols, model, i));
    assert_non_null(power);
    assert_non_null(sum);
    assert_null(sym_mul(power, a));
    assert_null(sym_plus(sum, 1));
    assert_null(sym_plus(INT(INT64_MAX), 1));
    assert_null(sym_times(INT(INT64_MIN), -1));
    assert_null(sym_quotient(INT(INT64_MIN), INT(-1)));
    assert_false(sym_equal(NULL, NULL));
}

static void a_quotient_is_exact_or_unknown(Model *model)
{
    const Sym *batch = NAMED("batch"), *total = sym_add(NAMED("past"), NAMED("length"));
    assert_ptr_equal(sym_quotient(sym_times(sym_mul(batch, total), 8), sym_times(total, 2)),
                     sym_times(batch, 4));
    assert_null(sym_quotient(total, NAMED("past")));
    assert_null(sym_quotient(sym_times(batch, 3), INT(2)));
    assert_null(sym_quotient(batch, INT(0)));
}

/* An expression, and its value where the atoms have the sizes that the test chose. */
typedef struct {
    const Sym *sym;
    int64_t value;
} Known;

enum { N_ATOMS = 3 };

static int64_t floor_div(int64_t a, int64_t b)
{
    return a / b - (a % b < 0);
}

static Known random_expression(Model *model, const Known atoms[N_ATOMS], int depth)
{
    int64_t number = random_between(-3, 4), divisor = random_between(1, 4);
    if (!depth)
        return random_between(0, 2) ? atoms[random_between(0, N_ATOMS - 1)]
                                    : (Known){INT(number), number};
    Known a = random_expression(model, atoms, depth - 1);
    Known b = random_expression(model, atoms, (int)random_between(0, depth - 1));
    switch (random_between(0, 5)) {
    case 0: return (Known){sym_add(a.sym, b.sym), a.value + b.value};
    case 1: return (Known){sym_sub(a.sym, b.sym), a.value - b.value};
    case 2: return (Known){sym_mul(a.sym, b.sym), a.value * b.value};
    case 3: return (Known){sym_floor_div(a.sym, divisor), floor_div(a.value, divisor)};
    case 4: return (Known){sym_min(a.sym, b.sym), MIN(a.value, b.value)};
    default: return (Known){sym_max(a.sym, b.sym), MAX(a.value, b.value)};
    }
}

static void assert_nothing_false_is_proved(Known a, Known b)
{
    assert_true(sym_low(a.sym) <= a.value && a.value <= sym_high(a.sym));
    assert_true(!sym_equal(a.sym, b.sym) || a.value == b.value);
    assert_true(!sym_no_larger(a.sym, b.sym) || a.value <= b.value);
    assert_true(!sym_presumed_nonzero(a.sym) || a.value > 0);
}

static void true_assumptions_never_prove_a_falsehood(Model *model)
{
    uint64_t lessons = 0;
    symbols_learn(model->symbols, true);
    for (int round = 0; round < 2000; round++) {
        Known atoms[N_ATOMS], known[8];
        symbols_forget(model->symbols);
        for (int i = 0; i < N_ATOMS; i++) {
            atoms[i] = (Known){sym_opaque(model->symbols, model, i), random_between(0, 4)};
            if (atoms[i].value && random_between(0, 1))
                sym_presume(atoms[i].sym, PRESUMED_LENGTH);
        }
        for (size_t i = 0; i < COUNT_OF(known); i++) {
            known[i] = random_expression(model, atoms, (int)random_between(0, 3));
            const Known *earlier = &known[random_between(0, (int64_t)i)];
            if (earlier->value == known[i].value)
                sym_assume_equal(earlier->sym, known[i].sym);
            else if (known[i].value > 0)
                sym_assume_positive(known[i].sym);
        }
        for (size_t i = 0; i < COUNT_OF(known) * COUNT_OF(known); i++)
            assert_nothing_false_is_proved(known[i / COUNT_OF(known)], known[i % COUNT_OF(known)]);
        lessons = symbols_lessons(model->symbols);
    }
    assert_true(lessons > 1000);
}

static void assumptions_count_only_while_learning(Model *model)
{
    const Sym *total = NAMED("total"), *sum = sym_add(NAMED("past"), NAMED("length"));
    sym_assume_equal(total, sum);
    assert_false(sym_equal(total, sum));
    symbols_learn(model->symbols, true);
    sym_assume_equal(total, sum);
    assert_ptr_equal(sym_resolve(total), sum);
    assert_true(sym_no_larger(NAMED("past"), total));
}

static void only_a_nonzero_factor_cancels(Model *model)
{
    const Sym *a = NAMED("a"), *b = NAMED("b"), *factor = NAMED("factor");
    symbols_learn(model->symbols, true);
    sym_assume_equal(sym_mul(factor, a), sym_mul(factor, b));
    assert_false(sym_equal(a, b));
    sym_assume_positive(factor);
    sym_assume_equal(sym_mul(factor, a), sym_mul(factor, b));
    assert_true(sym_equal(a, b));
}

static void a_broadcast_unifies_only_sizes_that_cannot_be_one(Model *model)
{
    const Sym *a = NAMED("a"), *b = NAMED("b");
    symbols_learn(model->symbols, true);
    const Sym *both = sym_broadcast(a, b);
    assert_false(sym_equal(both, a) || sym_equal(both, b) || sym_equal(a, b));
    assert_ptr_equal(sym_broadcast(both, a), both);
    assert_ptr_equal(sym_broadcast(a, INT(7)), INT(7));
    assert_false(sym_equal(a, INT(7)));
    sym_broadcast(sym_plus(a, 2), INT(7));
    assert_true(sym_equal(a, INT(5)));
}

static void a_body_keeps_its_lessons_to_itself(Model *model)
{
    Graph *body = graph_new(model, NULL, 0), *other = graph_new(model, NULL, 0);
    const Sym *a = NAMED("a"), *b = NAMED("b");
    symbols_learn(model->symbols, true);
    symbols_enter(model->symbols, body);
    sym_assume_equal(a, INT(3));
    sym_assume_positive(b);
    const Sym *larger = sym_max(b, NAMED("c"));
    assert_true(sym_at_least(larger, 1));
    symbols_leave(model->symbols);

    symbols_enter(model->symbols, other);
    assert_false(sym_equal(a, INT(3)) || sym_at_least(b, 1) || sym_at_least(larger, 1));
    symbols_leave(model->symbols);

    symbols_enter(model->symbols, body);
    assert_true(sym_equal(a, INT(3)) && sym_at_least(b, 1));
    symbols_leave(model->symbols);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        MODEL_TEST(equal_polynomials_are_one_pointer),
        MODEL_TEST(what_is_too_large_is_unknown),
        MODEL_TEST(a_quotient_is_exact_or_unknown),
        MODEL_TEST(true_assumptions_never_prove_a_falsehood),
        MODEL_TEST(assumptions_count_only_while_learning),
        MODEL_TEST(only_a_nonzero_factor_cancels),
        MODEL_TEST(a_broadcast_unifies_only_sizes_that_cannot_be_one),
        MODEL_TEST(a_body_keeps_its_lessons_to_itself),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
