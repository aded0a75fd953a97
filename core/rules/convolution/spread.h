/* Whether anything would show if a Conv's neighbouring outputs shared their rounding and NaNs.
 *
 * A fault is a NaN, an infinity or a huge fill. It may stand in any float input, and a pole or a
 * mask may make one. An overflow is not followed. An outlier is a finite value that is far larger
 * than its neighbours. It may come from the same places, or from a constant or an integer that a
 * byte cannot hold. */
#ifndef RULES_CONVOLUTION_SPREAD_H
#define RULES_CONVOLUTION_SPREAD_H

#include "base/memo.h"
#include "facts/facts.h"

typedef struct {
    bool hides_faults;      /* its input may have one in places that no output shows */
    bool moves_phases;      /* its result is summed up to an angle, or becomes one by an Atan */
    bool magnifies_silence; /* with no bias between, it is normalized by position, or compared */
    bool roughens_flats;    /* equal outputs would differ, and that breaks a tie or is normalized */
    bool fears_outliers;    /* its input may have one that is later hidden, bounded or normalized */
} Spread;

/* The first call traces the whole model, and so does one for a Conv that was made since. */
Spread spread_at(Memo *memo, const Node *conv);

/* faults.c: from the inputs on. */

typedef enum {
    FAULTS_NOWHERE,
    FAULTS_IN_PLANES, /* a channel that has one has it at every position, as after a norm */
    FAULTS_ANYWHERE
} Faults;

void trace_faults(Memo *traced, const Graph *graph);
Faults faults_of(Job *job, Memo *traced, const Value *value);

/* Whether the value is the same at all positions of a result with this rank. */
bool has_one_position(const Value *value, int rank);

bool has_pole_by_position(const Node *node);

/* Whether it is an instance or a group norm. */
bool normalizes_planes(const Node *node);

/* outliers.c: likewise. */

void trace_outliers(Memo *traced, const Graph *graph);
bool may_hold_outliers(Job *job, Memo *traced, const Value *value);

/* exposure.c: from the outputs back. */

enum {
    /* An output is not finite if any one element is this. */
    SHOWS_NAN = 1 << 0,
    SHOWS_PLUS_INFINITY = 1 << 1,
    SHOWS_MINUS_INFINITY = 1 << 2,
    SHOWS_INFINITY = SHOWS_PLUS_INFINITY | SHOWS_MINUS_INFINITY,
    SHOWS_ALL = SHOWS_NAN | SHOWS_INFINITY
};

/* What this use shows of its operand, given what is shown of its node's first result. */
unsigned shown_through(const Use *use, unsigned shown);

/* The same for the elements that a product does read. */
unsigned shown_through_weights(const Node *product, unsigned shown);

#endif
