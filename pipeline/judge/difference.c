#include "pipeline/judge/difference.h"

#include "pipeline/judge/statistics.h"
#include "support/text.h"

#include <float.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

enum { CHUNK = 1024, FEWEST_FOR_A_BACKGROUND = 64, FEWEST_FOR_A_HABIT = 3 };

#define MASK_AT_LEAST 1e3
#define LARGEST_LOG_OF_ZERO (-9.0) /* where another rounding has left a trace of the number */
#define GROSS_FROM 0.01            /* of a set's own largest value */

/* As fmax for numbers, without a call for each element. */
static double larger(double a, double b)
{
    return a > b ? a : b;
}

/* A map of probabilities counts as at least this large, however near zero it is. */
static double least_magnitude(const Difference *difference)
{
    return difference->meaning.is_probability ? FAINT_PROBABILITY : 0;
}

static void add_float(Difference *difference, double a, double b, double weight, double mask_from)
{
    difference->undefined |= isnan(a);
    if (a == -INFINITY && isfinite(b) && b > LARGEST_LOG_OF_ZERO)
        difference->fault = "has lost the fill value of a mask";
    if (!isfinite(a))
        return;
    difference->compared++;
    if (!isfinite(b)) {
        difference->fault = "is not finite where the original's is";
    } else if (fabs(a) < mask_from) {
        difference->max_error = larger(difference->max_error, fabs(a - b));
        difference->max_magnitude = larger(difference->max_magnitude, fabs(a));
        difference->product += a * b * weight;
        difference->original_square += a * a * weight;
        difference->result_square += b * b * weight;
    } else if (copysign(1, a) * b < MASK_AT_LEAST) {
        difference->fault = "has lost the fill value of a mask";
    } else {
        difference->max_mask_error = fmax(difference->max_mask_error, fabs(b / a - 1));
    }
}

/* As add_float for each, but far faster. False, with nothing added, where any is a special case. */
static bool add_ordinary(Difference *difference, const double *a, const double *b, size_t count,
                         double weight, double mask_from)
{
    double error = 0, magnitude = 0, product = 0, a_square = 0, b_square = 0;

    for (size_t i = 0; i < count; i++) {
        error = larger(error, fabs(a[i] - b[i]));
        magnitude = larger(magnitude, fabs(a[i]));
        product += a[i] * b[i];
        a_square += a[i] * a[i];
        b_square += b[i] * b[i];
    }
    if (!isfinite(a_square + b_square) || magnitude >= mask_from)
        return false;
    difference->compared += count;
    difference->max_error = larger(difference->max_error, error);
    difference->max_magnitude = larger(difference->max_magnitude, magnitude);
    difference->product += product * weight;
    difference->original_square += a_square * weight;
    difference->result_square += b_square * weight;
    return true;
}

static size_t chunk_at(const Array *array, size_t first)
{
    return array->count - first < CHUNK ? array->count - first : CHUNK;
}

static void add_floats(Difference *difference, const Array *original, const Array *result)
{
    double a[CHUNK], b[CHUNK], mask_from = array_mask_from(original);
    double faint = pow(least_magnitude(difference), 2),
           weight = 1 / fmax((double)original->count, 1);

    for (size_t first = 0; first < original->count; first += CHUNK) {
        size_t count = chunk_at(original, first);
        array_widen(original, first, count, a);
        array_widen(result, first, count, b);
        if (add_ordinary(difference, a, b, count, weight, mask_from))
            continue;
        for (size_t i = 0; i < count; i++)
            add_float(difference, a[i], b[i], weight, mask_from);
    }
    difference->product += faint;
    difference->original_square += faint;
    difference->result_square += faint;
    difference->unreadable |=
        !rows_add(&difference->rows, original, result, difference->meaning.is_probability) ||
        (difference->meaning.kind == ONNXFUSE_OUTPUT_LOGITS &&
         !logits_add(&difference->logits, original, result, difference->padded));
}

/* How many elements have the value that more than half of them have; else 0. */
static size_t count_background(const char *elements, size_t count, size_t size)
{
    const char *leader = elements;
    size_t lead = 0, votes = 0;

    for (const char *at = elements; at < elements + count * size; at += size) {
        leader = lead ? leader : at;
        lead = memcmp(at, leader, size) == 0 ? lead + 1 : lead - 1;
    }
    for (const char *at = elements; at < elements + count * size; at += size)
        votes += memcmp(at, leader, size) == 0;
    return votes > count / 2 ? votes : 0;
}

static void add_integers(Difference *difference, const Array *original, const Array *result,
                         size_t size)
{
    const char *a = original->data, *b = result->data;

    for (size_t i = 0; i < original->count; i++)
        difference->unequal += memcmp(a + i * size, b + i * size, size) != 0;
    difference->compared += original->count;
    difference->telling += original->count;
    if (original->count >= FEWEST_FOR_A_BACKGROUND)
        difference->telling -= count_background(a, original->count, size);
}

/* For the caller to free; NULL on failure. */
static char *string_at(Runtime *runtime, const Array *tensor, size_t index, size_t *length)
{
    const OrtApi *api = &runtime->api;
    char *text =
        runtime_ok(runtime, api->GetStringTensorElementLength(tensor->value, index, length))
            ? malloc(*length + 1)
            : NULL;

    if (text &&
        runtime_ok(runtime, api->GetStringTensorElement(tensor->value, *length, index, text)))
        return text;
    free(text);
    return NULL;
}

static void add_strings(Difference *difference, Runtime *runtime, const Array *original,
                        const Array *result)
{
    for (size_t i = 0; i < original->count; i++) {
        size_t a_length, b_length;
        char *a = string_at(runtime, original, i, &a_length);
        char *b = string_at(runtime, result, i, &b_length);
        difference->unreadable |= !a || !b;
        difference->unequal += a && b && (a_length != b_length || memcmp(a, b, a_length) != 0);
        free(a);
        free(b);
    }
    difference->compared += original->count;
    difference->telling += original->count;
}

void difference_add_arrays(Difference *difference, Runtime *runtime, const Array *original,
                           const Array *result)
{
    const Array *a = original, *b = result;

    if (a->type != b->type)
        difference->fault = "has a different element type";
    else if (a->rank != b->rank || memcmp(a->dims, b->dims, sizeof a->dims) != 0)
        difference->fault = "has a different shape";
    else if (array_is_float(a) && !difference->meaning.is_whole)
        add_floats(difference, a, b);
    else if (a->type == TYPE_STRING)
        add_strings(difference, runtime, a, b);
    else if (array_element_size(a))
        add_integers(difference, a, b, array_element_size(a));
    else
        difference->unreadable = true;
}

/* The items of a sequence, or the keys and then the values of a map. */
static bool add_parts(Difference *difference, Runtime *runtime, const OrtValue *original,
                      const OrtValue *result)
{
    const OrtApi *api = &runtime->api;
    size_t count = 0, result_count = 0;
    bool ok = runtime_ok(runtime, api->GetValueCount(original, &count)) &&
              runtime_ok(runtime, api->GetValueCount(result, &result_count));

    if (ok && count != result_count)
        difference->fault = "has a different length";
    for (size_t i = 0; ok && count == result_count && i < count; i++) {
        OrtValue *a = NULL, *b = NULL;
        ok = runtime_ok(runtime, api->GetValue(original, (int)i, runtime->allocator, &a)) &&
             runtime_ok(runtime, api->GetValue(result, (int)i, runtime->allocator, &b));
        if (ok)
            difference_add(difference, runtime, a, b);
        api->ReleaseValue(a);
        api->ReleaseValue(b);
    }
    return ok;
}

void difference_add(Difference *difference, Runtime *runtime, OrtValue *original, OrtValue *result)
{
    int kind = value_kind(runtime, original);
    Array a, b;

    if (kind != value_kind(runtime, result))
        difference->fault = "is a different kind of value";
    else if (kind == ORT_KIND_SEQUENCE || kind == ORT_KIND_MAP)
        difference->unreadable |= !add_parts(difference, runtime, original, result);
    else if (array_read(runtime, original, &a) && array_read(runtime, result, &b))
        difference_add_arrays(difference, runtime, &a, &b);
    else
        difference->unreadable |= kind != ORT_KIND_ABSENT;
}

static double share_of_magnitude(const Difference *difference, double error)
{
    double magnitude = fmax(difference->max_magnitude, least_magnitude(difference));

    return fmin(error / fmax(magnitude, FLT_MIN), DBL_MAX);
}

double difference_relative(const Difference *difference)
{
    return share_of_magnitude(difference, difference->max_error);
}

bool value_has_nan(Runtime *runtime, OrtValue *value)
{
    Difference own = {0};
    double numbers[CHUNK];
    Array array;

    if (!array_read(runtime, value, &array)) {
        difference_add(&own, runtime, value, value);
        return own.undefined;
    }
    for (size_t first = 0; array_is_float(&array) && first < array.count; first += CHUNK) {
        size_t count = chunk_at(&array, first);
        array_widen(&array, first, count, numbers);
        for (size_t i = 0; i < count; i++)
            if (isnan(numbers[i]))
                return true;
    }
    return false;
}

static double cosine_of(const Difference *difference)
{
    double norms = sqrt(difference->original_square) * sqrt(difference->result_square);

    if (norms > 0 && isfinite(norms))
        return fmin(difference->product / norms, 1);
    return difference->max_error == 0;
}

/* The result's norm over the original's, which the cosine cannot see. */
static double gain_of(const Difference *difference)
{
    double norm = fmax(sqrt(difference->original_square), FLT_MIN);

    return difference->max_error == 0 ? 1 : fmin(sqrt(difference->result_square) / norm, DBL_MAX);
}

static double mean(double sum, uint64_t count)
{
    return count ? sum / (double)count : 0;
}

static void note_worst(Worst *worst, double figure, const char *label)
{
    if (!worst->label || figure > worst->figure)
        *worst = (Worst){figure, label};
}

static double stray_share(const MatchFigures *matches)
{
    return matches->weight > 0 ? matches->stray_weight / matches->weight : 0;
}

/* Of the batch's items. A near tie changes one now and then, and a fault most of them. */
static double changed_share(const MatchFigures *matches)
{
    return matches->changed_groups < FEWEST_FOR_A_HABIT
               ? 0
               : mean((double)matches->changed_groups, matches->groups);
}

static double median_set_error(const Difference *difference)
{
    double errors[MOST_SET_ERRORS];

    memcpy(errors, difference->set_errors, sizeof errors);
    return difference->n_set_errors ? sort_for_median(errors, difference->n_set_errors) : 0;
}

void difference_merge(Difference *whole, const Difference *set, const char *label)
{
    if (set->compared && whole->n_set_errors < MOST_SET_ERRORS)
        whole->set_errors[whole->n_set_errors++] = set->max_error;
    note_worst(&whole->worst.gross, difference_relative(set) > GROSS_FROM ? set->max_error : 0,
               label);
    note_worst(&whole->worst.fault, set->fault != NULL, label);
    note_worst(&whole->worst.unequal, (double)set->unequal, label);
    note_worst(&whole->worst.error, set->max_error, label);
    note_worst(&whole->worst.distance, mean(set->rows.distance, set->rows.count), label);
    note_worst(&whole->worst.row, set->rows.worst_distance, label);
    note_worst(&whole->worst.kl, mean(set->logits.kl, set->logits.count), label);
    note_worst(&whole->worst.strays, stray_share(&set->matches), label);
    note_worst(&whole->worst.gap, set->matches.gap, label);

    whole->fault = whole->fault ? whole->fault : set->fault;
    whole->unreadable |= set->unreadable;
    whole->compared += set->compared;
    whole->unequal += set->unequal;
    whole->telling += set->telling;
    whole->max_error = fmax(whole->max_error, set->max_error);
    whole->max_magnitude = fmax(whole->max_magnitude, set->max_magnitude);
    whole->max_mask_error = fmax(whole->max_mask_error, set->max_mask_error);
    whole->product += set->product;
    whole->original_square += set->original_square;
    whole->result_square += set->result_square;
    whole->rows.count += set->rows.count;
    whole->rows.distance += set->rows.distance;
    whole->logits.count += set->logits.count;
    whole->logits.same_top += set->logits.same_top;
    whole->logits.kl += set->logits.kl;
    whole->matches.weight += set->matches.weight;
    whole->matches.stray_weight += set->matches.stray_weight;
    whole->matches.groups += set->matches.groups;
    whole->matches.changed_groups += set->matches.changed_groups;
}

static json_t *choices_to_json(const Difference *difference)
{
    return json_pack(
        "{sb sI sf sf sf ss* ss*}", "decided", difference->meaning.is_decided, "telling",
        (json_int_t)difference->telling, "strays", stray_share(&difference->matches), "changed",
        changed_share(&difference->matches), "gap", difference->worst.gap.figure, "worst_strays",
        difference->worst.strays.label, "worst_gap", difference->worst.gap.label);
}

static json_t *sets_to_json(const Difference *difference)
{
    return json_pack("{sf sf ss*}", "median_error",
                     share_of_magnitude(difference, median_set_error(difference)), "gross_error",
                     share_of_magnitude(difference, difference->worst.gross.figure), "worst_gross",
                     difference->worst.gross.label);
}

static json_t *evidence_to_json(const Difference *difference)
{
    double squared_error =
        difference->original_square + difference->result_square - 2 * difference->product;
    const Worst *by_rows =
        difference->rows.count ? &difference->worst.distance : &difference->worst.error;

    return json_pack(
        "{sf sf ss* sb sb sb sI sf sf sf sf sf s{ss* ss* ss* ss* ss* ss*}}", "magnitude",
        difference->max_magnitude, "squared_error", fmin(fmax(squared_error, 0), DBL_MAX), "fault",
        difference->fault, "unreadable", difference->unreadable, "random", difference->random,
        "cache", difference->meaning.kind == ONNXFUSE_OUTPUT_CACHE, "logit_rows",
        (json_int_t)difference->logits.count, "mask_error", difference->max_mask_error, "gain",
        gain_of(difference), "set_distance", difference->worst.distance.figure, "row_distance",
        difference->worst.row.figure, "set_kl", difference->worst.kl.figure, "worst", "fault",
        difference->worst.fault.label, "unequal", difference->worst.unequal.label, "error",
        difference->worst.error.label, "distance", by_rows->label, "row",
        difference->worst.row.label, "kl", difference->worst.kl.label);
}

json_t *difference_to_json(const Difference *difference, const char *name)
{
    const RowFigures *rows = &difference->rows;
    const LogitFigures *logits = &difference->logits;
    double cosine = cosine_of(difference);
    json_t *output = json_pack("{so sI sf sf sf sf so}", "name", text_to_json(name), "elements",
                               (json_int_t)difference->compared, "max_error",
                               fmin(difference->max_error, DBL_MAX), "relative_error",
                               difference_relative(difference), "cosine", cosine, "cosine_distance",
                               rows->count ? mean(rows->distance, rows->count) : 1 - cosine,
                               "evidence", evidence_to_json(difference));

    json_object_set_new(output, "choices", choices_to_json(difference));
    json_object_set_new(output, "sets", sets_to_json(difference));
    if (logits->count) {
        json_object_set_new(output, "kl", json_real(mean(logits->kl, logits->count)));
        json_object_set_new(output, "top_agreement",
                            json_real(mean((double)logits->same_top, logits->count)));
    }
    if (difference->unequal)
        json_object_set_new(output, "unequal", json_integer((json_int_t)difference->unequal));
    return output ? output
                  : json_pack("{so s{sb}}", "name", text_to_json(name), "evidence", "unreadable",
                              true);
}
