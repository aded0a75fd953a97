/* Views against the elements that Reshapes and Transposes really move. */
#include "facts/view.h"
#include "tests/unit/support.h"

#include <string.h>

enum { ELEMENTS = 2 * 2 * 2 * 3 * 3, RANK = 4 };

typedef struct {
    int at[ELEMENTS];
} Elements;

static Elements in_order(void)
{
    Elements elements;
    for (int i = 0; i < ELEMENTS; i++)
        elements.at[i] = i;
    return elements;
}

static Elements transposed(Elements from, const Shape *shape, const int *perm)
{
    int64_t dims[MAX_RANK], strides[MAX_RANK], stride = 1;
    assert_true(shape_to_ints(shape, dims));
    for (int axis = shape->rank; axis--; stride *= dims[axis])
        strides[axis] = stride;
    assert_int_equal(stride, ELEMENTS);
    Elements to;
    for (int i = 0; i < ELEMENTS; i++) {
        int64_t rest = i, source = 0;
        for (int axis = shape->rank; axis--; rest /= dims[perm[axis]])
            source += rest % dims[perm[axis]] * strides[perm[axis]];
        to.at[i] = from.at[source];
    }
    return to;
}

static Shape random_shape(Model *model)
{
    static const int64_t primes[] = {2, 2, 2, 3, 3};
    Shape shape = {.rank = (int)random_between(1, RANK)};
    for (int axis = 0; axis < shape.rank; axis++)
        shape.dim[axis] = sym_int(model->symbols, 1);
    for (size_t i = 0; i < COUNT_OF(primes); i++) {
        const Sym **dim = &shape.dim[random_between(0, shape.rank - 1)];
        *dim = sym_times(*dim, primes[i]);
    }
    return shape;
}

static void random_perm(int perm[MAX_RANK], int rank)
{
    for (int i = 0; i < rank; i++) {
        int64_t other = random_between(0, i);
        perm[i] = perm[other];
        perm[other] = i;
    }
}

static void a_plan_moves_the_elements_as_its_chain_does(Model *model)
{
    int composed = 0;
    for (int round = 0; round < 5000; round++) {
        Value source = {.shape = random_shape(model)};
        Elements expected = in_order();
        View view;
        bool holds = view_start(model->symbols, &source, &view);
        for (int64_t steps = random_between(1, 3); holds && steps--;) {
            int perm[MAX_RANK] = {0};
            random_perm(perm, view.shape.rank);
            expected = transposed(expected, &view.shape, perm);
            holds = view_transpose(&view, perm);
            if (random_between(0, 1))
                view_reshape(&view, random_shape(model));
        }
        if (!holds)
            continue;
        ViewPlan plan = view_plan(&view);
        Elements plain = in_order();
        Elements actual = plan.transposes ? transposed(plain, &plan.before, plan.perm) : plain;
        assert_memory_equal(&actual, &expected, sizeof actual);
        assert_int_equal(view_in_order(&view), memcmp(&expected, &plain, sizeof plain) == 0);
        composed++;
    }
    assert_true(composed > 4000);
}

static void splitting_and_merging_heads_cancel(Model *model)
{
    Symbols *symbols = model->symbols;
    const Sym *batch = sym_named(symbols, "batch"), *length = sym_named(symbols, "length");
    const Sym *heads = sym_int(symbols, 4), *size = sym_int(symbols, 8);
    Value source = {.shape = SHAPE(batch, length, sym_mul(heads, size))};
    View view;
    assert_true(view_start(symbols, &source, &view));
    view_reshape(&view, SHAPE(batch, length, heads, size));
    assert_true(view_transpose(&view, (int[]){0, 2, 1, 3}));
    view_reshape(&view, SHAPE(sym_mul(batch, heads), length, size));
    assert_int_equal(view_plan(&view).n_nodes, 3);
    view_reshape(&view, SHAPE(batch, heads, length, size));
    assert_true(view_transpose(&view, (int[]){0, 2, 1, 3}));
    view_reshape(&view, source.shape);
    assert_int_equal(view_plan(&view).n_nodes, 0);
}

static void an_axis_that_cuts_across_a_factor_is_no_view(Model *model)
{
    const Sym *rows = sym_named(model->symbols, "rows"), *two = sym_int(model->symbols, 2);
    Value source = {.shape = SHAPE(rows, two)};
    View view;
    assert_true(view_start(model->symbols, &source, &view) && view_transpose(&view, (int[]){1, 0}));
    view_reshape(&view, source.shape);
    assert_false(view_transpose(&view, (int[]){1, 0}));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        MODEL_TEST(a_plan_moves_the_elements_as_its_chain_does),
        MODEL_TEST(splitting_and_merging_heads_cancel),
        MODEL_TEST(an_axis_that_cuts_across_a_factor_is_no_view),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
