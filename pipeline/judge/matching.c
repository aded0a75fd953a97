#include "pipeline/judge/matching.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

enum { ORIGINAL, RESULT, SIDES };
enum { MOST_ROWS = 8192, MOST_CELLS = 1 << 24, PASSES = 3 };

/* Two rows are the same where no column differs by more than this share of its largest value. */
#define EXACT_REACH 1e-3
#define LOSSY_REACH 0.15

#define SORTED_SHARE 0.8 /* of a score's steps go one way; each class may start anew */
#define FEWEST_STEPS 2
#define NEAR_CUTOFF 0.1 /* of the largest score: below that margin, a row counts ever less */
#define LEAST_WEIGHT 0.1
#define ERRORS_IN_A_GAP 3 /* two scores move, and a stray's error is not known */
#define UNMATCHED SIZE_MAX

typedef struct {
    double scale;
    bool is_whole; /* such as a class or an index */
} Column;

/* The pairs side by side, as [groups][rows][width]. A group is one item of the batch. */
typedef struct {
    Matching how;
    size_t groups, rows[SIDES], width;
    double *cells[SIDES];
    Column *columns;
    size_t score;            /* its column; `width` where there is none */
    double direction;        /* 1 where the best score is the largest, else -1 */
    size_t *partners[SIDES]; /* for each row, its match's place in the group */
} Table;

static const Array *side_of(const ArrayPair *pair, int side)
{
    return side == ORIGINAL ? &pair->original : &pair->result;
}

static size_t span(const Array *array, size_t first, size_t end)
{
    size_t product = 1;

    for (size_t axis = first; axis < end; axis++)
        product *= (size_t)array->dims[axis];
    return product;
}

static size_t groups_of(const ArrayPair *pair)
{
    return span(&pair->original, 0, pair->row_axis);
}

static size_t rows_of(const ArrayPair *pair, int side)
{
    return (size_t)side_of(pair, side)->dims[pair->row_axis];
}

static size_t width_of(const ArrayPair *pair)
{
    return span(&pair->original, pair->row_axis + 1, pair->original.rank);
}

bool pair_goes_with(const ArrayPair *pair, const ArrayPair *other)
{
    const Array *a = &pair->original, *b = &pair->result;
    bool alike = a->type == b->type && array_element_size(a) && a->rank == b->rank &&
                 pair->row_axis < a->rank;

    for (size_t axis = 0; alike && axis < a->rank; axis++)
        alike = axis == pair->row_axis || a->dims[axis] == b->dims[axis];
    return alike && groups_of(pair) == groups_of(other) &&
           rows_of(pair, ORIGINAL) == rows_of(other, ORIGINAL) &&
           rows_of(pair, RESULT) == rows_of(other, RESULT);
}

static double *row_at(const Table *table, int side, size_t group, size_t row)
{
    return table->cells[side] + (group * table->rows[side] + row) * table->width;
}

static size_t *partner_at(const Table *table, int side, size_t group, size_t row)
{
    return &table->partners[side][group * table->rows[side] + row];
}

static void fill_table(Table *table, ArrayPair *const pairs[], size_t count)
{
    for (int side = 0; side < SIDES; side++) {
        for (size_t row = 0; row < table->groups * table->rows[side]; row++) {
            double *cell = row_at(table, side, 0, row);
            table->partners[side][row] = UNMATCHED;
            for (size_t i = 0; i < count; cell += width_of(pairs[i++]))
                array_widen(side_of(pairs[i], side), row * width_of(pairs[i]), width_of(pairs[i]),
                            cell);
        }
    }
}

static void measure_columns(Table *table)
{
    for (size_t k = 0; k < table->width; k++) {
        Column *column = &table->columns[k];
        column->is_whole = true;
        for (size_t row = 0; row < table->groups * table->rows[ORIGINAL]; row++) {
            double cell = row_at(table, ORIGINAL, 0, row)[k];
            column->scale = isfinite(cell) ? fmax(column->scale, fabs(cell)) : column->scale;
            column->is_whole &= cell == floor(cell);
        }
    }
}

/* The score is the column that the original has sorted its rows by. */
static void find_score(Table *table)
{
    double best = SORTED_SHARE;

    table->score = table->width;
    for (size_t k = 0; k < table->width; k++) {
        double falls = 0, rises = 0;
        for (size_t group = 0; group < table->groups; group++) {
            for (size_t row = 1; row < table->rows[ORIGINAL]; row++) {
                const double *cell = row_at(table, ORIGINAL, group, row) + k;
                falls += *cell < *(cell - table->width);
                rises += *cell > *(cell - table->width);
            }
        }
        if (table->columns[k].is_whole || falls + rises < FEWEST_STEPS)
            continue;
        /* Anchors rise too, and only a TopK can be asked for the smallest. */
        double share = fmax(falls, table->how.suppresses ? 0 : rises) / (falls + rises);
        if (share >= best) {
            best = share;
            table->score = k;
            table->direction = falls >= rises ? 1 : -1;
        }
    }
}

static double reach_of(const Table *table)
{
    return table->how.exact ? EXACT_REACH : LOSSY_REACH;
}

/* It stops once over `bound`. Whole numbers must be equal. */
static double distance(const Table *table, const double *a, const double *b, double bound)
{
    double largest = 0;

    for (size_t k = 0; k < table->width && largest <= bound; k++) {
        const Column *column = &table->columns[k];
        if (a[k] != b[k])
            largest = column->is_whole || isnan(a[k] - b[k])
                          ? INFINITY
                          : fmax(largest, fabs(a[k] - b[k]) / column->scale);
    }
    return largest;
}

/* The search starts at the same place, which wins a tie. */
static void match_row(Table *table, size_t group, size_t row, double bound)
{
    size_t best = UNMATCHED;

    for (size_t step = 0; step < table->rows[RESULT] && bound > 0; step++) {
        size_t other = (row + step) % table->rows[RESULT];
        if (*partner_at(table, RESULT, group, other) != UNMATCHED)
            continue;
        double apart = distance(table, row_at(table, ORIGINAL, group, row),
                                row_at(table, RESULT, group, other), bound);
        if (apart < bound) {
            bound = apart;
            best = other;
        }
    }
    *partner_at(table, ORIGINAL, group, row) = best;
    if (best != UNMATCHED)
        *partner_at(table, RESULT, group, best) = row;
}

/* The closest first, so that a stray takes no other row's match. */
static void match_group(Table *table, size_t group)
{
    for (int pass = PASSES; pass--;)
        for (size_t row = 0; row < table->rows[ORIGINAL]; row++)
            if (*partner_at(table, ORIGINAL, group, row) == UNMATCHED)
                match_row(table, group, row, reach_of(table) * pow(10, -pass));
}

/* As a share of the largest. */
static double score_of(const Table *table, int side, size_t group, size_t row)
{
    double score = row_at(table, side, group, row)[table->score];

    return isfinite(score) ? table->direction * score / table->columns[table->score].scale : -1;
}

static void weigh_by_scores(const Table *table, size_t group, MatchFigures *figures)
{
    double cutoff = 1;

    for (int side = 0; side < SIDES; side++)
        for (size_t row = 0; row < table->rows[side]; row++)
            cutoff = fmin(cutoff, score_of(table, side, group, row));
    for (int side = 0; side < SIDES; side++) {
        for (size_t row = 0; row < table->rows[side]; row++) {
            double margin = fmin(score_of(table, side, group, row) - cutoff, 1);
            double weight = fmin(margin / NEAR_CUTOFF, 1) + margin;
            figures->weight += weight + LEAST_WEIGHT;
            if (*partner_at(table, side, group, row) != UNMATCHED)
                continue;
            figures->stray_weight += weight;
            figures->gap = table->how.suppresses ? figures->gap : fmax(figures->gap, margin);
        }
    }
}

/* How far apart in score the rows are that have overtaken each other. */
static void measure_order(const Table *table, size_t group, MatchFigures *figures)
{
    size_t furthest = 0;

    for (size_t row = 0; row < table->rows[RESULT]; row++) {
        size_t place = *partner_at(table, RESULT, group, row);
        if (place == UNMATCHED)
            continue;
        furthest = place > furthest ? place : furthest;
        figures->gap = fmax(figures->gap, fabs(score_of(table, ORIGINAL, group, place) -
                                               score_of(table, ORIGINAL, group, furthest)));
    }
}

static double largest_score_error(const Table *table)
{
    double largest = 0;

    for (size_t group = 0; group < table->groups; group++) {
        for (size_t row = 0; row < table->rows[ORIGINAL]; row++) {
            size_t partner = *partner_at(table, ORIGINAL, group, row);
            if (partner != UNMATCHED)
                largest = fmax(largest, fabs(score_of(table, ORIGINAL, group, row) -
                                             score_of(table, RESULT, group, partner)));
        }
    }
    return largest;
}

/* Without scores, a later row weighs less, and a row strays by as far as it has moved. */
static void weigh_by_places(const Table *table, size_t group, MatchFigures *figures)
{
    for (int side = 0; side < SIDES; side++) {
        double rows = (double)table->rows[side];
        for (size_t row = 0; row < table->rows[side]; row++) {
            size_t partner = *partner_at(table, side, group, row);
            double weight = table->how.suppresses ? 1 : 1 - (double)row / rows;
            figures->weight += weight;
            figures->stray_weight +=
                weight *
                (partner == UNMATCHED ? 1 : fmin(fabs((double)partner - (double)row) / rows, 1));
        }
    }
}

static void keep_matched(const Table *table, ArrayPair *pair, char *const copies[SIDES])
{
    size_t bytes = width_of(pair) * array_element_size(&pair->original), kept = 0;
    Array *arrays[] = {&pair->original, &pair->result};

    for (size_t row = 0; row < table->groups * table->rows[ORIGINAL]; row++) {
        size_t partner = table->partners[ORIGINAL][row];
        size_t places[] = {row, row / table->rows[ORIGINAL] * table->rows[RESULT] + partner};
        for (int side = 0; partner != UNMATCHED && bytes && side < SIDES; side++)
            memcpy(copies[side] + kept * bytes, (char *)arrays[side]->data + places[side] * bytes,
                   bytes);
        kept += partner != UNMATCHED;
    }
    for (int side = 0; side < SIDES; side++) {
        arrays[side]->count = kept * width_of(pair);
        arrays[side]->data = copies[side];
        for (size_t axis = 0; axis <= pair->row_axis; axis++)
            arrays[side]->dims[axis] = axis == pair->row_axis ? (int64_t)kept : 1;
    }
}

static bool allocate(Table *table, ArrayPair *const pairs[], size_t count)
{
    bool ok = (table->columns = calloc(table->width + 1, sizeof *table->columns)) != NULL;

    for (int side = 0; side < SIDES; side++) {
        size_t rows = table->groups * table->rows[side];
        table->cells[side] = calloc(rows * table->width + 1, sizeof(double));
        table->partners[side] = calloc(rows + 1, sizeof(size_t));
        ok &= table->cells[side] && table->partners[side];
        for (size_t i = 0; i < count; i++) {
            const Array *array = &pairs[i]->original;
            pairs[i]->owned[side] = calloc(array->count + 1, array_element_size(array));
            ok &= pairs[i]->owned[side] != NULL;
        }
    }
    return ok;
}

static void match_table(Table *table, ArrayPair *const pairs[], size_t count, MatchFigures *figures)
{
    fill_table(table, pairs, count);
    measure_columns(table);
    find_score(table);
    for (size_t group = 0; group < table->groups; group++) {
        match_group(table, group);
        if (table->score == table->width) {
            weigh_by_places(table, group, figures);
        } else {
            weigh_by_scores(table, group, figures);
            measure_order(table, group, figures);
        }
    }
    if (table->score < table->width)
        figures->gap = fmax(figures->gap - ERRORS_IN_A_GAP * largest_score_error(table), 0);
    for (size_t i = 0; i < count; i++)
        keep_matched(table, pairs[i], (char *[]){pairs[i]->owned[0], pairs[i]->owned[1]});
}

bool match_rows(ArrayPair *const pairs[], size_t count, Matching how, MatchFigures *figures)
{
    Table table = {how, groups_of(*pairs),
                   .rows = {rows_of(*pairs, ORIGINAL), rows_of(*pairs, RESULT)}};
    double rows = fmax(fmax((double)table.rows[ORIGINAL], (double)table.rows[RESULT]), 1);

    for (size_t i = 0; i < count; i++)
        table.width += width_of(pairs[i]);
    bool ok = rows <= MOST_ROWS &&
              (double)table.groups * rows * ((double)table.width + 1) <= MOST_CELLS &&
              allocate(&table, pairs, count);
    if (ok)
        match_table(&table, pairs, count, figures);
    for (int side = 0; side < SIDES; side++) {
        free(table.cells[side]);
        free(table.partners[side]);
    }
    free(table.columns);
    return ok;
}
