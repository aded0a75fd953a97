#include "facts/window.h"

#define LARGEST_FIXED 4096

Window window_along(const Node *node, int axis, int n_axes, const Sym *kernel)
{
    Window window = {.stride = attr_entry(node, "strides", axis, 1),
                     .dilation = attr_entry(node, "dilations", axis, 1)};
    window.reach = sym_plus(sym_times(sym_plus(kernel, -1), window.dilation), 1);
    if (attr_is(node, "auto_pad", "NOTSET", "NOTSET")) {
        window.before = attr_entry(node, "pads", axis, 0);
        window.after = attr_entry(node, "pads", n_axes + axis, 0);
    } else {
        window.same = !attr_is(node, "auto_pad", "", "VALID");
    }
    return window;
}

const Sym *window_count(Window window, const Sym *size)
{
    const Sym *padded = sym_plus(sym_plus(size, window.before), window.after);
    const Sym *room = window.same ? sym_plus(size, -1) : sym_sub(padded, window.reach);
    return sym_plus(sym_floor_div(room, window.stride), 1);
}

static bool is_within(int64_t number, int64_t least)
{
    return number >= least && number <= LARGEST_FIXED;
}

bool fixed_window(const Node *conv, int axis, FixedWindow *fixed)
{
    const Value *weights = input_of(conv, CONV_WEIGHTS);
    Window window = window_along(conv, axis, rank_of(weights) - 2, dim_of(weights, 2 + axis));
    *fixed =
        (FixedWindow){static_dim(weights, 2 + axis), .stride = window.stride,
                      .dilation = window.dilation, .before = window.before, .after = window.after};
    if (!sym_to_int(window.reach, &fixed->reach) || !is_within(fixed->taps, 1) ||
        !is_within(fixed->stride, 1) || !is_within(fixed->dilation, 1))
        return false;
    if (!window.same)
        return is_within(fixed->before, 0) && is_within(fixed->after, 0);
    bool more_in_front = attr_is(conv, "auto_pad", "", "SAME_LOWER");
    fixed->before = (fixed->reach - 1 + more_in_front) / 2;
    fixed->after = fixed->reach - 1 - fixed->before;
    /* Runtimes differ on dilation under automatic padding. */
    return fixed->stride == 1 && fixed->dilation == 1;
}
