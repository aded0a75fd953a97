/* A generator is a folder's encoder and decoder steps, run in a loop that picks the tokens. These
 * types say what the folder gives, and what the core makes of it. They are not installed. */
#ifndef REQUEST_GENERATOR_H
#define REQUEST_GENERATOR_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* The inputs of search.onnx, after the encoder's, and its output. */
#define GENERATOR_PROMPT "decoder_input_ids"
#define GENERATOR_PROMPT_MASK "decoder_attention_mask"
#define GENERATOR_MAX_LENGTH "max_length"
#define GENERATOR_MIN_LENGTH "min_length"
#define GENERATOR_BEAMS "num_beams"
#define GENERATOR_OUTPUT "sequences"

#define NO_TOKEN (-1)
#define MAX_CACHE_RANK 10

typedef enum { PART_ENCODER, PART_FIRST, PART_LATER, PART_COUNT } Part;

typedef struct {
    Part from, to;
    const char *output, *input;
} PartLink;

/* The paths are NULL for an encoder that it lacks. They are NULL for the first step too where one
 * model takes all steps. */
typedef struct {
    const char *originals[PART_COUNT], *results[PART_COUNT];
    const PartLink *links;
    size_t n_links;
    struct json_t *config; /* generation_config.json */
} GeneratorRequest;

typedef struct {
    int64_t *at;
    size_t count;
} Tokens;

/* When a source's beam search ends, once as many sequences have ended as there are beams. */
typedef enum {
    STOP_WHEN_UNLIKELY, /* no beam would beat them if it ended now */
    STOP_AT_ONCE,
    STOP_WHEN_CERTAIN /* no beam could at any length */
} Stopping;

typedef struct {
    Tokens ends, suppressed, suppressed_at_start;
    Tokens forced; /* by position, with NO_TOKEN where the model chooses */
    int64_t start, padding, forced_second, forced_last; /* each may be NO_TOKEN */
    int64_t ngram;                                      /* that may not recur; or 0 */
    double length_penalty, repetition_penalty;
    Stopping stopping;
    bool renormalizes;
} GenerationSettings;

typedef enum {
    WIRE_TOKENS,      /* [rows, new tokens] */
    WIRE_POSITIONS,   /* the same, not counting padding */
    WIRE_SLOTS,       /* [new tokens]: their places in the cache */
    WIRE_MASK,        /* [rows, all tokens] */
    WIRE_SOURCE_MASK, /* the encoder's */
    WIRE_STATES,      /* an output of the encoder */
    WIRE_CACHE,       /* it grows, and follows its beam */
    WIRE_FIXED_CACHE, /* the first step makes it for all later ones */
    WIRE_SWITCH,      /* on in later steps */
    WIRE_ROLE_COUNT
} WireRole;

/* An input of a decoder's step. */
typedef struct {
    const char *name;
    WireRole role;
    int32_t type;
    int rank;
    const char *source;            /* the output, of the encoder or of the first step */
    const char *next;              /* of a cache: the later step's output, or NULL */
    int64_t empty[MAX_CACHE_RANK]; /* the sizes of one row of a cache that holds no token */
} Wire;

typedef struct {
    Wire *wires;
    size_t n_wires;
    const char *logits;
} StepWiring;

typedef struct {
    StepWiring first, later;
    const char *source_mask; /* the encoder's input, or NULL */
    int64_t vocabulary;
    GenerationSettings settings;
} Generator;

#endif
