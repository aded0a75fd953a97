/* Padding can also be told by a length for each sequence, or by a mask with more axes. `tokens`
 * follows neither, and must not take their padding for a token. */
#include "rules/rows/reading.h"

static bool is_mask_of(const Node *attention, const Use *use)
{
    if (attention->op == OP_Softmax)
        return true;
    InputRole role = op_input(attention->op, (int)(use - attention->inputs)).role;
    return op_has(attention->op, ATTENDS) && (role == INPUT_MASK || role == INPUT_SCORE_BIAS);
}

static bool ends_with_own_tokens(Stream *stream, const Node *attention, const Value *mask)
{
    return stream_gives_keys(stream, attention) &&
           (sym_equal(dim_of(mask, -1), stream->length) || stream_ends_keys(stream, attention));
}

static bool masks_own_tokens(Stream *stream, Value *input)
{
    uint64_t mark = model_new_visit(input->graph->model);
    ValueList pending = {0};
    PUSH(stream->job, &pending, input);
    while (pending.count) {
        const Value *value = pending.at[--pending.count];
        FOR_USES (use, value) {
            Node *user = use->user;
            job_tick(stream->job);
            if (is_mask_of(user, use) && ends_with_own_tokens(stream, user, value))
                return true;
            if (user->visit != mark && op_has(user->op, ELEMENTWISE | MOVES) && output_of(user, 0))
                PUSH(stream->job, &pending, user->outputs[0]);
            user->visit = mark;
        }
    }
    return false;
}

const Value *other_padding_input(Model *model, Value *output, int token_axis)
{
    Stream stream = stream_of(model, output, token_axis);
    for (size_t i = 0; i < model->graph->inputs.count; i++) {
        Value *input = model->graph->inputs.at[i];
        bool has_shape =
            rank_of(input) > 2 || (rank_of(input) == 1 && !dtype_is_float(input->type));
        if (has_shape && sym_equal(dim_of(input, 0), stream.batch) &&
            masks_own_tokens(&stream, input))
            return input;
    }
    return NULL;
}
