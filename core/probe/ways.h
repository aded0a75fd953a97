/* Following an input's elements through the graph. */
#ifndef PROBE_WAYS_H
#define PROBE_WAYS_H

#include "probe/feeds.h"

#define MAX_DISTANCE 24
#define MOST_LANDMARKS 256

/* What has become of the input's elements on their way. */
typedef enum {
    FORM_PLAIN,   /* scale * element + offset */
    FORM_JOINED,  /* added to another tensor, as masks are to each other */
    FORM_GATED,   /* multiplied with one */
    FORM_COUNTED, /* summed */
    FORM_OTHER,   /* integer arithmetic, which only a length or a size survives */
    FORM_LOST
} Form;

/* An input's part in a sum of integer inputs, such as 10 * a + b, in units of its elements. */
typedef struct {
    int parts;    /* the inputs that weigh as much; 0 where the value is no such sum */
    double spare; /* what the lighter ones may add */
    double radix; /* what the next heavier one weighs; 0 if there is none */
} Digit;

typedef struct {
    Form form;
    double scale, offset;
    bool is_guarded;
    int64_t column; /* the one place of the input's last axis that they come from; else -1 */
    Digit digit;
    int distance;
} Way;

static inline bool holds_floats(const FeedInput *feed_input)
{
    return dtype_is_float(feed_input->value->type);
}

/* What the node makes of the elements. */
Way way_through(const FeedInput *feed_input, const Node *user, int operand, Way way);

bool moves_operand(const Node *node, int operand);
bool is_comparison(const Node *node);
bool sums_operand(const Node *node, int operand);

/* These leave the elements that lie within bounds as they are. */
bool bounds_operand(const Node *node, int operand);

/* The constant on the other side of a node with two operands, before any move. */
const Tensor *constant_beside(const Node *node, int operand);
bool scalar_beside(const Node *node, int operand, double *number);

/* landmarks.c */
void mark_comparison(FeedInput *feed_input, const Node *user, int operand, Way way);
void mark_bounds(FeedInput *feed_input, const Node *user, Way way);

#endif
