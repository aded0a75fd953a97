/* Shapes of recurrent layers and Fourier transforms, and of what is drawn at random. */
#include "facts/infer.h"

void infer_recurrent(Node *node)
{
    const Value *x = input_of(node, RECURRENT_X);
    bool batch_first = attr_int(node, "layout", 0);
    const Sym *length = dim_of(x, batch_first), *batch = dim_of(x, !batch_first);
    const Sym *ways = number(node, attr_is(node, "direction", "forward", "bidirectional") ? 2 : 1);
    int64_t given = attr_int(node, "hidden_size", 0);
    const Sym *width = given > 0 ? number(node, given) : NULL;
    set_shape(node,
              batch_first ? SHAPE(batch, length, ways, width) : SHAPE(length, ways, batch, width));
    for (int i = 1; i < node->n_outputs; i++)
        set_facts(node->outputs[i], x->type,
                  batch_first ? SHAPE(batch, ways, width) : SHAPE(ways, batch, width));
}

void infer_stft(Node *node)
{
    const Value *signal = input_of(node, STFT_SIGNAL), *window = input_of(node, STFT_WINDOW);
    const Sym *frame =
        window ? dim_of(window, 0) : content_of(input_of(node, STFT_FRAME_LENGTH), 0);
    int64_t step = 0;
    sym_to_int(content_of(input_of(node, STFT_FRAME_STEP), 0), &step);
    /* Runtimes differ on a signal that is shorter than a frame, and on one side of a complex one.
     */
    const Sym *frames = sym_no_larger(frame, dim_of(signal, 1))
                            ? sym_plus(sym_floor_div(sym_sub(dim_of(signal, 1), frame), step), 1)
                            : NULL;
    const Sym *bins = frame;
    if (attr_int(node, "onesided", 1))
        bins = rank_of(signal) == 2 || static_dim(signal, 2) == 1
                   ? sym_plus(sym_floor_div(frame, 2), 1)
                   : NULL;
    set_shape(node, SHAPE(dim_of(signal, 0), frames, bins, number(node, 2)));
}

static int dft_axis(const Node *node)
{
    Ints given = {1, {node->graph->model->opset >= 20 ? -2 : attr_int(node, "axis", 1)}};
    if (input_of(node, DFT_AXIS) &&
        (!ints_of(input_of(node, DFT_AXIS), &given) || given.count != 1))
        return -1;
    return normal_axis(given.at[0], rank_of(input_of(node, DFT_X)));
}

void infer_dft(Node *node)
{
    Shape shape = shape_of(input_of(node, DFT_X));
    int axis = dft_axis(node);
    bool one_side = attr_int(node, "onesided", 0);
    if (axis < 0 || axis == shape.rank - 1 || (one_side && attr_int(node, "inverse", 0)))
        return;
    const Sym *length =
        input_of(node, DFT_LENGTH) ? content_of(input_of(node, DFT_LENGTH), 0) : shape.dim[axis];
    shape.dim[axis] = one_side ? sym_plus(sym_floor_div(length, 2), 1) : length;
    shape.dim[shape.rank - 1] = number(node, 2);
    set_shape(node, shape);
}

void infer_like(Node *node)
{
    const Value *like = input_of(node, 0);
    set_facts(node->outputs[0], type_attribute(node, "dtype", like->type), shape_of(like));
}

void infer_random(Node *node)
{
    Ints sizes;
    Shape shape = shape_of_rank(
        list_operand(node, "shape", -1, &sizes) == LIST_KNOWN ? sizes.count : UNKNOWN_RANK);
    for (int i = 0; i < shape.rank; i++)
        shape.dim[i] = sizes.at[i] >= 0 ? number(node, sizes.at[i]) : NULL;
    set_facts(node->outputs[0], type_attribute(node, "dtype", DT_FLOAT), shape);
}

void infer_multinomial(Node *node)
{
    int64_t samples = attr_int(node, "sample_size", 1);
    set_facts(node->outputs[0], type_attribute(node, "dtype", DT_INT32),
              SHAPE(dim_of(input_of(node, 0), 0), samples >= 0 ? number(node, samples) : NULL));
}
