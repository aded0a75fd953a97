/* How the kernel of a convolution or a pool moves along one spatial axis. */
#ifndef FACTS_WINDOW_H
#define FACTS_WINDOW_H

#include "facts/facts.h"

typedef struct {
    const Sym *reach; /* of the dilated kernel */
    int64_t stride, dilation;
    int64_t before, after; /* the padding, unless `same` */
    bool same;             /* padded so that the stride alone decides the size */
} Window;

/* `axis` counts the spatial axes, of which there are `n_axes`. */
Window window_along(const Node *node, int axis, int n_axes, const Sym *kernel);

/* How many places it takes on an axis of this size. */
const Sym *window_count(Window window, const Sym *size);

/* A window in plain numbers, all of them small enough to multiply. */
typedef struct {
    int64_t taps, reach, stride, dilation, before, after;
} FixedWindow;

/* Of a Conv. False where a number is unknown, is out of range, or depends on the input's size. */
bool fixed_window(const Node *conv, int axis, FixedWindow *fixed);

#endif
