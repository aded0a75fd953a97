/* A few rows stand for all so far. Each new one is rotated against them in turn, which keeps the
 * sum of their outer products and moves all that it can into them. What is left of it is dropped.
 */
#include "pipeline/calibrate/sketch.h"

#include "request/calibration.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

enum { KEPT_ROWS = 2 * MOST_DIRECTIONS }; /* in the spare ones, a direction has time to grow */
enum { LAST_SWEEPS = 4, WIDTH = 4 };

/* A row counts for at most so many usual ones. A first token can outweigh all the others. */
#define LOUDEST_ROW 4

/* A channel that was quiet may wake on other inputs, the likelier the fewer rows were seen. So each
 * gets a share of the mean square of all. */
#define DAMPING 0.003
#define DOUBTED_ROWS 16

typedef float Vector __attribute__((vector_size(WIDTH * sizeof(float))));

typedef struct {
    double squares; /* their sum */
    double unit;    /* in which the kept rows hold it: its root mean square */
} Channel;

struct Sketch {
    size_t n_channels, n_vectors;
    double rows, energy, damped_energy;
    Channel *channels;
    Vector vectors[]; /* the kept rows, and a new one */
};

Sketch *sketch_new(size_t channels)
{
    size_t n_vectors = (channels + WIDTH - 1) / WIDTH, all = (KEPT_ROWS + 1) * n_vectors;
    Sketch *sketch = calloc(1, sizeof *sketch + all * sizeof(Vector) + channels * sizeof(Channel));

    if (sketch)
        *sketch = (Sketch){channels, n_vectors, .channels = (Channel *)(sketch->vectors + all)};
    return sketch;
}

static float *row_at(Sketch *sketch, size_t row)
{
    return (float *)(sketch->vectors + row * sketch->n_vectors);
}

static double sum_of(Vector vector)
{
    return (double)vector[0] + vector[1] + vector[2] + vector[3];
}

/* Makes two rows orthogonal, and the first the longer. */
static void rotate(Sketch *sketch, size_t first, size_t second)
{
    size_t count = sketch->n_vectors;
    Vector *a = sketch->vectors + first * count, *b = sketch->vectors + second * count;
    Vector excess = {0}, overlap = {0};

    for (size_t i = 0; i < count; i++) {
        excess += (a[i] + b[i]) * (a[i] - b[i]);
        overlap += a[i] * b[i];
    }
    double angle = atan2(2 * sum_of(overlap), sum_of(excess)) / 2;
    float cosine = (float)cos(angle), sine = (float)sin(angle);
    for (size_t i = 0; i < count; i++) {
        Vector longer = cosine * a[i] + sine * b[i];
        b[i] = cosine * b[i] - sine * a[i];
        a[i] = longer;
    }
}

static double energy_of(const Sketch *sketch, const float *row)
{
    double sum = 0;

    for (size_t c = 0; c < sketch->n_channels; c++)
        sum += (double)row[c] * row[c];
    return sum;
}

/* The geometric mean of those that are not zeros; 0 if there are none. */
static double usual_energy(const Sketch *sketch, const float *rows, size_t count)
{
    double logarithms = 0, counted = 0;

    for (size_t i = 0; i < count; i++) {
        double energy = energy_of(sketch, rows + i * sketch->n_channels);
        logarithms += energy == 0 ? 0 : log(energy);
        counted += energy != 0;
    }
    return counted > 0 ? exp(logarithms / counted) : 0;
}

static void add_squares(Sketch *sketch, const float *row, double limit)
{
    double energy = energy_of(sketch, row), share = fmin(limit / energy, 1);

    for (size_t c = 0; c < sketch->n_channels; c++)
        sketch->channels[c].squares += share * row[c] * row[c];
    sketch->rows += energy > 0;
    sketch->energy += energy;
    sketch->damped_energy += share * energy;
}

/* With every channel at one size, the directions are those of correlation, not of loudness. */
static void renew_units(Sketch *sketch)
{
    double mean = sketch->damped_energy / (double)sketch->n_channels;
    double added = mean * (DAMPING + DOUBTED_ROWS / sketch->rows);

    for (size_t c = 0; c < sketch->n_channels; c++) {
        Channel *channel = &sketch->channels[c];
        double unit = sqrt((channel->squares + added) / sketch->rows);
        for (size_t row = 0; row < KEPT_ROWS; row++)
            row_at(sketch, row)[c] *= (float)(channel->unit / unit);
        channel->unit = unit;
    }
}

static void add_direction(Sketch *sketch, const float *row, double limit)
{
    double energy = energy_of(sketch, row), gain = sqrt(fmin(limit / energy, 1));
    float *new_row = row_at(sketch, KEPT_ROWS);

    if (energy == 0)
        return;
    for (size_t c = 0; c < sketch->n_channels; c++)
        new_row[c] = (float)(gain * row[c] / sketch->channels[c].unit);
    for (size_t kept = 0; kept < KEPT_ROWS; kept++)
        rotate(sketch, kept, KEPT_ROWS);
}

bool sketch_add(Sketch *sketch, const float *rows, size_t count)
{
    double limit = LOUDEST_ROW * usual_energy(sketch, rows, count);

    if (limit == 0 || !isfinite(limit))
        return limit == 0;
    for (size_t i = 0; i < count; i++)
        add_squares(sketch, rows + i * sketch->n_channels, limit);
    renew_units(sketch);
    for (size_t i = 0; i < count; i++)
        add_direction(sketch, rows + i * sketch->n_channels, limit);
    return true;
}

bool sketch_is_empty(const Sketch *sketch)
{
    return sketch->rows == 0;
}

static char digit_for(double number)
{
    return MOMENT_DIGITS[lround(fmin(fmax(number, 0), HIGHEST_DIGIT))];
}

static char *spell_squares(const Sketch *sketch, char *end)
{
    double largest = 0;

    for (size_t c = 0; c < sketch->n_channels; c++)
        largest = fmax(largest, sketch->channels[c].unit);
    for (size_t c = 0; c < sketch->n_channels; c++)
        *end++ = digit_for(HIGHEST_DIGIT + 4 * log2(sketch->channels[c].unit / largest));
    return end;
}

static char *spell_direction(Sketch *sketch, size_t row, char *end)
{
    *end++ = ' ';
    for (size_t c = 0; c < sketch->n_channels; c++)
        *end++ = digit_for(UNCORRELATED * (1 + row_at(sketch, row)[c] / sqrt(sketch->rows)));
    return end;
}

char *sketch_spell(Sketch *sketch, size_t n_directions)
{
    char *text = calloc(1 + n_directions, 1 + sketch->n_channels);

    if (!text)
        return NULL;
    for (int sweep = 0; sweep < LAST_SWEEPS; sweep++)
        for (size_t first = 0; first < KEPT_ROWS; first++)
            for (size_t second = first + 1; second < KEPT_ROWS; second++)
                rotate(sketch, first, second);
    char *end = spell_squares(sketch, text);
    for (size_t row = 0; row < n_directions; row++)
        end = spell_direction(sketch, row, end);
    return text;
}

char sketch_surge(const Sketch *sketch)
{
    return digit_for(2 * log2(sketch->energy / sketch->damped_energy));
}
