/* The shape rules that ops.def names, and what they share.
 *
 * A rule sees outputs of unknown rank, the first of them with the type of input 0, and sets what
 * it can. It must bear any operands, since nothing has checked that the model is valid. */
#ifndef FACTS_INFER_H
#define FACTS_INFER_H

#include "facts/facts.h"

typedef void ShapeRule(Node *node);

/* shapes_elementwise.c */
ShapeRule infer_same, infer_broadcast, infer_predicate, infer_cast, infer_quantize,
    infer_dynamic_quantize, infer_reduce, infer_arg_reduce, infer_top_k, infer_norm,
    infer_skip_norm;

DType type_attribute(const Node *node, const char *name, DType absent);

/* shapes_reshaping.c */
ShapeRule infer_shape, infer_size, infer_reshape, infer_flatten, infer_squeeze, infer_unsqueeze,
    infer_transpose, infer_expand, infer_tile, infer_constant_of_shape, infer_range;

void shape_node_range(const Node *node, int *first, int *end); /* the axes that a Shape reads */

/* shapes_indexing.c */
ShapeRule infer_concat, infer_split, infer_slice, infer_pad, infer_gather, infer_gather_elements,
    infer_gather_nd, infer_one_hot, infer_non_zero, infer_compress;

/* shapes_products.c */
ShapeRule infer_matmul, infer_matmul_nbits, infer_gemm, infer_einsum, infer_standard_attention,
    infer_packed_attention, infer_multi_head_attention, infer_group_query_attention,
    infer_embed_norm, infer_split_gelu;
void set_matmul_shape(Node *node, const Value *right);
void set_gemm_shape(Node *node, const Value *b);

/* shapes_images.c */
ShapeRule infer_conv, infer_conv_transpose, infer_pool, infer_global_pool, infer_resize,
    infer_block_shuffle, infer_grid_sample, infer_roi_align, infer_suppression;
void set_conv_shape(Node *node, const Value *weights);

/* shapes_signals.c */
ShapeRule infer_recurrent, infer_stft, infer_dft, infer_like, infer_random, infer_multinomial;

/* shapes_quantized.c */
ShapeRule infer_fused_matmul, infer_gather_blocks, infer_quantized_conv, infer_quantized_matmul,
    infer_quantized_gemm, infer_quantized_pair, infer_quantized_pool;

/* shapes_control.c */
ShapeRule infer_if, infer_loop, infer_scan;
void infer_unknown_bodies(Node *node);

/* contents.c */
void infer_contents(Node *node);
void describe_contents(Model *model, Value *constant);

/* The contents that meet in one element of an elementwise node's result. */
void operand_contents(const Node *node, int element, const Sym *operands[]);

/* presume.c */
typedef struct {
    const Graph *graph;
    Presumption *of_input; /* BATCH: all its axes; LENGTH: all but the first */
} Presumptions;

Presumptions presumptions_of(const Graph *graph); /* all that can be told without the facts */
void presumptions_apply(const Presumptions *presumptions);

/* Withdraws those that the facts show a caller may well break; false if there are none. */
bool presumptions_narrow(Presumptions *presumptions);

/* dead_rows.c */
void infer_dead_rows(Node *node);
void describe_given_dead_rows(Graph *graph);
Reach reach_of_tensor(const Tensor *tensor);

/* infer.c */
void infer_nodes(Graph *graph);

/* A NULL dimension becomes an atom of its own. `value` may be an omitted output. */
void set_facts(Value *value, DType type, Shape shape);

static inline void set_shape(Node *node, Shape shape)
{
    set_facts(node->outputs[0], node->outputs[0]->type, shape);
}

/* Of unknown rank if `rank` is out of range. */
static inline Shape shape_of_rank(int64_t rank)
{
    return (Shape){.rank = rank >= 0 && rank <= MAX_RANK ? (int)rank : UNKNOWN_RANK};
}

/* Too many axes make the rank unknown, and it stays so. */
static inline void shape_append(Shape *shape, const Sym *dim)
{
    if (shape->rank < 0 || shape->rank == MAX_RANK)
        shape->rank = UNKNOWN_RANK;
    else
        shape->dim[shape->rank++] = dim;
}

void shape_extend(Shape *shape, const Shape *from, int first, int end);
Shape shape_broadcast(Shape a, Shape b);

/* The shape that a rank-1 tensor spells. */
Shape shape_in(const Value *value);

static inline const Sym *number(const Node *node, int64_t value)
{
    return sym_int(symbols_of(node), value);
}

#endif
