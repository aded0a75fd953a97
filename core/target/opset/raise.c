/* The table of operators whose definitions changed so that an older node would be invalid or mean
 * something else. Most new versions only add types, attributes with neutral defaults, or optional
 * inputs, and those have no row. */
#include "target/opset/opset.h"

#include "base/text.h"
#include "io/functions.h"
#include "target/opset/conversion.h"

static Value *data_of(const Conversion *c)
{
    if (!input_of(c->node, 0) || !output_of(c->node, 0))
        refuse(c, "it is malformed");
    return input_of(c->node, 0);
}

static void axes_to_input(Conversion *c)
{
    ints_to_input(c, "axes", 1);
}

static void split_to_input(Conversion *c)
{
    ints_to_input(c, "split", 1);
}

static void count_equal_parts(Conversion *c)
{
    if (!input_of(c->node, 1))
        attr_set(c->node, INT_ATTR("num_outputs", c->node->n_outputs));
}

static void slice_bounds_to_inputs(Conversion *c)
{
    ints_to_input(c, "starts", 1);
    ints_to_input(c, "ends", 2);
    ints_to_input(c, "axes", 3);
}

static void clip_bounds_to_inputs(Conversion *c)
{
    float_to_input(c, "min", 1, data_of(c)->type);
    float_to_input(c, "max", 2, data_of(c)->type);
}

static void pads_to_inputs(Conversion *c)
{
    ints_to_input(c, "pads", 1);
    if (attr_float(c->node, "value", 0) == 0)
        attr_remove(c->node, "value");
    float_to_input(c, "value", 2, data_of(c)->type);
}

static void k_to_input(Conversion *c)
{
    set_input(c, 1, int64_list(c, 1, &(int64_t){attr_int(c->node, "k", 0)}));
    attr_remove(c->node, "k");
}

/* The default changed too. */
static void dft_axis_to_input(Conversion *c)
{
    set_input(c, 2, int64_scalar(c, attr_int(c->node, "axis", 1)));
    attr_remove(c->node, "axis");
}

static void drop_mask(Conversion *c)
{
    const Value *mask = output_of(c->node, 1);
    if (mask && mask->uses)
        refuse(c, "its mask is read, whose type and values changed");
    c->node->n_outputs = MIN(c->node->n_outputs, 1);
}

static void ratio_to_input(Conversion *c)
{
    float_to_input(c, "ratio", 1, DT_FLOAT);
}

static void drop_spatial(Conversion *c)
{
    if (!attr_int(c->node, "spatial", 1))
        refuse(c, "spatial=0 no longer exists");
    attr_remove(c->node, "spatial");
}

static void refuse_training(Conversion *c)
{
    for (int i = 1; i < c->node->n_outputs; i++) {
        if (c->node->outputs[i])
            refuse(c, "it is in training mode, whose outputs changed");
    }
    c->node->n_outputs = MIN(c->node->n_outputs, 1);
}

static void refuse_integers(Conversion *c)
{
    if (data_of(c)->type && !dtype_is_float(data_of(c)->type))
        refuse(c, "it no longer takes integers");
}

static void refuse_batched_scan(Conversion *c)
{
    refuse(c, "it no longer has a batch axis and sequence lengths");
}

static void need_kernel(Conversion *c)
{
    if (c->for_onnx_runtime)
        refuse(c, "ONNX Runtime has no kernel for its newer definition");
}

static void refuse_experimental(Conversion *c)
{
    refuse(c, "it was experimental, and has been withdrawn or redefined");
}

static void rename_scatter(Conversion *c)
{
    set_op(c, OP_ScatterElements);
}

static void rename_sampling_mode(Conversion *c)
{
    if (attr_is(c->node, "mode", "", "bilinear"))
        attr_set(c->node, TEXT_ATTR("mode", "linear"));
    if (attr_is(c->node, "mode", "", "bicubic"))
        attr_set(c->node, TEXT_ATTR("mode", "cubic"));
}

static void keep_roi_coordinates(Conversion *c)
{
    attr_set(c->node, TEXT_ATTR("coordinate_transformation_mode", "output_half_pixel"));
}

/* It ran over all axes from `axis` on, and now runs over one. */
static void keep_coerced_axes(Conversion *c)
{
    Value *x = data_of(c);
    int64_t axis = attr_int(c->node, "axis", 1);
    int first = normal_axis(axis, rank_of(x));
    bool is_one_axis = axis == -1 || first >= 0;
    for (int i = first + 1; first >= 0 && i < rank_of(x); i++)
        is_one_axis &= static_dim(x, i) == 1;
    attr_set(c->node, INT_ATTR("axis", is_one_axis ? axis : -1));
    if (is_one_axis)
        return;
    Value *matrix = add_before(c, OP_Flatten, x, NULL);
    attr_set(matrix->producer, INT_ATTR("axis", axis));
    set_input(c, 0, matrix);
    Node *reshape = add_after(c, OP_Reshape, add_before(c, OP_Shape, x, NULL));
    if (c->opset >= 14)
        attr_set(reshape, INT_ATTR("allowzero", 1));
}

/* The scale and the bias were per group, and now are per channel. */
static void repeat_for_channels(Conversion *c)
{
    if (!input_of(c->node, CHANNEL_NORM_GAMMA) || !input_of(c->node, CHANNEL_NORM_BETA))
        return;
    Value *channels = add_before(c, OP_Gather, add_before(c, OP_Shape, data_of(c), NULL),
                                 int64_list(c, 1, &(int64_t){1}));
    Value *per_group =
        add_before(c, OP_Div, channels, int64_scalar(c, attr_int(c->node, "num_groups", 1)));
    for (int i = CHANNEL_NORM_GAMMA; i <= CHANNEL_NORM_BETA; i++) {
        Value *column =
            add_before(c, OP_Reshape, input_of(c->node, i), int64_list(c, 2, (int64_t[]){-1, 1}));
        Value *repeated = add_before(c, OP_Expand, column, per_group);
        set_input(c, i, add_before(c, OP_Reshape, repeated, int64_list(c, 1, &(int64_t){-1})));
    }
}

static void scales_to_input(Conversion *c)
{
    const Onnx__Attribute *scales = attr_remove(c->node, "scales");
    if (scales)
        set_input(c, 1, float_list(c, scales->n_floats, scales->floats));
}

static void rename_upsample(Conversion *c)
{
    set_op(c, OP_Resize);
}

/* The defaults of the attributes that came with opset 11 are not what Resize did before. */
static void spell_resizing(Conversion *c, const char *rounding)
{
    set_input(c, 2, input_of(c->node, 1));
    set_input(c, 1, c->opset < 13 ? float_list(c, 0, NULL) : NULL);
    attr_set(c->node, TEXT_ATTR("coordinate_transformation_mode", "asymmetric"));
    attr_set(c->node, TEXT_ATTR("nearest_mode", rounding));
}

static void spell_upsampling(Conversion *c)
{
    spell_resizing(c, "floor");
}

/* The nearest pixel was found by rounding down on an axis that grows, and up on one that shrinks.
 */
static void spell_first_resize(Conversion *c)
{
    const Value *operand = input_of(c->node, 1);
    const Tensor *scales = operand ? operand->tensor : NULL;
    bool known = scales && scales->type == DT_FLOAT && scales->count <= MAX_RANK;
    bool grows = !known, shrinks = !known;
    for (uint64_t i = 0; known && i < scales->count; i++) {
        grows |= tensor_number(scales, i) > 1;
        shrinks |= tensor_number(scales, i) < 1;
    }
    if (grows && shrinks && attr_is(c->node, "mode", "nearest", "nearest"))
        refuse(c, "its rounding depends on its scales, which may both enlarge and shrink");
    spell_resizing(c, shrinks ? "ceil" : "floor");
}

static void omit_empty_resize_inputs(Conversion *c)
{
    if (attr_is(c->node, "coordinate_transformation_mode", "", "tf_half_pixel_for_nn"))
        refuse(c, "tf_half_pixel_for_nn no longer exists");
    for (int i = 1; i < c->node->n_inputs; i++) {
        if (input_of(c->node, i) && static_count(input_of(c->node, i)) == 0)
            set_input(c, i, NULL);
    }
}

typedef struct {
    int opset; /* the first with the new definition */
    const char *type;
    void (*convert)(Conversion *c);
} Change;

/* In the order of the opsets. A node meets the rows of the type that it was loaded with. */
static const Change changes[] = {
    {9, "BatchNormalization", drop_spatial},
    {9, "MeanVarianceNormalization", refuse_experimental},
    {9, "Scan", refuse_batched_scan},
    {9, "Upsample", scales_to_input},
    {10, "Affine", refuse_experimental},
    {10, "Crop", refuse_experimental},
    {10, "DynamicSlice", refuse_experimental},
    {10, "GRUUnit", refuse_experimental},
    {10, "GivenTensorFill", refuse_experimental},
    {10, "ImageScaler", refuse_experimental},
    {10, "ParametricSoftplus", refuse_experimental},
    {10, "Scale", refuse_experimental},
    {10, "ScaledTanh", refuse_experimental},
    {10, "Dropout", drop_mask},
    {10, "Slice", slice_bounds_to_inputs},
    {10, "TopK", k_to_input},
    {10, "Upsample", rename_upsample},
    {11, "Clip", clip_bounds_to_inputs},
    {11, "Pad", pads_to_inputs},
    {11, "Resize", spell_first_resize},
    {11, "Scatter", rename_scatter},
    {11, "Upsample", spell_upsampling},
    {12, "Dropout", drop_mask},
    {12, "Dropout", ratio_to_input},
    {13, "Erf", refuse_integers},
    {13, "Hardmax", keep_coerced_axes},
    {13, "LogSoftmax", keep_coerced_axes},
    {13, "ReduceSum", axes_to_input},
    {13, "Resize", omit_empty_resize_inputs},
    {13, "Softmax", keep_coerced_axes},
    {13, "Split", split_to_input},
    {13, "Squeeze", axes_to_input},
    {13, "Unsqueeze", axes_to_input},
    {14, "BatchNormalization", refuse_training},
    {16, "RoiAlign", keep_roi_coordinates},
    {18, "ReduceL1", axes_to_input},
    {18, "ReduceL2", axes_to_input},
    {18, "ReduceLogSum", axes_to_input},
    {18, "ReduceLogSumExp", axes_to_input},
    {18, "ReduceMax", axes_to_input},
    {18, "ReduceMean", axes_to_input},
    {18, "ReduceMin", axes_to_input},
    {18, "ReduceProd", axes_to_input},
    {18, "ReduceSumSquare", axes_to_input},
    {18, "Split", count_equal_parts},
    {20, "DFT", dft_axis_to_input},
    {20, "GridSample", rename_sampling_mode},
    {21, "GroupNormalization", repeat_for_channels},
    {22, "GlobalLpPool", need_kernel},
    {22, "MaxRoiPool", need_kernel},
    {22, "Multinomial", need_kernel},
    {22, "RandomNormal", need_kernel},
    {22, "RandomNormalLike", need_kernel},
    {22, "RandomUniform", need_kernel},
    {22, "RandomUniformLike", need_kernel},
    {22, "RoiAlign", need_kernel},
    {28, "Optional", need_kernel},
    {28, "OptionalGetElement", need_kernel},
    {28, "OptionalHasElement", need_kernel},
    {28, "ReduceLogSum", need_kernel},
    {28, "ReduceLogSum", refuse_integers},
    {28, "ReduceLogSumExp", need_kernel},
    {28, "ReduceLogSumExp", refuse_integers},
};

static void convert_node(Conversion *c)
{
    const char *type = c->node->proto->op_type;
    int until = op_table[c->node->op].kernel_until;
    if (until > c->model->opset && until <= c->opset)
        need_kernel(c);
    for (const Change *change = changes; change < changes + COUNT_OF(changes); change++) {
        if (change->opset > c->model->opset && change->opset <= c->opset &&
            text_equal(change->type, type))
            change->convert(c);
    }
}

static void convert_graph(Conversion *c, const Graph *graph)
{
    FOR_NODES (node, graph) {
        job_tick(c->model->job);
        c->node = node;
        if (node->proto && domain_is_standard(node->proto->domain))
            convert_node(c);
        for (int i = 0; i < node->n_bodies; i++) {
            symbols_enter(c->model->symbols, node->bodies[i]);
            convert_graph(c, node->bodies[i]);
            symbols_leave(c->model->symbols);
        }
    }
}

/* The IR version that ONNX released each opset with. */
static int64_t ir_version_for(int64_t opset)
{
    static const int first_opset[] = {
        [4] = 9,   [5] = 10,  [6] = 11,  [7] = 12,  [8] = 15, [9] = 19,
        [10] = 21, [11] = 23, [12] = 24, [13] = 25, [14] = 28};
    int64_t version = COUNT_OF(first_opset) - 1;
    while (first_opset[version] > opset)
        version--;
    return version;
}

void opset_raise(Model *model, int64_t opset, bool for_onnx_runtime)
{
    Onnx__Model *proto = model->proto;
    if (opset < model->opset)
        job_fail(model->job, ONNXFUSE_INVALID_OPTION,
                 "opset=%lld is under the model's own, which is %lld; it can only be raised",
                 (long long)opset, (long long)model->opset);
    if (opset == model->opset)
        return;
    graph_prune(model->graph);
    facts_rebuild(model);
    convert_graph(&(Conversion){model, NULL, opset, for_onnx_runtime}, model->graph);
    model_import_opset(model, "", opset);
    for (size_t i = 0; i < proto->n_opset_import; i++) {
        if (domain_is_standard(proto->opset_import[i]->domain))
            proto->opset_import[i]->version = opset;
    }
    model->opset = opset;
    proto->ir_version = MAX(proto->ir_version, ir_version_for(opset));
}
