#include "pipeline/judge/rows.h"

#include "pipeline/judge/statistics.h"

#include <math.h>
#include <stdlib.h>

enum { SHORTEST_ROW = 16, ROWS_PER_SPARED = 300 };

/* A quiet row is measured against these shares of the median row's squared length, and of its own
 * before centring: its direction alone would be all rounding. */
#define QUIET_SHARE 0.1
#define FLAT_SHARE 1e-4
#define MAP_SHARE 0.25   /* of the fullest row's, in a map */
#define SLIGHT_RISE 1e-3 /* of a logit */
#define OPPOSITE 2.0     /* the distance of rows that point apart */

/* The last axis, with those before it where that is short, but never the batch. 0 for no rows. */
static size_t row_length(const Array *array)
{
    size_t length = 1;

    for (size_t axis = array->rank; length < SHORTEST_ROW && axis > (array->rank > 1);)
        length *= (size_t)array->dims[--axis];
    return length >= SHORTEST_ROW ? length : 0;
}

static void measure_row(const double *a, const double *b, size_t length, double mask_from,
                        double *error, double *energy)
{
    double sum = 0, squares = 0, error_sum = 0, error_squares = 0, count = 0;

    for (size_t i = 0; i < length; i++) {
        if (!(fabs(a[i]) < mask_from) || !isfinite(b[i]))
            continue;
        sum += a[i];
        squares += a[i] * a[i];
        error_sum += b[i] - a[i];
        error_squares += (b[i] - a[i]) * (b[i] - a[i]);
        count++;
    }
    count = fmax(count, 1);
    *error = fmax(error_squares - error_sum * error_sum / count, 0);
    *energy = fmax(squares - sum * sum / count, FLAT_SHARE * squares);
}

/* A long sequence has a few rows where the model parks its attention, and which those are hangs on
 * rounding. But the first and the last row are what a pooler or a decoder reads. */
static double worst_that_counts(double *distances, size_t count)
{
    double ends = fmax(distances[0], distances[count - 1]);

    sort_for_median(distances, count);
    return fmax(ends, distances[count - 1 - count / ROWS_PER_SPARED]);
}

bool rows_add(RowFigures *figures, const Array *original, const Array *result, bool is_map)
{
    size_t length = original->count ? row_length(original) : 0;
    if (!length)
        return true;

    size_t count = original->count / length;
    double *a = calloc(2 * length + 3 * count, sizeof *a);
    if (!a)
        return false;
    double *b = a + length, *errors = b + length, *energies = errors + count;
    double *sorted = energies + count;

    for (size_t row = 0; row < count; row++) {
        array_widen(original, row * length, length, a);
        array_widen(result, row * length, length, b);
        measure_row(a, b, length, array_mask_from(original), &errors[row], &energies[row]);
        sorted[row] = energies[row];
    }
    double quiet = QUIET_SHARE * sort_for_median(sorted, count);
    if (is_map)
        quiet = fmax(MAP_SHARE * sorted[count - 1], (double)length * pow(FAINT_PROBABILITY, 2));
    double *distances = sorted;
    for (size_t row = 0; row < count; row++) {
        distances[row] = 0;
        if (errors[row] == 0 && energies[row] == 0)
            continue; /* padding, which would only dilute the mean */
        distances[row] = fmin(errors[row] / (2 * fmax(energies[row], quiet)), OPPOSITE);
        figures->count++;
        figures->distance += distances[row];
    }
    figures->worst_distance = fmax(figures->worst_distance, worst_that_counts(distances, count));
    free(a);
    return true;
}

static size_t top_of(const double *row, size_t length)
{
    size_t top = 0;
    double largest = row[0];

    for (size_t i = 1; i < length; i++) {
        if (row[i] > largest) {
            largest = row[i];
            top = i;
        }
    }
    return top;
}

/* Right to a double's last bits, and far cheaper than exp. */
static double exp_of_slight(double x)
{
    return 1 + x * (1 + x * (1.0 / 2 + x * (1.0 / 6 + x * (1.0 / 24))));
}

/* Of softmax(b) from softmax(a), given the largest element of each. */
static double divergence(const double *a, const double *b, size_t length, double a_top,
                         double b_top)
{
    double a_sum = 0, b_sum = 0, weighted = 0;

    for (size_t i = 0; i < length; i++) {
        double weight = exp(a[i] - a_top), rise = (b[i] - b_top) - (a[i] - a_top);
        a_sum += weight;
        b_sum += fabs(rise) < SLIGHT_RISE ? weight * exp_of_slight(rise) : exp(b[i] - b_top);
        weighted -= weight > 0 ? weight * rise : 0;
    }
    return weighted / a_sum + log(b_sum / a_sum);
}

bool logits_add(LogitFigures *figures, const Array *original, const Array *result,
                PaddedTokens padded)
{
    size_t length = original->rank ? (size_t)original->dims[original->rank - 1] : 1;
    if (length < 2)
        return true;

    double *a = calloc(2 * length, sizeof *a);
    if (!a)
        return false;
    double *b = a + length;

    for (size_t first = 0; first < original->count; first += length) {
        if (padded.count == original->count / length && padded.is_padding[first / length])
            continue;
        array_widen(original, first, length, a);
        array_widen(result, first, length, b);
        size_t a_top = top_of(a, length), b_top = top_of(b, length);
        double kl = divergence(a, b, length, a[a_top], b[b_top]);
        if (!isfinite(kl))
            continue; /* no distribution, or a fault that is told as such */
        figures->count++;
        figures->same_top += a[b_top] == a[a_top];
        figures->kl += fmax(kl, 0);
    }
    free(a);
    return true;
}
