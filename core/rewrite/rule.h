/* What a rule sees of the rewriter.
 *
 * A rule looks at one node. If it can improve the graph there, it claims the nodes that it makes
 * redundant, emits new ones, names the values that they replace, and returns true. All of that is
 * staged. The driver then checks that nothing else needs a claimed node, that the target can run
 * each new one and that no cycle arises, and commits; otherwise the graph stays as it was.
 *
 * Each rule owes two things. It keeps every result, on the strength of the facts alone. And it
 * moves the graph one way, so that rewriting ends and a second run finds nothing to do. */
#ifndef REWRITE_RULE_H
#define REWRITE_RULE_H

#include "base/memo.h"
#include "facts/view.h"
#include "request/plan.h"
#include "rewrite/pattern.h"
#include "target/target.h"

typedef struct Match Match;
typedef struct Form Form;

/* Normalization runs to a fixed point before the other stages, and again after each. */
typedef enum {
    STAGE_NORMALIZE,
    STAGE_LOCAL,
    STAGE_ATTENTION,
    STAGE_CHANNELS_LAST,
    STAGE_LAYOUT,
    STAGE_RESIDUAL,
    STAGE_LEFTOVER,
    STAGE_ROWS, /* from here on, a stage waits until no earlier rule applies */
    STAGE_PADDING,
    STAGE_PRECISION, /* the lossy rules */
    STAGE_CONVOLUTION,
    STAGE_BRANCHES, /* once, at the very end: other rules cannot see through a choice at run time */
    STAGE_BODIES,   /* after that, for the same reason */
    STAGE_COUNT
} Stage;

typedef struct Rule {
    const char *name;
    const char *summary;
    Stage stage;
    Op starts[6];       /* the operators that it starts from; none means all */
    const Pat *pattern; /* optional; its operators are claimed */
    Op landmark;        /* the operator in the pattern that names the site; default: the root */
    Op needs;           /* targets without this operator do not list the rule */
    int fallbacks;      /* further attempts, told apart by Match.attempt */
    bool is_cleanup;    /* counted in the report, but with no sites */
    bool (*suits)(const Target *target); /* optional; other targets neither run nor list it */
    bool (*rewrite)(Match *m);
    const Form *forms; /* of a rule that has a choice: see forms.h */
    size_t n_forms;
    Precision precision; /* of a lossy rule: the option that turns it on */
    bool gains_unseen;   /* in memory, or on repeated rows: no race shows that */
} Rule;

typedef enum {
    WHY_STRUCTURE,
    WHY_CONSTANT,
    WHY_ATTRIBUTE,
    WHY_DTYPE,
    WHY_SHAPE,
    WHY_SHAPE_UNKNOWN,
    WHY_SHARED_VALUE,
    WHY_INEXACT,
    WHY_OPSET,
    WHY_TARGET,
    WHY_RUNTIME,
    WHY_NOT_PROFITABLE,
    WHY_SEARCH_LIMIT,
    WHY_RANGE,
    WHY_COUNT
} Why;

typedef struct {
    const char *key;
    const char *text; /* or NULL, for a number */
    int64_t number;
} Note;

#define MAX_NOTES 6

struct Match {
    Model *model;
    Job *job;
    const Target *target;
    const Rule *rule;
    bool forced; /* the user wants it even where it is not profitable */
    const Plan *plan;
    Node *root;
    Node *site; /* where a decline is recorded; a rule may change it, or clear it to stay silent */
    int attempt;
    Value *slot[MAX_SLOTS];
    const char *shared_hint; /* advice for when a claimed value turns out to be needed elsewhere */
    Memo *memo;              /* the rules' own notes, kept for one sweep of one graph */
    Memo *job_memo;          /* the same, kept for the whole job */
    void *context;           /* the caller's, for a rule that runs on its own or surveys */

    struct Staging *staging; /* the driver's */
};

/* Declining. Returning false without a reason means that this is no site of the rule at all. */

/* Always false. Of a site's attempts, the report keeps the one that got furthest. */
bool decline(Match *m, Why why, const char *format, ...) PRINTF_LIKE(3);

/* Replaces the reason's usual hint in the decline just made. Always false. */
bool advise(Match *m, const char *hint);

/* For helpers that cannot return a failure: the rule goes on, but will not be committed. */
void spoil(Match *m);

/* Each is true, or declines with what it expected and what it found. */
bool need_rank(Match *m, const Value *value);
bool need_same_shape(Match *m, const Value *a, const Value *b);
bool need_constant(Match *m, const Value *value, const char *role);

/* Staging. */

typedef struct {
    int count;
    Value *const *at;
} Inputs;

typedef struct {
    int count;
    const Attr *at;
} Attrs;

#define IN(...) \
    ((Inputs){(int)(sizeof((Value *[]){__VA_ARGS__}) / sizeof(Value *)), (Value *[]){__VA_ARGS__}})
#define ATTRS(...) \
    ((Attrs){(int)(sizeof((Attr[]){__VA_ARGS__}) / sizeof(Attr)), (Attr[]){__VA_ARGS__}})
#define NO_ATTRS ((Attrs){0})

/* An equal node that is already there is reused. NULL inputs are omitted ones. */
Value *emit(Match *m, Op op, Inputs inputs, Attrs attrs);

/* With the attributes of `like` under those given. */
Value *emit_like(Match *m, Op op, const Node *like, Inputs inputs, Attrs attrs);

/* The same for a node's own operator, with all of its outputs, of which it has fewer than 32. */
Node *emit_copy(Match *m, const Node *node, Inputs inputs, Attrs attrs);

/* A copy with only the first inputs of the node; its first output. */
Value *emit_shortened(Match *m, const Node *node, int n_inputs);

/* A copy with one more output. */
Node *emit_with_output(Match *m, const Node *node, int output);

/* The node that the fusion is reported as. `outputs` has a bit for each one that is wanted. */
Node *emit_fused(Match *m, Op op, Inputs inputs, Attrs attrs, unsigned outputs);

/* Reports the fusion as the producer of this emitted value. */
Value *fused_as(Match *m, Value *value);

/* Spoils the match in an older opset. */
void need_opset(Match *m, int64_t opset, const char *feature);

/* New nodes go in front of the root, or of this node from now on; but never before an input. */
void emit_before(Match *m, Node *node);

void claim(Match *m, Node *node);

/* These return true, so that a rule can end with one. */
bool replace(Match *m, Value *value, Value *replacement);
bool replace_input(Match *m, Node *node, int index, Value *replacement);

/* Moves the nodes of one of the root's bodies in front of it. */
void hoist(Match *m, Graph *body);

/* Tells the user what this rewrite takes for granted beyond the promise. */
void assume(Match *m, const char *assumption);

/* Tells the user of an option that would make the result faster. It is not staged. */
void suggest(Match *m, const char *option, const char *format, ...) PRINTF_LIKE(3);

/* Adds a field to the site in the report, unless it has one of that name. */
void note(Match *m, Note note);

/* An earlier node that computes the same as the root, or NULL. */
Node *root_twin(const Match *m);

static inline Value *result_of(const Match *m)
{
    return m->root->outputs[0];
}

/* build.c: constants, and the operators whose form depends on the opset. */

Value *constant(Match *m, const Tensor *tensor);
Value *constant_ints(Match *m, int count, const int64_t *values);
Value *constant_scalar(Match *m, DType type, Number value);
const Tensor *tensor_filled(Match *m, TensorType type, Number value);
const Sym *size_of(const Match *m, int64_t value);

Value *emit_unary(Match *m, Op op, Value *x);
Value *emit_binary(Match *m, Op op, Value *a, Value *b);
Value *emit_cast(Match *m, Value *value, DType type);
Value *emit_transpose(Match *m, Value *value, int rank, const int *perm);
Value *emit_slice(Match *m, Value *value, int axis, const Sym *start, const Sym *end);

/* The numbers from one int64 scalar up to another. */
Value *emit_range(Match *m, Value *start, Value *end);

/* For Squeeze, Unsqueeze and the reductions; `attr` may be empty. */
Value *emit_on_axes(Match *m, Op op, Value *value, unsigned axes, Attr attr);

/* Along the last axis, which stays with length 1. */
Value *emit_row_maxima(Match *m, Value *value);

/* A reduction over all axes, as a scalar. */
Value *emit_total(Match *m, Op reduction, Value *value);

/* reshaping.c. Where a size cannot be had at run time, these spoil the match. */

Value *emit_reshape(Match *m, Value *value, Shape shape);
Value *emit_expand(Match *m, Value *value, Shape shape);
Value *emit_view(Match *m, const View *view);

/* A constant target for reshaping `value`, with 0 and -1; NULL if the facts prove none. -1 needs
 * the other sizes to be nonzero, except on `inferred_axis`, where the original had it too. */
Value *constant_target(Match *m, const Value *value, const Shape *shape, int inferred_axis);

/* sizes.c: symbolic sizes at run time, read from tensors that this graph already reads. */

bool can_emit_size(const Match *m, const Sym *size);
Value *emit_size(Match *m, const Sym *size); /* an int64 scalar */
Value *emit_sizes(Match *m, int count, const Sym *const *sizes);

/* Lets sizes be read from this value too, where nothing earlier has them. */
void offer_sizes(Match *m, Value *value);

#endif
