/* The elements of a made input, by its role. */
#include "probe/feeds.h"

/* From 0 up to 1. */
static double uniform(Filler *filler)
{
    filler->random = filler->random * 6364136223846793005U + 1442695040888963407U;
    return (double)(filler->random >> 11) * 0x1p-53;
}

static int64_t below(Filler *filler, int64_t limit)
{
    return (int64_t)(uniform(filler) * (double)limit);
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

typedef struct {
    int64_t first, count;
} IndexRange;

static IndexRange index_range(Filler *filler, const FeedInput *feed_input)
{
    int64_t first = 0, end = INT32_MAX;
    for (size_t i = 0; i < feed_input->tables.count; i++) {
        const Table *table = &feed_input->tables.at[i];
        int64_t rows = sizes_value(filler->sizes, table->rows);
        first = MAX(first, -table->offset);
        end = MIN(end, (rows < 0 ? 2 : rows) - table->offset);
    }
    return (IndexRange){first, MAX(filler->small_values ? 2 : end - first, 1)};
}

/* A length that is worked on before it meets the positions is taken for that of the first input. */
static int64_t full_length(Filler *filler, const FeedInput *feed_input)
{
    int64_t positions =
        feed_input->tables.count ? sizes_value(filler->sizes, feed_input->tables.at[0].rows) : -1;
    return filler->small_values ? 1 : positions > 0 ? positions : sizes_length(filler->sizes);
}

static Number any_number(Filler *filler, DType type)
{
    if (!dtype_is_float(type))
        return (Number)below(filler, INT8_MAX + 1);
    if (filler->small_values) /* within the domain of Sqrt, Log and Acos */
        return 0.1 + 0.8 * uniform(filler);
    double sum = 0;
    for (int i = 0; i < 3; i++)
        sum += uniform(filler);
    return 2 * sum - 3; /* nearly a standard normal */
}

/* Rows of floats beside ids come from another model, as an encoder's states or a speaker's
 * embedding do, and can be far smaller than 1. Larger ones make an unscaled attention over them so
 * sharp that any rounding picks another key, and drive what they condition out of its range. */
static double scale_of(const Filler *filler, const OnnxfuseTensor *tensor)
{
    const double of_states = 0.2;
    bool has_rows = tensor->rank == 2 || tensor->rank == 3;
    return filler->has_ids && has_rows && dtype_is_float(tensor->type) ? of_states : 1;
}

static void fill_numbers(Filler *filler, const FeedInput *feed_input, const OnnxfuseTensor *tensor,
                         int64_t count)
{
    int64_t length = tensor->rank ? tensor->dims[tensor->rank - 1] : 1;
    int64_t first_row = count == length; /* a lone row is a padded one */
    int64_t past = sizes_past(filler->sizes);
    Padding padding = tensor->rank >= 2 ? filler->padding : PAD_NONE;
    IndexRange range = index_range(filler, feed_input);
    int64_t full = full_length(filler, feed_input);
    for (int64_t i = 0; i < count; i++) {
        Number number;
        job_tick(filler->job);
        switch (feed_input->role) {
        case ROLE_MASK:
            number = attends(padding, first_row + i / length, i % length, length);
            break;
        case ROLE_LENGTH: number = (Number)(full - (filler->padding ? i % 3 * full / 3 : 0)); break;
        case ROLE_SIZE: number = (Number)(filler->small_values ? 1 : filler->size); break;
        case ROLE_FACTOR: number = 0.8 + 0.4 * uniform(filler); break;
        case ROLE_POSITION: number = (Number)(past + i % length); break;
        case ROLE_INDEX: number = (Number)(range.first + below(filler, range.count)); break;
        case ROLE_SWITCH: number = filler->switch_on; break;
        default: number = scale_of(filler, tensor) * any_number(filler, tensor->type);
        }
        bool fits = dtype_is_float(tensor->type) || dtype_holds(tensor->type, number);
        number_store(tensor->type, (void *)tensor->data, (size_t)i, fits ? number : 1);
    }
}

static void fill_strings(Filler *filler, const char **strings, int64_t count)
{
    static const char *const words[] = {"a", "the", "model", "1"};
    for (int64_t i = 0; i < count; i++)
        strings[i] = words[below(filler, COUNT_OF(words))];
}

void fill_input(Filler *filler, const FeedInput *feed_input, const OnnxfuseTensor *tensor,
                int64_t count)
{
    if (tensor->type == DT_STRING)
        fill_strings(filler, (const char **)tensor->data, count);
    else
        fill_numbers(filler, feed_input, tensor, count);
}
