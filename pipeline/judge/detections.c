#include "pipeline/judge/detections.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#define LEAST_BOX_WEIGHT 0.05 /* so that boxes which are all wrong still fail */

typedef struct {
    ArrayPair pair;
    bool is_read, is_matched;
} Output;

typedef struct {
    Difference *differences;
    Output *outputs;
    ArrayPair **members; /* room for all */
    size_t count;
    bool exact;
} Run;

static bool is_unmatched_selection(const Run *run, size_t index)
{
    const Output *output = &run->outputs[index];
    const OnnxfuseOutput *meaning = &run->differences[index].meaning;
    const ArrayPair *pair = &output->pair;

    return output->is_read && !output->is_matched && meaning->is_selection &&
           pair_goes_with(pair, pair) &&
           !(meaning->has_fixed_rows && pair->original.count != pair->result.count);
}

/* The first of the outputs that go together gets the figures of all. */
static void match_from(const Run *run, size_t first)
{
    Matching how = {.exact = run->exact};
    size_t count = 0;

    for (size_t i = first; i < run->count; i++) {
        if (!is_unmatched_selection(run, i) ||
            !pair_goes_with(&run->outputs[i].pair, &run->outputs[first].pair))
            continue;
        run->members[count++] = &run->outputs[i].pair;
        run->outputs[i].is_matched = true;
        how.suppresses |= run->differences[i].meaning.suppresses;
        how.is_unordered |= run->differences[i].meaning.is_unordered;
    }
    match_rows(run->members, count, how, &run->differences[first].matches);
}

/* Where most queries choose the last class, that means "no object". Else each class has a sigmoid.
 */
static void find_confidences(const double *logits, size_t queries, size_t classes, double *weights)
{
    double *of_background = weights + queries, largest = 0;
    size_t idle = 0;

    for (size_t query = 0; query < queries; query++, logits += classes) {
        double top = -INFINITY, sum = 0;
        for (size_t i = 0; i < classes; i++)
            top = fmax(top, logits[i]);
        for (size_t i = 0; i < classes; i++)
            sum += exp(logits[i] - top);
        idle += logits[classes - 1] == top;
        of_background[query] = exp(logits[classes - 1] - top) / sum;
        weights[query] = 1 / (1 + exp(-top));
    }
    for (size_t query = 0; query < queries; query++) {
        weights[query] = 2 * idle > queries ? 1 - of_background[query] : weights[query];
        largest = fmax(largest, weights[query]);
    }
    for (size_t query = 0; query < queries; query++)
        weights[query] = fmax(weights[query] / largest, LEAST_BOX_WEIGHT);
}

static void scale_rows(Array *boxes, void **owned, const double *weights, double *scaled)
{
    size_t width = (size_t)boxes->dims[boxes->rank - 1];

    array_widen(boxes, 0, boxes->count, scaled);
    for (size_t i = 0; i < boxes->count; i++)
        scaled[i] *= weights[i / width];
    free(*owned);
    boxes->type = TYPE_DOUBLE;
    boxes->data = *owned = scaled;
}

static bool has_box_for_each_query(const ArrayPair *boxes, const Array *logits)
{
    const Array *a = &boxes->original, *b = &boxes->result;

    return array_is_float(logits) && array_is_float(a) && a->type == b->type && a->count &&
           logits->count && logits->rank == 3 && a->rank == 3 && b->rank == 3 &&
           memcmp(a->dims, b->dims, sizeof a->dims) == 0 &&
           memcmp(a->dims, logits->dims, 2 * sizeof *a->dims) == 0;
}

/* Nobody reads the box of a query that found nothing, and training has not held it in place. */
static void weigh_boxes(ArrayPair *boxes, const Array *logits)
{
    size_t classes = (size_t)logits->dims[2], queries = logits->count / classes;
    double *numbers = calloc(logits->count + 2 * queries, sizeof *numbers);
    double *a = calloc(boxes->original.count, sizeof *a),
           *b = calloc(boxes->original.count, sizeof *b);

    if (numbers && a && b) {
        array_widen(logits, 0, logits->count, numbers);
        find_confidences(numbers, queries, classes, numbers + logits->count);
        scale_rows(&boxes->original, &boxes->owned[0], numbers + logits->count, a);
        scale_rows(&boxes->result, &boxes->owned[1], numbers + logits->count, b);
    } else {
        free(a);
        free(b);
    }
    free(numbers);
}

static void weigh_all_boxes(const Run *run, const Array *logits)
{
    for (size_t i = 0; i < run->count; i++)
        if (run->differences[i].meaning.kind == ONNXFUSE_OUTPUT_BOXES && run->outputs[i].is_read &&
            has_box_for_each_query(&run->outputs[i].pair, logits))
            weigh_boxes(&run->outputs[i].pair, logits);
}

static void prepare(const Run *run)
{
    for (size_t i = 0; i < run->count; i++)
        if (is_unmatched_selection(run, i))
            match_from(run, i);
    for (size_t i = 0; i < run->count && !run->exact; i++)
        if (run->differences[i].meaning.scores_boxes && run->outputs[i].is_read)
            weigh_all_boxes(run, &run->outputs[i].pair.original);
}

void differences_add(Difference differences[], Runtime *runtime, const Values *original,
                     const Values *result, bool exact)
{
    Run run = {differences, calloc(original->count + 1, sizeof *run.outputs),
               calloc(original->count + 1, sizeof(ArrayPair *)), original->count, exact};
    bool has_room = run.outputs && run.members;

    for (size_t i = 0; has_room && i < run.count; i++) {
        ArrayPair *pair = &run.outputs[i].pair;
        pair->row_axis = differences[i].meaning.row_axis;
        run.outputs[i].is_read = array_read(runtime, original->values[i], &pair->original) &&
                                 array_read(runtime, result->values[i], &pair->result);
    }
    if (has_room)
        prepare(&run);
    for (size_t i = 0; i < run.count; i++) {
        ArrayPair *pair = has_room && run.outputs[i].is_read ? &run.outputs[i].pair : NULL;
        if (!pair) {
            difference_add(&differences[i], runtime, original->values[i], result->values[i]);
            continue;
        }
        difference_add_arrays(&differences[i], runtime, &pair->original, &pair->result);
        free(pair->owned[0]);
        free(pair->owned[1]);
    }
    free(run.outputs);
    free(run.members);
}
