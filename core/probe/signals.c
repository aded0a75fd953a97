/* An image, a spectrogram or a wave is known by its shape and by the first window that slides over
 * it. The arithmetic before that window tells the scale of its numbers. */
#include <math.h>

#include "probe/feeds.h"

enum { MAX_DISTANCE = 24, SHORTEST_WAVE = 64, SHORTEST_SIDE = 32 };
enum { FEWEST_BANDS = 32, MOST_BANDS = 128 };

typedef struct {
    const Node *window;
    Level level;
} Reader;

static bool slides(const Node *node)
{
    return node->op == OP_Conv || node->op == OP_ConvInteger || node->op == OP_QLinearConv ||
           node->op == OP_STFT || node->op == OP_DFT;
}

static bool prepares(const Node *node)
{
    return op_has(node->op, MOVES | ELEMENTWISE | CENTRES) || node->op == OP_Resize ||
           node->op == OP_LayerNormalization || node->op == OP_QuantizeLinear ||
           node->op == OP_DequantizeLinear || node->op == OP_DynamicQuantizeLinear;
}

/* Bytes and 16-bit samples are scaled down, or have a mean such as 123.7 taken away. */
static Level level_before(const Node *node, const Value *value)
{
    const Value *other = node->n_inputs == 2 ? other_input(node, value) : NULL;
    if (!other || !other->tensor || !other->tensor->count || !dtype_is_float(other->type))
        return LEVEL_UNKNOWN;
    Number size = fabsl(tensor_number(other->tensor, 0));
    switch (node->op) {
    case OP_Mul: return size < 0.02 ? LEVEL_INTEGER : size >= 2 ? LEVEL_UNIT : LEVEL_UNKNOWN;
    case OP_Div: return size > 50 ? LEVEL_INTEGER : LEVEL_UNKNOWN;
    case OP_Add:
    case OP_Sub: return size > 50 ? LEVEL_INTEGER : size > 0.3 ? LEVEL_UNIT : LEVEL_UNKNOWN;
    default: return LEVEL_UNKNOWN;
    }
}

static Reader first_window(const Value *value, Level level, int distance, uint64_t mark)
{
    FOR_USES (use, value) {
        Node *user = use->user;
        job_tick(user->graph->model->job);
        if (user->visit == mark || role_of(use) != INPUT_DATA || !output_of(user, 0))
            continue;
        user->visit = mark;
        if (slides(user))
            return (Reader){user, level};
        Reader reader = {0};
        if (prepares(user) && distance < MAX_DISTANCE)
            reader = first_window(user->outputs[0], level ? level : level_before(user, value),
                                  distance + 1, mark);
        if (reader.window)
            return reader;
    }
    return (Reader){0};
}

static bool has_colours(const Value *input, int axis)
{
    return static_dim(input, axis) == 1 || static_dim(input, axis) == 3;
}

static bool is_long(const Value *input, int axis, int64_t least)
{
    return static_dim(input, axis) < 0 || static_dim(input, axis) >= least;
}

/* The axis of the rows; -1 for no image. Without a convolution, it must be a square in colour. */
static int rows_of_image(const Value *input, const Node *window)
{
    int rank = rank_of(input);
    if (rank < 3 || (window && rank_of(input_of(window, 0)) < 4))
        return -1;
    bool colours_first = has_colours(input, -3) && (rank > 3 || !has_colours(input, -1));
    int rows = colours_first ? rank - 2 : has_colours(input, -1) ? rank - 3 : -1;
    if (rows < 0 || window)
        return rows;
    return static_dim(input, colours_first ? -3 : -1) == 3 &&
                   static_dim(input, rows) >= SHORTEST_SIDE &&
                   static_dim(input, rows) == static_dim(input, rows + 1)
               ? rows
               : -1;
}

/* Its one long axis, the batch apart; else -1. */
static int time_of_wave(const Value *input, const Node *window)
{
    int64_t channels = static_dim(input_of(window, 0), 1);
    int time = -1, found = 0;
    if (window->op != OP_STFT && window->op != OP_DFT && channels != 1 && channels != 2)
        return -1;
    for (int axis = rank_of(input) > 1; axis < rank_of(input); axis++) {
        found += is_long(input, axis, 3);
        time = is_long(input, axis, SHORTEST_WAVE) ? axis : time;
    }
    return found == 1 ? time : -1;
}

static int time_of_frames(const Value *input, const Node *window)
{
    if (window->op != OP_Conv || static_dim(input_of(window, CONV_WEIGHTS), -1) < 2)
        return -1;
    for (int bands = 1; rank_of(input) == 3 && bands < 3; bands++) {
        if (static_dim(input, bands) >= FEWEST_BANDS && static_dim(input, bands) <= MOST_BANDS &&
            is_long(input, 3 - bands, MOST_BANDS))
            return 3 - bands;
    }
    return -1;
}

Signal signal_of(const Value *input)
{
    if (!dtype_is_numeric(input->type))
        return (Signal){0};
    Reader reader = first_window(input, LEVEL_UNKNOWN, 0, model_new_visit(input->graph->model));
    Level level = dtype_is_float(input->type) ? reader.level : LEVEL_INTEGER;
    int rows = rows_of_image(input, reader.window);
    int samples = reader.window ? time_of_wave(input, reader.window) : -1;
    int frames =
        reader.window && dtype_is_float(input->type) ? time_of_frames(input, reader.window) : -1;
    return rows >= 0      ? (Signal){SIGNAL_IMAGE, level, rows}
           : samples >= 0 ? (Signal){SIGNAL_WAVE, level, samples}
           : frames >= 0  ? (Signal){SIGNAL_FRAMES, LEVEL_UNKNOWN, frames}
                          : (Signal){0};
}
