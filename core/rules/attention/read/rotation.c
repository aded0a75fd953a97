#include "rules/attention/read/rotation.h"

#define MAX_PAIRS MAX_AGREEING_CHANNELS
#define MAX_NODES 32
#define MAX_STEPS 8
#define MAX_ROW_AXES 3

/* sign * a channel of x * an angle's cosine or sine. */
typedef struct {
    int sign;
    Node *product;
    Channel factors[2]; /* x's first, once it is known */
} Summand;

typedef struct {
    const Graph *graph;
    Rotation *rotation;
    Node *nodes[MAX_NODES];
    int n_nodes;
} Reader;

static bool record(Reader *reader, Node *node)
{
    for (int i = 0; i < reader->n_nodes; i++) {
        if (reader->nodes[i] == node)
            return true;
    }
    if (node->graph != reader->graph || reader->n_nodes == MAX_NODES)
        return false;
    reader->nodes[reader->n_nodes++] = node;
    return true;
}

/* One step back through a copy or a Neg. */
static bool step_back(Reader *reader, Channel *channel, int *sign)
{
    Node *node = channel->value->producer;
    Channel before = *channel;
    if (!node)
        return false;
    if (node->op == OP_Neg)
        before.value = input_of(node, 0);
    else if (!channel_back(&before))
        return false;
    if (!record(reader, node))
        return false;
    *sign = node->op == OP_Neg ? -*sign : *sign;
    *channel = before;
    return true;
}

/* Goes back as far as x, or as it can; true at x. */
static bool trace(Reader *reader, Channel *channel, int *sign)
{
    for (int step = 0; step < MAX_STEPS && channel->value != reader->rotation->x.value; step++) {
        if (!step_back(reader, channel, sign))
            break;
    }
    return channel->value == reader->rotation->x.value &&
           channel->width == reader->rotation->x.width;
}

static bool read_term(Reader *reader, const Node *sum, int input, Channel channel, Summand *term)
{
    channel.value = input_of(sum, input);
    term->sign *= input && sum->op == OP_Sub ? -1 : 1;
    if (!same_shape(channel.value, sum->outputs[0]))
        return false;
    trace(reader, &channel, &term->sign);
    term->product = made_by(channel.value, OP_Mul);
    for (int i = 0; term->product && i < 2; i++)
        term->factors[i] = (Channel){input_of(term->product, i), channel.width, channel.index};
    return term->product && record(reader, term->product);
}

/* A channel of the result as a sum of two products. */
static bool read_sum(Reader *reader, Channel channel, Summand terms[2])
{
    int sign = 1;
    trace(reader, &channel, &sign);
    Node *sum = channel.value->producer;
    terms[0].sign = terms[1].sign = sign;
    return sum && (sum->op == OP_Add || sum->op == OP_Sub) && record(reader, sum) &&
           read_term(reader, sum, 0, channel, &terms[0]) &&
           read_term(reader, sum, 1, channel, &terms[1]);
}

/* Puts first the factor that is a channel of x, and takes it there. */
static bool find_x_factor(Reader *reader, Summand *term)
{
    for (int i = 0; i < 2; i++) {
        Reader attempt = *reader;
        Channel x = term->factors[i];
        int sign = term->sign;
        if (!same_shape(x.value, term->product->outputs[0]) || !trace(&attempt, &x, &sign))
            continue;
        *reader = attempt;
        *term = (Summand){sign, term->product, {x, term->factors[!i]}};
        return true;
    }
    return false;
}

/* What a channel of the result takes from its own place in x, and from its partner's. */
typedef struct {
    Summand own, partner;
} Turn;

static int64_t place_in_x(const Reader *reader, const Summand *term)
{
    return term->factors[0].index - reader->rotation->x.index;
}

static bool read_turn(Reader *reader, Value *result, int64_t index, Turn *turn)
{
    Summand terms[2];
    if (!read_sum(reader, (Channel){result, reader->rotation->width, index}, terms) ||
        !find_x_factor(reader, &terms[0]) || !find_x_factor(reader, &terms[1]))
        return false;
    int own = place_in_x(reader, &terms[1]) == index;
    *turn = (Turn){terms[own], terms[!own]};
    return place_in_x(reader, &turn->own) == index && place_in_x(reader, &turn->partner) != index;
}

static bool passes(Reader *reader, Value *result, int64_t index)
{
    Channel channel = {result, reader->rotation->width, index};
    int sign = 1;
    return trace(reader, &channel, &sign) && sign == 1 &&
           channel.index == reader->rotation->x.index + index;
}

static bool begins_with(const Value *value, const Shape *rows)
{
    bool same = rank_of(value) > rows->rank;
    for (int i = 0; same && i < rows->rank; i++)
        same = sym_equal(dim_of(value, i), rows->dim[i]);
    return same;
}

/* Supposes that x is this channel's value or one that it is copied from, the nearest first. */
static bool find_x_behind(Reader *reader, Value *result, Channel channel, Turn *turn)
{
    Rotation *rotation = reader->rotation;
    Reader scout = *reader;
    int sign = 1;
    for (int step = 0; step < MAX_STEPS; step++) {
        rotation->x = channel;
        reader->n_nodes = 0;
        bool holds_all = channel.index + rotation->width <= channel.width &&
                         static_dim(channel.value, -1) == channel.width &&
                         rank_of(channel.value) == rotation->rows.rank + 1 &&
                         begins_with(channel.value, &rotation->rows);
        if (holds_all && read_turn(reader, result, 0, turn))
            return true;
        if (!step_back(&scout, &channel, &sign))
            break;
    }
    return false;
}

static bool find_x(Reader *reader, Value *result, Turn *turn)
{
    Summand terms[2];
    if (!read_sum(reader, (Channel){result, reader->rotation->width, 0}, terms))
        return false;
    for (int i = 0; i < 4; i++) {
        if (find_x_behind(reader, result, terms[i / 2].factors[i % 2], turn))
            return true;
    }
    return false;
}

/* The axes that a term's angles have against the result's rows; of unknown rank if they are also
 * broadcast along the channels. */
static Shape angle_rows_of(const Match *m, const Rotation *rotation, const Summand *term)
{
    const Value *angles = term->factors[1].value, *product = term->product->outputs[0];
    Shape rows = rotation->rows;
    int rank = rank_of(product);
    bool fits = begins_with(product, &rows) && rank_of(angles) >= 0;
    for (int i = 0; fits && i < rank; i++) {
        const Sym *size = rank - i <= rank_of(angles) ? dim_of(angles, i - rank) : size_of(m, 1);
        if (i < rows.rank)
            rows.dim[i] = size;
        else
            fits = sym_equal(size, dim_of(product, i));
    }
    return fits ? rows : (Shape){.rank = UNKNOWN_RANK};
}

enum { FIRST_COS, FIRST_SIN, SECOND_COS, SECOND_SIN, N_ANGLES };

typedef struct {
    Channel of[N_ANGLES][MAX_PAIRS];
} PairAngles;

static bool read_pair(Match *m, Reader *reader, Value *result, int64_t pair, PairAngles *angles)
{
    const Rotation *rotation = reader->rotation;
    int64_t first = rotation->interleaved ? 2 * pair : pair;
    int64_t second = first + (rotation->interleaved ? 1 : rotation->rotated / 2);
    Turn a, b;
    if (!read_turn(reader, result, first, &a) || !read_turn(reader, result, second, &b) ||
        place_in_x(reader, &a.partner) != second || place_in_x(reader, &b.partner) != first)
        return false;
    const Summand *terms[N_ANGLES] = {&a.own, &a.partner, &b.own, &b.partner};
    for (int i = 0; i < N_ANGLES; i++) {
        Shape rows = angle_rows_of(m, rotation, terms[i]);
        if (terms[i]->sign != (i == FIRST_SIN ? -1 : 1) ||
            !shape_equal(&rows, &rotation->angle_rows))
            return false;
        angles->of[i][pair] = terms[i]->factors[1];
    }
    return true;
}

static bool are_evenly_spaced(const Channel channels[], int64_t count, Angles *angles)
{
    *angles = (Angles){channels[0], count > 1 ? channels[1].index - channels[0].index : 1};
    bool even = angles->step > 0;
    for (int64_t i = 1; i < count; i++)
        even &= channels[i].value == channels[0].value && channels[i].width == channels[0].width &&
                channels[i].index == channels[0].index + i * angles->step;
    return even;
}

static bool read_pairs(Match *m, Reader *reader, Value *result)
{
    Rotation *rotation = reader->rotation;
    PairAngles angles;
    int n_pairs = (int)(rotation->rotated / 2);
    bool rotates = n_pairs > 0 && rotation->rotated % 2 == 0;
    for (int pair = 0; rotates && pair < n_pairs; pair++)
        rotates = read_pair(m, reader, result, pair, &angles);
    if (!rotates || !are_evenly_spaced(angles.of[FIRST_COS], n_pairs, &rotation->cos) ||
        !are_evenly_spaced(angles.of[FIRST_SIN], n_pairs, &rotation->sin))
        return decline(
            m, WHY_STRUCTURE,
            "it does not rotate the two halves of the first channels, or their neighbours");
    return (channels_agree(m->memo, n_pairs, angles.of[FIRST_COS], angles.of[SECOND_COS]) &&
            channels_agree(m->memo, n_pairs, angles.of[FIRST_SIN], angles.of[SECOND_SIN])) ||
           decline(m, WHY_INEXACT, "'%.200s' or '%.200s' may differ for the two channels of a pair",
                   value_label(rotation->cos.first.value), value_label(rotation->sin.first.value));
}

bool rotation_read(Match *m, Value *result, Rotation *rotation)
{
    Shape shape = shape_of(result);
    *rotation = (Rotation){.rows = shape};
    rotation->rows.rank = MIN(shape.rank - 1, MAX_ROW_AXES);
    Reader reader = {m->root->graph, rotation, .n_nodes = 0};
    Turn turn;
    if (rotation->rows.rank < 2 ||
        !sym_to_int(shape_span(m->model->symbols, &shape, rotation->rows.rank, shape.rank),
                    &rotation->width) ||
        rotation->width < 2 || rotation->width / 2 > MAX_PAIRS || !find_x(&reader, result, &turn))
        return false;
    m->site = turn.partner.product;
    rotation->angle_rows = angle_rows_of(m, rotation, &turn.own);
    rotation->rotated = rotation->width;
    while (rotation->rotated && passes(&reader, result, rotation->rotated - 1))
        rotation->rotated--;
    rotation->interleaved = place_in_x(&reader, &turn.partner) == 1 && rotation->rotated > 2;
    if (!read_pairs(m, &reader, result))
        return false;
    for (int i = 0; i < reader.n_nodes; i++)
        claim(m, reader.nodes[i]);
    return true;
}
