#include "rules/precision/calibrated/codes.h"

#include <locale.h>
#include <math.h>
#include <stdlib.h>

#include "base/text.h"

#define MOST_CHANNELS 65536
#define LONGEST_NAME 400

/* Within these, no product or quotient of steps leaves float32. */
#define LEAST_STEP 1e-15F
#define LARGEST_STEP 1e15F

static bool read_ceiling(const Node *clip, float *most)
{
    const Value *limit = input_of(clip, CLIP_MAX);
    Number number = INFINITY;
    bool is_known = !limit || scalar_of(limit, &number);
    *most = (float)number;
    return is_known && *most > 0;
}

Clamped clamped_result(const Node *node)
{
    Value *result = node->outputs[0];
    const Node *reader = sole_user(result);
    float most = INFINITY;
    bool clips = reader && reader->op == OP_Clip && input_of(reader, CLIP_MIN) &&
                 is_scalar(input_of(reader, CLIP_MIN), 0) && read_ceiling(reader, &most);
    return clips || (reader && reader->op == OP_Relu) ? (Clamped){reader->outputs[0], 0, most}
                                                      : (Clamped){result, -INFINITY, INFINITY};
}

static bool is_printable(const char *name)
{
    char copy[LONGEST_NAME + 1];
    size_t length = strlen(name);
    if (!length || length > LONGEST_NAME)
        return false;
    text_make_printable(memcpy(copy, name, length + 1));
    return text_equal(copy, name);
}

bool can_have_codes(const Value *value)
{
    return value && value->graph && !value->graph->owner && value->type == DT_FLOAT &&
           rank_of(value) >= 4 && static_dim(value, 1) > 0 &&
           static_dim(value, 1) <= MOST_CHANNELS && is_printable(text_or_empty(value->name));
}

/* The library's caller may have set a locale with a decimal comma. */
static bool read_numbers(const char *text, float *numbers, int64_t count)
{
    locale_t plain = newlocale(LC_ALL_MASK, "C", NULL);
    bool ok = plain != NULL;
    for (int64_t i = 0; ok && i < count; i++) {
        char *end;
        numbers[i] = strtof_l(text, &end, plain);
        ok = end != text && isfinite(numbers[i]);
        text = end;
    }
    if (plain)
        freelocale(plain);
    return ok && !*text;
}

const float *planned_numbers(const Match *m, ChoiceKind kind, const Value *value, int64_t count)
{
    const Choice *choice = plan_find(m->plan, kind, text_or_empty(value->name), NULL);
    if (!choice)
        return NULL;
    float *numbers = NEW_ARRAY(m->job, float, count);
    if (!read_numbers(choice->form, numbers, count))
        job_fail(m->job, ONNXFUSE_INVALID_OPTION,
                 "the plan cannot be used: '%.200s' needs %lld finite numbers as its %s",
                 value->name, (long long)count, choice_kind_name(kind));
    return numbers;
}

bool planned_grid(const Match *m, Clamped result, Codes *codes)
{
    const float *range =
        can_have_codes(result.value) ? planned_numbers(m, CHOICE_RANGE, result.value, 2) : NULL;
    if (!range)
        return false;
    int64_t channels = static_dim(result.value, 1);
    const float *factors = planned_numbers(m, CHOICE_FACTORS, result.value, channels);
    float low = MAX(MIN(range[0], 0), result.least), high = MAX(range[1], 0);
    float step = (high - low) / UINT8_MAX, *steps = NEW_ARRAY(m->job, float, channels);
    for (int64_t c = 0; c < channels; c++) {
        steps[c] = factors ? step * factors[c] : step;
        steps[c] = MIN(steps[c], result.most / UINT8_MAX);
        if (!(steps[c] >= LEAST_STEP && steps[c] <= LARGEST_STEP))
            return false;
    }
    *codes = (Codes){NULL, channels, steps, (int)lroundf(-low / step)};
    return true;
}

const Codes *codes_behind(const Match *m, const Value *value)
{
    return MEMO_FIND(m->memo, Codes, value);
}

Value *constant_zero_point(Match *m, const Codes *codes)
{
    return constant_scalar(m, DT_UINT8, codes->zero);
}

const Tensor *tensor_of_floats(Match *m, const float *numbers, int64_t count)
{
    return tensor_from_memory(&m->model->tensors, (TensorType){DT_FLOAT, 1, &count}, numbers,
                              (size_t)count * sizeof *numbers);
}

static bool has_one_step(const Codes *codes)
{
    return memcmp(codes->steps, codes->steps + 1,
                  (size_t)(codes->channels - 1) * sizeof *codes->steps) == 0;
}

/* One number for each channel of the image. */
static Value *constant_by_channel(Match *m, const Value *image, const float *numbers)
{
    int64_t dims[MAX_RANK] = {0};
    for (int i = 0; i < rank_of(image); i++)
        dims[i] = i == 1 ? static_dim(image, 1) : 1;
    return constant(m, tensor_reshape(tensor_of_floats(m, numbers, dims[1]), rank_of(image), dims));
}

static Value *emit_quantized(Match *m, Value *x, const Codes *codes)
{
    float step = codes->steps[0];
    if (!has_one_step(codes)) {
        float *gains = NEW_ARRAY(m->job, float, codes->channels);
        for (int64_t c = 0; c < codes->channels; c++)
            gains[c] = step / codes->steps[c];
        x = emit_binary(m, OP_Mul, x, constant_by_channel(m, x, gains));
    }
    return emit(m, OP_QuantizeLinear,
                IN(x, constant_scalar(m, DT_FLOAT, step), constant_zero_point(m, codes)), NO_ATTRS);
}

bool emit_codes(Match *m, Value *value, Codes *codes)
{
    const Codes *known = codes_behind(m, value);
    if (known)
        *codes = *known;
    else if (planned_grid(m, (Clamped){value, -INFINITY, INFINITY}, codes))
        codes->bytes = emit_quantized(m, value, codes);
    else
        return false;
    return true;
}

/* The steps come in a Mul of their own. ONNX Runtime quantizes a float layer that stands between a
 * DequantizeLinear and a QuantizeLinear, coarsely and with weights that saturate. */
bool replace_by_codes(Match *m, Value *value, Codes codes)
{
    Value *whole = emit(
        m, OP_DequantizeLinear,
        IN(codes.bytes, constant_scalar(m, DT_FLOAT, 1), constant_zero_point(m, &codes)), NO_ATTRS);
    Value *floats = emit_binary(m, OP_Mul, whole,
                                has_one_step(&codes) ? constant_scalar(m, DT_FLOAT, codes.steps[0])
                                                     : constant_by_channel(m, value, codes.steps));
    *MEMO(m->job, m->memo, Codes, floats) = codes;
    return replace(m, value, floats);
}
