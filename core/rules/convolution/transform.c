#include "rules/convolution/transform.h"

#include <math.h>

/* Where the polynomials are evaluated, beside infinity. For each length, these lose the least. */
static const double points_of_4[] = {0, 1, -1};
static const double points_of_6[] = {0, 2.0 / 3, -2.0 / 3, 1.5, -1.5};
static const double points_of_8[] = {0, 1, -1, 2, -2, 0.5, -0.5};

static Coefficients zeros(Job *job, int64_t rows, int64_t columns)
{
    return (Coefficients){rows, columns, NEW_ARRAY(job, double, (size_t)(rows * columns))};
}

static double *entry(Coefficients matrix, int64_t row, int64_t column)
{
    return &matrix.at[row * matrix.columns + column];
}

int64_t block_products(int64_t length)
{
    return length <= LONGEST_INTERPOLATED ? length : 3 * length / 2 - 1;
}

static Transform blank_transform(Job *job, int64_t length, int64_t taps)
{
    int64_t products = block_products(length);
    return (Transform){zeros(job, products, length), zeros(job, products, taps),
                       zeros(job, length - taps + 1, products)};
}

/* The coefficients of the polynomial whose roots are all the points but one. */
static void expand_roots(const double *points, int64_t count, int64_t omitted, double *terms)
{
    int64_t degree = 0;
    terms[0] = 1;
    for (int64_t i = 0; i < count; i++) {
        if (i == omitted)
            continue;
        for (int64_t power = ++degree; power >= 0; power--)
            terms[power] = (power ? terms[power - 1] : 0) - points[i] * terms[power];
    }
}

static void interpolate(Transform transform, const double *points)
{
    const int64_t infinity = transform.inputs.rows - 1;
    for (int64_t p = 0; p < infinity; p++) {
        double weight = 1, power = 1;
        for (int64_t other = 0; other < infinity; other++)
            weight *= other == p ? 1 : points[p] - points[other];
        for (int64_t i = 0; i <= infinity; i++) {
            if (i < transform.filter.columns)
                *entry(transform.filter, p, i) = power / weight;
            if (i < transform.outputs.rows)
                *entry(transform.outputs, i, p) = power;
            power *= points[p];
        }
    }
    *entry(transform.filter, infinity, transform.filter.columns - 1) = 1;
    *entry(transform.outputs, transform.outputs.rows - 1, infinity) = 1;
    for (int64_t p = 0; p <= infinity; p++)
        expand_roots(points, infinity, p, entry(transform.inputs, p, 0));
}

/* So that zeros are exact, and a result's bytes do not depend on the last bit of a C library. */
static double coarsened(double number)
{
    enum { BITS = 36 };
    return ldexp(round(ldexp(number, BITS)), -BITS) + 0.0;
}

/* What one product takes of the input, and of the tap, and gives to the output, at this place. */
static void set_product(Transform transform, int64_t product, int64_t place, double input,
                        double tap, double output)
{
    *entry(transform.inputs, product, place) = input;
    if (place < transform.filter.columns)
        *entry(transform.filter, product, place) = tap;
    if (place < transform.outputs.rows)
        *entry(transform.outputs, place, product) = output / (double)transform.inputs.columns;
}

/* The lowest and the highest frequency are real. Each other stands for its conjugate too, and its
 * complex product takes three real ones. */
static void analyze_frequencies(Transform transform)
{
    const int64_t length = transform.inputs.columns;
    for (int64_t place = 0; place < length; place++) {
        double sign = place % 2 ? -1 : 1;
        set_product(transform, 0, place, 1, 1, 1);
        set_product(transform, 1, place, sign, sign, sign);
        for (int64_t k = 1; k < length / 2; k++) {
            double angle = 2 * M_PI * (double)(k * place % length) / (double)length;
            double c = coarsened(cos(angle)), s = coarsened(sin(angle));
            set_product(transform, 3 * k - 1, place, c - s, c, 2 * (c - s));
            set_product(transform, 3 * k, place, c, s - c, -2 * s);
            set_product(transform, 3 * k + 1, place, -s, c + s, -2 * c);
        }
    }
}

Transform block_transform(Job *job, int64_t length, int64_t taps)
{
    Transform transform = blank_transform(job, length, taps);
    if (length > LONGEST_INTERPOLATED)
        analyze_frequencies(transform);
    else
        interpolate(transform, length == 4 ? points_of_4 : length == 6 ? points_of_6 : points_of_8);
    return transform;
}

Coefficients coefficients_of(Job *job, int64_t rows, int64_t columns, const double *numbers)
{
    return (Coefficients){rows, columns,
                          job_copy(job, numbers, (size_t)(rows * columns), sizeof *numbers)};
}

Transform doubling_transform(Job *job)
{
    static const double inputs[] = {1, -1, 0, 0, 1, 0, 0, -1, 1};
    static const double filter[] = {1, 0, 0, 1, 1, 1, 0, 0, 1};
    static const double outputs[] = {1, 1, 0, 0, 1, 1};
    return (Transform){coefficients_of(job, 3, 3, inputs), coefficients_of(job, 3, 3, filter),
                       coefficients_of(job, 2, 3, outputs)};
}

Coefficients kronecker_product(Job *job, Coefficients a, Coefficients b)
{
    Coefficients product = zeros(job, a.rows * b.rows, a.columns * b.columns);
    for (int64_t row = 0; row < product.rows; row++) {
        for (int64_t column = 0; column < product.columns; column++)
            *entry(product, row, column) = *entry(a, row / b.rows, column / b.columns) *
                                           *entry(b, row % b.rows, column % b.columns);
    }
    return product;
}

Transform transform_squared(Job *job, const Transform *transform)
{
    return (Transform){kronecker_product(job, transform->inputs, transform->inputs),
                       kronecker_product(job, transform->filter, transform->filter),
                       kronecker_product(job, transform->outputs, transform->outputs)};
}

const Tensor *coefficients_tensor(Match *m, Coefficients matrix, DType type)
{
    typedef Map TensorsByCoefficients;
    const int64_t dims[] = {matrix.rows, matrix.columns}, kind[] = {type, matrix.rows};
    size_t count = (size_t)(matrix.rows * matrix.columns);
    TensorsByCoefficients *made = MEMO(m->job, m->job_memo, TensorsByCoefficients, kind);
    void **slot = map_slot(m->job, made, matrix.at, count * sizeof *matrix.at);
    if (*slot)
        return *slot;
    Number *numbers = NEW_ARRAY(m->job, Number, count);
    for (size_t i = 0; i < count; i++)
        numbers[i] = matrix.at[i];
    const Tensor *tensor =
        tensor_from_numbers(&m->model->tensors, (TensorType){type, COUNT_OF(dims), dims}, numbers);
    *slot = (void *)tensor;
    return tensor;
}
