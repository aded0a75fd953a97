/* The elements of a made input, by its role. */
#include <math.h>

#include "probe/feeds.h"

enum { USUAL_INTEGERS = 128, WIDEST_INTEGER = 1000, LARGEST_RARE_SIZE = 256, LARGEST_COUNT = 7 };
enum { MOST_SETTINGS = 4 }; /* in an input that lists some */

typedef struct {
    int64_t first, end;
} Interval;

static int64_t draw(Filler *filler, Interval interval)
{
    return interval.first +
           (int64_t)(filler_uniform(filler) * (double)(interval.end - interval.first));
}

/* Row 0 is whole. With left padding, row 2 is nothing but padding. */
static bool attends(Padding padding, int64_t row, int64_t column, int64_t length)
{
    int64_t padded = row % 3 * length / 3;
    switch (padding) {
    case PAD_RIGHT: return column < length - padded;
    case PAD_HOLES: return column == 0 || (column + row) % 3 != 1;
    case PAD_LEFT: return row % 3 != 2 && column >= padded;
    default: return true;
    }
}

static int64_t clamped(double number)
{
    return (int64_t)fmin(fmax(number, -INT32_MAX), INT32_MAX);
}

static Interval indices_of(Filler *filler, const Table *table)
{
    int64_t known = sizes_value(filler->sizes, table->rows);
    double rows = known < 0 ? 2 : (double)known;
    double at_first = -table->offset / table->scale, at_end = (rows - table->offset) / table->scale;
    if (table->scale < 0)
        return (Interval){clamped(floor(at_end)) + 1, clamped(floor(at_first)) + 1};
    return (Interval){clamped(ceil(at_first)), clamped(ceil(at_end))};
}

static bool has_table_for(const FeedInput *feed_input, int64_t column)
{
    for (size_t i = 0; column >= 0 && i < feed_input->tables.count; i++) {
        if (feed_input->tables.at[i].column == column)
            return true;
    }
    return false;
}

/* What every table takes. One behind a guard takes all, and counts only where there is no other. */
static Interval index_range(Filler *filler, const FeedInput *feed_input, int64_t column)
{
    Interval strict = {0, INT32_MAX}, guarded = {0, 1};
    bool has_own = has_table_for(feed_input, column);
    for (size_t i = 0; i < feed_input->tables.count; i++) {
        const Table *table = &feed_input->tables.at[i];
        if (has_own && table->column >= 0 && table->column != column)
            continue;
        Interval own = indices_of(filler, table);
        if (table->is_guarded)
            guarded.end = MAX(guarded.end, own.end);
        else
            strict = (Interval){MAX(strict.first, own.first), MIN(strict.end, own.end)};
    }
    Interval range = strict.end < INT32_MAX ? strict : guarded;
    DType type = feed_input->value->type;
    while (dtype_is_integer(type) && range.end > 1 && !dtype_holds(type, (Number)range.end - 1))
        range.end = (int64_t)1 << ilogb((double)range.end - 1); /* a type ends at a power of two */
    range.end = MAX(range.end, range.first + 1);
    if (filler->values == VALUES_SMALL)
        range.end = MIN(range.end, range.first + 2);
    return range;
}

/* Of an integer of one or two bytes. */
static Interval every_value(DType type)
{
    int64_t count = dtype_size(type) == 1 ? UINT8_MAX + 1 : UINT16_MAX + 1;
    return dtype_holds(type, -1) ? (Interval){-count / 2, count / 2} : (Interval){0, count};
}

/* A byte gets every value. A wider integer gets some on both sides of each landmark. */
static Interval integer_range(const Filler *filler, const FeedInput *feed_input, DType type)
{
    Interval range = {0, USUAL_INTEGERS};
    if (filler->values == VALUES_SMALL || type == DT_BOOL)
        return (Interval){0, 2};
    if (dtype_size(type) == 1 || (dtype_size(type) == 2 && filler->values == VALUES_OUTLANDISH))
        return every_value(type);
    if (filler->values == VALUES_OUTLANDISH)
        range = (Interval){dtype_holds(type, -1) ? -WIDEST_INTEGER : 0, WIDEST_INTEGER};
    for (size_t i = 0; i < feed_input->landmarks.count; i++)
        range.end = MAX(range.end, clamped(2 * (double)feed_input->landmarks.at[i]));
    return range;
}

/* A length that is worked on before it meets the positions is taken for that of the first input. */
static int64_t full_length(Filler *filler, const FeedInput *feed_input)
{
    int64_t positions =
        feed_input->tables.count ? sizes_value(filler->sizes, feed_input->tables.at[0].rows) : -1;
    return filler->values == VALUES_SMALL ? 1
           : positions > 0                ? positions
                                          : sizes_length(filler->sizes);
}

static double any_float(Filler *filler)
{
    if (filler->values == VALUES_SMALL) /* within the domain of Sqrt, Log and Acos */
        return 0.1 + 0.8 * filler_uniform(filler);
    double sum = 0;
    for (int i = 0; i < 3; i++)
        sum += filler_uniform(filler);
    return 2 * sum - 3; /* nearly a standard normal */
}

/* Rows of floats beside ids come from another model, as an encoder's states or a speaker's
 * embedding do, and can be far smaller than 1. Larger ones make an unscaled attention over them so
 * sharp that any rounding picks another key, and drive what they condition out of its range. */
static double scale_of(const Filler *filler, const OnnxfuseTensor *tensor)
{
    const double of_states = 0.2;
    return filler->has_ids && (tensor->rank == 2 || tensor->rank == 3) ? of_states : 1;
}

static void store(const OnnxfuseTensor *tensor, int64_t index, Number number)
{
    bool fits = dtype_is_float(tensor->type) || dtype_holds(tensor->type, number);
    number_store(tensor->type, (void *)tensor->data, (size_t)index, fits ? number : 1);
}

static int64_t row_length(const OnnxfuseTensor *tensor)
{
    return tensor->rank ? tensor->dims[tensor->rank - 1] : 1;
}

static Padding padding_of(const Filler *filler, const FeedInput *feed_input, size_t rank)
{
    if (rank < 2 && filler->padding)
        return PAD_HOLES;
    return feed_input->gives_lengths && filler->padding ? PAD_RIGHT : filler->padding;
}

static bool has_columns(const FeedInput *feed_input)
{
    for (size_t i = 0; i < feed_input->tables.count; i++) {
        if (feed_input->tables.at[i].column >= 0)
            return true;
    }
    return false;
}

static void fill_numbers(Filler *filler, const FeedInput *feed_input, const OnnxfuseTensor *tensor,
                         int64_t count)
{
    int64_t length = row_length(tensor);
    int64_t first_row = count == length; /* a lone row is a padded one */
    int64_t past = sizes_past(filler->sizes), full = full_length(filler, feed_input);
    Padding padding = padding_of(filler, feed_input, tensor->rank);
    bool by_column = has_columns(feed_input);
    Interval range = feed_input->role == ROLE_INDEX
                         ? index_range(filler, feed_input, -1)
                         : integer_range(filler, feed_input, tensor->type);
    for (int64_t i = 0; i < count; i++) {
        Number number;
        job_tick(filler->job);
        range = by_column ? index_range(filler, feed_input, i % length) : range;
        switch (feed_input->role) {
        case ROLE_MASK:
            number = attends(padding, first_row + i / length, i % length, length);
            break;
        case ROLE_LENGTH: number = (Number)(full - (filler->padding ? i % 3 * full / 3 : 0)); break;
        case ROLE_SIZE: number = (Number)(filler->values == VALUES_SMALL ? 1 : filler->size); break;
        case ROLE_FACTOR: number = 0.8 + 0.4 * filler_uniform(filler); break;
        case ROLE_POSITION: number = (Number)(past + i % length); break;
        case ROLE_INDEX: number = (Number)draw(filler, range); break;
        case ROLE_SWITCH: number = feed_input->setting; break;
        default:
            number = dtype_is_float(tensor->type) ? scale_of(filler, tensor) * any_float(filler)
                                                  : (Number)draw(filler, range);
        }
        store(tensor, i, number);
    }
}

static Interval legal_landmarks(Filler *filler, const FeedInput *feed_input)
{
    bool takes_all = filler->values == VALUES_OUTLANDISH;
    Interval all = {takes_all ? -INT32_MAX : 0, INT32_MAX};
    switch (feed_input->role) {
    case ROLE_MASK: return (Interval){0, static_count(feed_input->value) == 1 ? 2 : 0};
    case ROLE_SIZE: return (Interval){0, LARGEST_RARE_SIZE};
    case ROLE_LENGTH: return (Interval){1, full_length(filler, feed_input) + 1};
    case ROLE_INDEX: return takes_all ? all : index_range(filler, feed_input, -1);
    default: return all;
    }
}

static void add_ends(Job *job, Numbers *numbers, Interval range)
{
    PUSH(job, numbers, (Number)range.first);
    PUSH(job, numbers, (Number)(range.end - 1));
}

/* The ends of a table or of a byte are landmarks too, and so is what may be more than a mask. */
static Numbers landmarks_of(Filler *filler, const FeedInput *feed_input)
{
    Interval legal = legal_landmarks(filler, feed_input);
    DType type = feed_input->value->type;
    Numbers chosen = {0};
    for (size_t i = 0; i < feed_input->landmarks.count; i++) {
        Number number = feed_input->landmarks.at[i];
        if (number >= legal.first && number < legal.end)
            PUSH(filler->job, &chosen, number);
    }
    if (feed_input->role == ROLE_INDEX && !has_columns(feed_input))
        add_ends(filler->job, &chosen, index_range(filler, feed_input, -1));
    if (feed_input->role == ROLE_DATA && dtype_is_integer(type) && dtype_size(type) == 1)
        add_ends(filler->job, &chosen, every_value(type));
    if (feed_input->role == ROLE_MASK && feed_input->is_unproved &&
        filler->values == VALUES_OUTLANDISH)
        add_ends(filler->job, &chosen, (Interval){2, LARGEST_COUNT + 1});
    return chosen;
}

/* A setting has one landmark in each round. Each such input is a digit of the round, with the
 * earlier digits added, so that the first rounds already move all of them. */
static void place_setting(Filler *filler, Numbers landmarks, const OnnxfuseTensor *tensor,
                          int64_t count)
{
    int64_t total = (int64_t)landmarks.count, period = filler->period;
    int64_t stride = (total + period - 1) / period;
    int64_t choice = (filler->round % period * stride + filler->round / period) % total;
    for (int64_t i = 0; i < count; i++)
        store(tensor, i, landmarks.at[choice]);
    filler->period = MIN(period * total, INT32_MAX);
    filler->has_leftover |= filler->round + 1 < filler->period;
}

static bool is_setting(const FeedInput *feed_input, int64_t count)
{
    return (feed_input->landmarks.count || feed_input->role == ROLE_MASK) &&
           feed_input->role != ROLE_INDEX &&
           (count == 1 || (count <= MOST_SETTINGS && feed_input->role != ROLE_MASK));
}

/* They are spread evenly. Those that find no room wait for the next round. */
static void spread_landmarks(Filler *filler, Numbers landmarks, const OnnxfuseTensor *tensor,
                             int64_t count)
{
    int64_t total = (int64_t)landmarks.count, placed = MIN(total, count);
    for (int64_t i = 0; i < placed; i++)
        store(tensor, (2 * i + 1) * count / (2 * placed),
              landmarks.at[(filler->round * placed + i) % total]);
    filler->has_leftover |= placed && (filler->round + 1) * placed < total;
}

/* Where each column has a table of its own, the first row picks their last rows. */
static void place_last_rows(Filler *filler, const FeedInput *feed_input,
                            const OnnxfuseTensor *tensor, int64_t count)
{
    for (int64_t column = 0; column < MIN(row_length(tensor), count); column++) {
        job_tick(filler->job);
        store(tensor, column, (Number)(index_range(filler, feed_input, column).end - 1));
    }
}

static void place_landmarks(Filler *filler, const FeedInput *feed_input,
                            const OnnxfuseTensor *tensor, int64_t count)
{
    Numbers landmarks = landmarks_of(filler, feed_input);
    if (feed_input->role == ROLE_INDEX && has_columns(feed_input) && !filler->round)
        place_last_rows(filler, feed_input, tensor, count);
    if (landmarks.count && is_setting(feed_input, count))
        place_setting(filler, landmarks, tensor, count);
    else
        spread_landmarks(filler, landmarks, tensor, count);
}

bool has_rare_values(const FeedInput *feed_input)
{
    const Value *input = feed_input->value;
    switch (feed_input->role) {
    case ROLE_SWITCH: return false;
    case ROLE_MASK: return static_count(input) == 1 || feed_input->is_unproved;
    case ROLE_INDEX: return true;
    default:
        return feed_input->landmarks.count ||
               (feed_input->words.count && input->type == DT_STRING) ||
               (feed_input->role == ROLE_DATA && !feed_input->signal.kind &&
                !feed_input->fallback && dtype_is_integer(input->type));
    }
}

/* A default may be a weight, so the model stays itself only near it. A 0 gets both signs. */
static void fill_near_default(Filler *filler, const Tensor *fallback, const OnnxfuseTensor *tensor,
                              int64_t count)
{
    const void *elements = tensor_bytes(fallback);
    bool has_signs = filler->values == VALUES_OUTLANDISH;
    filler->has_leftover |= has_signs && count == 1 && !filler->round &&
                            dtype_is_float(tensor->type) && tensor_number(fallback, 0) == 0;
    for (int64_t i = 0; i < count; i++) {
        Number number = number_load(fallback->type, elements, (size_t)i % fallback->count);
        if (!dtype_is_float(tensor->type))
            number += dtype_holds(tensor->type, number + 1) ? 1 : -1;
        else if (number != 0)
            number *= 0.9 + 0.2 * filler_uniform(filler);
        else
            number = (has_signs && (i + filler->round) % 2 ? -0.1 : 0.1) * filler_uniform(filler);
        store(tensor, i, number);
    }
}

/* Floats and bytes may be weights, and a size must fit the graph. */
static bool stays_near_default(const FeedInput *feed_input)
{
    const Tensor *fallback = feed_input->fallback;
    if (!fallback || !fallback->count)
        return false;
    return dtype_is_float(fallback->type)
               ? feed_input->role <= ROLE_FACTOR
               : feed_input->role == ROLE_SIZE ||
                     (feed_input->role == ROLE_DATA && dtype_size(fallback->type) == 1);
}

static void fill_strings(Filler *filler, const FeedInput *feed_input, const char **strings,
                         int64_t count)
{
    static const char *const words[] = {"a", "the", "model", "1"};
    int64_t listed = (int64_t)feed_input->words.count;
    for (int64_t i = 0; i < count; i++) {
        int64_t choice = draw(filler, (Interval){0, listed ? listed + 1 : (int)COUNT_OF(words)});
        if (filler->values >= VALUES_RARE && filler->round * count + i < listed)
            choice = filler->round * count + i;
        strings[i] = choice < listed ? feed_input->words.at[choice] : words[choice - listed];
    }
    filler->has_leftover |=
        filler->values >= VALUES_RARE && count && (filler->round + 1) * count < listed;
}

void fill_keys(const FeedInput *feed_input, const OnnxfuseTensor *tensor, int64_t count)
{
    Job *job = feed_input->value->graph->model->job;
    const char **strings = (const char **)tensor->data;
    for (size_t i = 0; i < (size_t)count; i++) {
        if (tensor->type == DT_STRING)
            strings[i] =
                i < feed_input->words.count ? feed_input->words.at[i] : job_format(job, "%zu", i);
        else
            store(tensor, (int64_t)i,
                  i < feed_input->landmarks.count ? feed_input->landmarks.at[i] : (Number)i);
    }
}

void fill_input(Filler *filler, const FeedInput *feed_input, const OnnxfuseTensor *tensor,
                int64_t count)
{
    if (tensor->type == DT_STRING)
        fill_strings(filler, feed_input, (const char **)tensor->data, count);
    else if (stays_near_default(feed_input))
        fill_near_default(filler, feed_input->fallback, tensor, count);
    else if (feed_input->signal.kind && filler->values != VALUES_SMALL && count)
        fill_signal(filler, feed_input->signal, tensor, count);
    else
        fill_numbers(filler, feed_input, tensor, count);
    if (filler->values >= VALUES_RARE && tensor->type != DT_STRING &&
        feed_input->kind != ONNXFUSE_MAP && has_rare_values(feed_input))
        place_landmarks(filler, feed_input, tensor, count);
}
