/* Made images and sound. Trained filters answer edges, tones and quiet, and white noise has none of
 * those: on it, errors average out that would add up on a photograph. */
#include <math.h>

#include "probe/feeds.h"

enum { COLOURS = 3, SHAPES = 40, HARMONICS = 12 };
enum { GLYPH_WIDTH = 12, LINE_HEIGHT = 36, STROKE = 2 };

#define SAMPLE_RATE 16000.0

typedef struct {
    double x, y, radius; /* as shares of the longer side */
    bool is_round;
    double colour[COLOURS], slope, ripple;
} Patch;

/* Shapes that hide each other on a gradient, as things do in a photograph, and a printed label. */
typedef struct {
    Patch patches[SHAPES]; /* the first is in front; the last is the background */
    double label_top, label_height;
    uint64_t text;
} Scene;

static double between(Filler *filler, double low, double high)
{
    return low + (high - low) * filler_uniform(filler);
}

static void compose(Filler *filler, Scene *scene)
{
    for (int i = 0; i < SHAPES; i++) {
        Patch *patch = &scene->patches[i];
        double brightness = between(filler, 0.15, 0.85);
        patch->x = filler_uniform(filler);
        patch->y = filler_uniform(filler);
        patch->radius = i == SHAPES - 1 ? 2 : 0.02 + 0.2 * pow((double)i / SHAPES, 2);
        patch->is_round = filler_uniform(filler) < 0.6;
        patch->slope = between(filler, -0.6, 0.6);
        patch->ripple = filler_uniform(filler) < 0.3 ? between(filler, 0.2, 1.2) : 0;
        for (int colour = 0; colour < COLOURS; colour++)
            patch->colour[colour] = brightness + between(filler, -0.15, 0.15);
    }
    scene->label_top = between(filler, 0, 0.7);
    scene->label_height = between(filler, 0.1, 0.3);
    scene->text = filler->random;
}

/* Each glyph is some of the seven strokes of a digital clock. */
static bool is_ink(const Scene *scene, int64_t row, int64_t column)
{
    const int64_t top = 10, height = 16, width = GLYPH_WIDTH - 3;
    int64_t y = row % LINE_HEIGHT - top, x = column % GLYPH_WIDTH;
    uint64_t cell = (uint64_t)(row / LINE_HEIGHT * 1000 + column / GLYPH_WIDTH);
    uint64_t mixed = hash_bytes(scene->text, &cell, sizeof cell), strokes = mixed | mixed >> 8;
    if (y < 0 || y >= height || x >= width || (mixed >> 16) % 7 == 0)
        return false;
    bool is_lower = y >= height / 2;
    return (x < STROKE && strokes >> is_lower & 1) ||
           (x >= width - STROKE && strokes >> (2 + is_lower) & 1) ||
           (y % (height / 2 - 1) < STROKE && strokes >> (4 + y / (height / 2 - 1)) & 1);
}

static const Patch *patch_at(const Scene *scene, double x, double y)
{
    const Patch *patch = scene->patches;
    for (; patch < scene->patches + SHAPES - 1; patch++) {
        double dx = fabs(x - patch->x), dy = fabs(y - patch->y);
        if (patch->is_round ? dx * dx + dy * dy < patch->radius * patch->radius
                            : dx < patch->radius && dy < patch->radius * 0.7)
            break;
    }
    return patch;
}

typedef struct {
    int64_t rows, columns, planes, inner; /* [images][planes][rows][columns][inner] */
} Canvas;

/* From 0 to 1, before the sensor's noise. */
static double shade(const Scene *scene, Canvas canvas, int64_t row, int64_t column, int64_t colour)
{
    double x = (double)column / (double)canvas.columns, y = (double)row / (double)canvas.rows;
    int64_t below_top = row - (int64_t)(scene->label_top * (double)canvas.rows);
    int64_t lines = 1 + (int64_t)(scene->label_height * (double)canvas.rows) / LINE_HEIGHT;
    if (canvas.rows >= LINE_HEIGHT && below_top >= 0 && below_top < lines * LINE_HEIGHT && x < 0.7)
        return is_ink(scene, below_top, column) ? 0.15 : 0.85;
    const Patch *patch = patch_at(scene, x, y);
    double ripple =
        patch->ripple != 0 ? sin(patch->ripple * ((double)column + patch->y * (double)row)) : 0;
    return patch->colour[colour % COLOURS] + patch->slope * (x - patch->x + y - patch->y) / 2 +
           0.08 * ripple;
}

typedef struct {
    double gain, offset;
} Scale;

/* Where the graph does not tell: normalized as for ImageNet, from -1 to 1, or from 0 to 1. */
static Scale scale_of_pixels(Filler *filler, Level level, DType type)
{
    static const Scale usual[] = {{4.4, -2}, {4.4, -2}, {2, -1}, {1, 0}};
    const size_t count = COUNT_OF(usual);
    size_t choice = (size_t)(filler_uniform(filler) * (double)count);
    return level == LEVEL_INTEGER ? (Scale){UINT8_MAX, type == DT_INT8 ? INT8_MIN : 0}
           : level == LEVEL_UNIT  ? (Scale){1, 0}
                                  : usual[choice];
}

static void store(const OnnxfuseTensor *tensor, int64_t index, double number)
{
    bool is_float = dtype_is_float(tensor->type);
    Number stored = is_float ? number : rint(number);
    number_store(tensor->type, (void *)tensor->data, (size_t)index,
                 is_float || dtype_holds(tensor->type, stored) ? stored : 0);
}

static int64_t span(const OnnxfuseTensor *tensor, size_t first)
{
    int64_t product = 1;
    for (size_t axis = first; axis < tensor->rank; axis++)
        product *= tensor->dims[axis];
    return product;
}

static void fill_images(Filler *filler, Level level, size_t axis, const OnnxfuseTensor *tensor,
                        int64_t count)
{
    bool has_planes = axis + 2 == tensor->rank && axis > 0 && tensor->dims[axis - 1] == COLOURS;
    Canvas canvas = {tensor->dims[axis], tensor->dims[axis + 1], has_planes ? COLOURS : 1,
                     span(tensor, axis + 2)};
    int64_t plane = span(tensor, axis);
    Scale scale = {0};
    Scene scene;
    for (int64_t i = 0; i < count; i++) {
        job_tick(filler->job);
        if (i % (plane * canvas.planes) == 0) {
            compose(filler, &scene);
            scale = scale_of_pixels(filler, level, tensor->type);
        }
        int64_t pixel = i % plane / canvas.inner;
        double light = shade(&scene, canvas, pixel / canvas.columns, pixel % canvas.columns,
                             i % canvas.inner + i / plane % canvas.planes) +
                       between(filler, -0.015, 0.015);
        store(tensor, i, scale.gain * fmin(fmax(light, 0), 1) + scale.offset);
    }
}

/* A vowel whose pitch glides, a hiss, or a pause. */
typedef struct {
    int64_t length;
    double pitch, glide, hiss;
    double harmonics[HARMONICS];
} Syllable;

static Syllable draw_syllable(Filler *filler, int64_t samples, bool may_pause)
{
    Syllable syllable = {0};
    double kind = filler_uniform(filler), formant = between(filler, 2, HARMONICS);
    syllable.length = MAX((int64_t)fmin(between(filler, 1500, 4000), (double)samples / 2), 1);
    syllable.pitch = between(filler, 100, 240) / SAMPLE_RATE;
    syllable.glide = between(filler, -0.2, 0.2);
    if (may_pause && kind < 0.25)
        return syllable;
    syllable.hiss = may_pause && kind < 0.4 ? 0.3 : 0.02;
    for (int i = 0; i < HARMONICS; i++)
        syllable.harmonics[i] = 0.4 / (i + 1) + 0.25 * exp(-pow(i + 1 - formant, 2) / 2);
    return syllable;
}

static double sound(Filler *filler, const Syllable *syllable, int64_t at)
{
    double progress = ((double)at + 0.5) / (double)syllable->length;
    double phase = 2 * M_PI * syllable->pitch * (double)at * (1 + syllable->glide * progress);
    double sum = syllable->hiss * between(filler, -1, 1);
    for (int i = 0; i < HARMONICS && syllable->harmonics[i] > 0; i++)
        sum += syllable->harmonics[i] * sin((i + 1) * phase + i * i);
    return fmin(fmax(0.6 * sum * sin(M_PI * progress) + between(filler, -0.01, 0.01), -1), 1);
}

/* Where the graph does not tell: as recorded, or normalized to a deviation near 1. */
static double scale_of_samples(Filler *filler, Level level, DType type)
{
    if (level == LEVEL_INTEGER)
        return dtype_size(type) == 1 ? INT8_MAX : INT16_MAX;
    return level == LEVEL_UNKNOWN && filler_uniform(filler) < 0.3 ? 4 : 1;
}

static void fill_waves(Filler *filler, Signal signal, const OnnxfuseTensor *tensor, int64_t count)
{
    int64_t samples = tensor->dims[signal.axis], inner = span(tensor, (size_t)signal.axis + 1);
    Syllable syllable = {0};
    double gain = 1;
    for (int64_t i = 0, at = 0; i < count; i += inner, at++) {
        bool starts = i / inner % samples == 0;
        job_tick(filler->job);
        gain = starts ? scale_of_samples(filler, signal.level, tensor->type) : gain;
        if (starts || at == syllable.length) {
            syllable = draw_syllable(filler, samples, !starts);
            at = 0;
        }
        for (int64_t channel = 0; channel < inner; channel++)
            store(tensor, i + channel, gain * sound(filler, &syllable, at));
    }
}

/* A spectrogram is drawn as a grey image. */
void fill_signal(Filler *filler, Signal signal, const OnnxfuseTensor *tensor, int64_t count)
{
    if (signal.kind == SIGNAL_WAVE)
        fill_waves(filler, signal, tensor, count);
    else
        fill_images(filler, signal.level, signal.kind == SIGNAL_IMAGE ? (size_t)signal.axis : 1,
                    tensor, count);
}
