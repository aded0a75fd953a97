#include "pipeline/judge/matching.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

enum { ORIGINAL, RESULT, SIDES };
enum { MOST_CELLS = 1 << 24, PASSES = 3 };
enum { MOST_TRIES = 1 << 28 };   /* of one row against another, in one pass */
enum { LEADERS = 10 };           /* the first rows, where scores seldom tie */
enum { FEWEST_FOR_A_PLACE = 2 }; /* columns of floats: a score alone tells no row from another */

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
    size_t float_columns;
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
        table->float_columns += !column->is_whole;
    }
}

/* The score is the column that the original has sorted its rows by. */
static void find_score(Table *table)
{
    double best = SORTED_SHARE;

    table->score = table->width;
    for (size_t k = 0; k < table->width && !table->how.is_unordered; k++) {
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

typedef struct {
    int side;
    size_t group, row;
    size_t start; /* the likeliest place on the other side, which wins a tie */
    double bound;
    bool any_class; /* whole numbers need not be equal */
} Search;

/* It stops once over the bound. */
static double distance(const Table *table, const Search *search, size_t other)
{
    const double *a = row_at(table, search->side, search->group, search->row);
    const double *b = row_at(table, !search->side, search->group, other);
    double largest = 0;

    for (size_t k = 0; k < table->width && largest <= search->bound; k++) {
        const Column *column = &table->columns[k];
        if (a[k] != b[k] && !(column->is_whole && search->any_class))
            largest = column->is_whole || isnan(a[k] - b[k])
                          ? INFINITY
                          : fmax(largest, fabs(a[k] - b[k]) / column->scale);
    }
    return largest;
}

/* How many rows one search may try. In a large table, those are not all. */
static size_t tries_of(const Table *table)
{
    size_t rows = table->groups * (table->rows[ORIGINAL] + table->rows[RESULT]);

    return MOST_TRIES / (rows * table->width + 1) + 1;
}

/* Among the other side's rows that have no match, going outwards from the start. */
static size_t find_closest(const Table *table, Search search)
{
    size_t best = UNMATCHED, rows = table->rows[!search.side], tries = tries_of(table);

    for (size_t step = 0; step < rows && step < tries && search.bound > 0; step++) {
        size_t other = (search.start + (step % 2 ? (step + 1) / 2 : rows - step / 2)) % rows;
        if (*partner_at(table, !search.side, search.group, other) != UNMATCHED)
            continue;
        double apart = distance(table, &search, other);
        if (apart < search.bound) {
            search.bound = apart;
            best = other;
        }
    }
    return best;
}

/* Where a search cannot try all rows, it starts after the last match, as strays shift the rest. */
static void match_within(Table *table, size_t group, double bound)
{
    bool tries_all = tries_of(table) >= table->rows[RESULT];

    for (size_t row = 0, next = 0; row < table->rows[ORIGINAL]; row++) {
        size_t *partner = partner_at(table, ORIGINAL, group, row);
        if (*partner == UNMATCHED)
            *partner = find_closest(
                table, (Search){ORIGINAL, group, row, tries_all ? row : next, .bound = bound});
        if (*partner == UNMATCHED)
            continue;
        *partner_at(table, RESULT, group, *partner) = row;
        next = *partner + 1;
    }
}

/* The closest first, so that a stray takes no other row's match. */
static void match_group(Table *table, size_t group)
{
    for (int pass = PASSES; pass--;)
        match_within(table, group, reach_of(table) * pow(10, -pass));
}

/* Whether a stray is on the other side too, but of another class: two of those may tie as well. */
static bool has_changed_class(const Table *table, int side, size_t group, size_t row)
{
    return !table->how.exact && table->float_columns >= FEWEST_FOR_A_PLACE &&
           find_closest(table, (Search){side, group, row, row, LOSSY_REACH, .any_class = true}) !=
               UNMATCHED;
}

/* As a share of the largest. */
static double score_of(const Table *table, int side, size_t group, size_t row)
{
    double score = row_at(table, side, group, row)[table->score];

    return isfinite(score) ? table->direction * score / table->columns[table->score].scale : -1;
}

typedef struct {
    double lowest, best;
} Span;

static Span scores_of(const Table *table, int side, size_t group)
{
    Span scores = {INFINITY, -INFINITY};

    for (size_t row = 0; row < table->rows[side]; row++) {
        scores.lowest = fmin(scores.lowest, score_of(table, side, group, row));
        scores.best = fmax(scores.best, score_of(table, side, group, row));
    }
    return scores;
}

static void weigh_by_scores(const Table *table, size_t group, double cutoff, MatchFigures *figures)
{
    for (int side = 0; side < SIDES; side++) {
        for (size_t row = 0; row < table->rows[side]; row++) {
            double margin = fmin(score_of(table, side, group, row) - cutoff, 1);
            double weight = fmin(margin / NEAR_CUTOFF, 1) + margin;
            figures->weight += weight + LEAST_WEIGHT;
            if (*partner_at(table, side, group, row) != UNMATCHED)
                continue;
            figures->stray_weight += weight;
            if (!table->how.suppresses && !has_changed_class(table, side, group, row))
                figures->gap = fmax(figures->gap, margin);
        }
    }
}

/* The second best of the scores under `limit`, since an overlap may have decided one of them. */
static double second_below(const Table *table, int side, size_t group, double limit)
{
    double first = -INFINITY, second = -INFINITY;

    for (size_t row = 0; row < table->rows[side]; row++) {
        double score = score_of(table, side, group, row);
        if (score >= limit)
            continue;
        second = fmax(second, fmin(first, score));
        first = fmax(first, score);
    }
    return second;
}

/* An overlap at its threshold can remove a row of any score, but not the best, nor all low ones. */
static void measure_ends(const Table *table, size_t group, const Span scores[SIDES], double cutoff,
                         MatchFigures *figures)
{
    for (int side = 0; side < SIDES; side++) {
        double lead = scores[side].best - fmax(scores[!side].best, cutoff);
        double tail = second_below(table, side, group, scores[!side].lowest) - cutoff;
        figures->gap = fmax(figures->gap, fmin(fmax(lead, tail), 1));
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
    Matching how = table->how;

    for (int side = 0; side < SIDES; side++) {
        double rows = (double)table->rows[side];
        for (size_t row = 0; row < table->rows[side]; row++) {
            size_t partner = *partner_at(table, side, group, row);
            double weight = how.suppresses || how.is_unordered ? 1 : 1 - (double)row / rows;
            double moved = how.is_unordered ? 0 : fabs((double)partner - (double)row) / rows;
            figures->weight += weight;
            figures->stray_weight += weight * (partner == UNMATCHED ? 1 : fmin(moved, 1));
        }
    }
}

/* Where there are scores, measure_order tells whether rows may have moved. */
static bool has_changed(const Table *table, size_t group)
{
    bool holds_leaders = table->score == table->width && !table->how.is_unordered;

    for (size_t row = 0; row < table->rows[ORIGINAL]; row++) {
        size_t partner = *partner_at(table, ORIGINAL, group, row);
        if (partner == UNMATCHED || (holds_leaders && row < LEADERS && partner != row))
            return true;
    }
    return table->rows[ORIGINAL] != table->rows[RESULT];
}

static void measure_group(const Table *table, size_t group, MatchFigures *figures)
{
    figures->groups += table->rows[ORIGINAL] || table->rows[RESULT];
    figures->changed_groups += has_changed(table, group);
    if (table->score == table->width) {
        weigh_by_places(table, group, figures);
        return;
    }
    Span scores[] = {scores_of(table, ORIGINAL, group), scores_of(table, RESULT, group)};
    double cutoff = fmin(scores[ORIGINAL].lowest, scores[RESULT].lowest);
    weigh_by_scores(table, group, cutoff, figures);
    measure_ends(table, group, scores, cutoff, figures);
    measure_order(table, group, figures);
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
        measure_group(table, group, figures);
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
    bool ok = (double)table.groups * rows * ((double)table.width + 1) <= MOST_CELLS &&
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
