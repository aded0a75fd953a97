/* The settings mean what they do in transformers' generate(). One that is not known here is
 * refused, since it may change the tokens. */
#include <jansson.h>

#include "base/text.h"
#include "generator/generator.h"

#define MAX_NGRAM 64
#define MAX_END_TOKENS 64
#define MAX_FORCED_POSITION 4096

/* clang-format off */
static const char *const without_effect[] = {
    /* They are inputs of the model, or go into the prompt. */
    "max_length", "max_new_tokens", "min_length", "min_new_tokens", "num_beams", "bos_token_id",
    "is_multilingual", "lang_to_id", "task_to_id", "language", "task", "prev_sot_token_id",
    /* They need do_sample, or timestamps. */
    "temperature", "top_k", "top_p", "min_p", "typical_p", "epsilon_cutoff", "eta_cutoff",
    "alignment_heads", "max_initial_timestamp_index", "no_timestamps_token_id",
    /* They say how transformers runs, and what else it returns. */
    "transformers_version", "use_cache", "cache_implementation", "cache_config", "compile_config",
    "disable_compile", "low_memory", "output_attentions", "output_hidden_states", "output_scores",
    "output_logits", "return_dict_in_generate", "return_legacy_cache", "is_assistant",
    "num_assistant_tokens", "num_assistant_tokens_schedule", "assistant_confidence_threshold",
    "assistant_lookbehind", "target_lookbehind", "prefill_chunk_size", "trust_remote_code"};

static const char *const off_at_one[] = {
    "num_return_sequences", "num_beam_groups", "encoder_repetition_penalty", "guidance_scale"};

static const char *const off_at_zero[] = {
    "diversity_penalty", "encoder_no_repeat_ngram_size", "penalty_alpha"};
/* clang-format on */

typedef struct {
    Job *job;
    json_t *config;
    int64_t vocabulary;
    Map taken;       /* the names that have been read */
    const char *key; /* the last of them */
} Reader;

static _Noreturn void refuse_value(const Reader *reader, const char *expected)
{
    REFUSE(reader->job, "%s in generation_config.json cannot be followed: it must be %s",
           reader->key, expected);
}

/* NULL where it is absent or null. */
static const json_t *take(Reader *reader, const char *key)
{
    const json_t *value = json_object_get(reader->config, key);
    *map_text_slot(reader->job, &reader->taken, key) = reader;
    reader->key = key;
    return json_is_null(value) ? NULL : value;
}

static int64_t whole_below(const Reader *reader, const json_t *value, int64_t limit)
{
    if (!json_is_integer(value) || json_integer_value(value) < 0 ||
        json_integer_value(value) >= limit)
        refuse_value(reader,
                     job_format(reader->job, "whole, and from 0 to %lld", (long long)limit - 1));
    return json_integer_value(value);
}

static int64_t token_of(const Reader *reader, const json_t *value)
{
    return !value || json_is_null(value) ? NO_TOKEN
                                         : whole_below(reader, value, reader->vocabulary);
}

/* One token, or a list. It has room for `spare` more. */
static Tokens take_tokens(Reader *reader, const char *key, size_t spare)
{
    const json_t *value = take(reader, key);
    size_t count = json_is_array(value) ? json_array_size(value) : value != NULL;
    Tokens tokens = {NEW_ARRAY(reader->job, int64_t, count + spare), count};
    for (size_t i = 0; i < count; i++)
        tokens.at[i] = whole_below(reader, json_is_array(value) ? json_array_get(value, i) : value,
                                   reader->vocabulary);
    return tokens;
}

static int64_t take_token(Reader *reader, const char *key)
{
    Tokens tokens = take_tokens(reader, key, 0);
    if (tokens.count > 1)
        refuse_value(reader, "one token");
    return tokens.count ? tokens.at[0] : NO_TOKEN;
}

static double take_factor(Reader *reader, const char *key)
{
    const json_t *value = take(reader, key);
    if (value && !json_is_number(value))
        refuse_value(reader, "a number");
    return value ? json_number_value(value) : 1;
}

static bool take_flag(Reader *reader, const char *key)
{
    const json_t *value = take(reader, key);
    if (value && !json_is_boolean(value))
        refuse_value(reader, "true or false");
    return json_is_true(value);
}

static Stopping take_stopping(Reader *reader)
{
    if (text_equal(json_string_value(take(reader, "early_stopping")), "never"))
        return STOP_WHEN_CERTAIN;
    return take_flag(reader, "early_stopping") ? STOP_AT_ONCE : STOP_WHEN_UNLIKELY;
}

/* A bad word of one token is a suppressed token, unless it ends sequences. */
static Tokens take_suppressed(Reader *reader, Tokens ends)
{
    size_t n_words = json_array_size(take(reader, "bad_words_ids"));
    Tokens tokens = take_tokens(reader, "suppress_tokens", n_words);
    const json_t *words = take(reader, "bad_words_ids");
    if (words && !json_is_array(words))
        refuse_value(reader, "a list of words");
    for (size_t i = 0; i < n_words; i++) {
        if (json_array_size(json_array_get(words, i)) != 1)
            refuse_value(reader, "words of one token each");
        int64_t token =
            whole_below(reader, json_array_get(json_array_get(words, i), 0), reader->vocabulary);
        bool is_end = false;
        for (size_t k = 0; k < ends.count; k++)
            is_end |= ends.at[k] == token;
        if (!is_end)
            tokens.at[tokens.count++] = token;
    }
    return tokens;
}

static Tokens take_forced(Reader *reader)
{
    const json_t *pairs = take(reader, "forced_decoder_ids");
    Tokens forced = {NEW_ARRAY(reader->job, int64_t, MAX_FORCED_POSITION), 0};
    if (pairs && !json_is_array(pairs))
        refuse_value(reader, "pairs of a position and a token");
    for (size_t i = 0; i < json_array_size(pairs); i++) {
        const json_t *pair = json_array_get(pairs, i);
        if (json_array_size(pair) != 2)
            refuse_value(reader, "pairs of a position and a token");
        size_t position = (size_t)whole_below(reader, json_array_get(pair, 0), MAX_FORCED_POSITION);
        while (forced.count <= position)
            forced.at[forced.count++] = NO_TOKEN;
        forced.at[position] = token_of(reader, json_array_get(pair, 1));
    }
    return forced;
}

/* No model reads it, so some configurations have one that is no token. */
static int64_t take_padding(Reader *reader, Tokens ends)
{
    const json_t *value = take(reader, "pad_token_id");
    if (value && (!json_is_integer(value) || json_integer_value(value) < INT32_MIN ||
                  json_integer_value(value) > INT32_MAX))
        refuse_value(reader, "one token");
    return value ? json_integer_value(value) : ends.count ? ends.at[0] : NO_TOKEN;
}

static bool is_among(const char *key, const char *const *keys, size_t count)
{
    for (size_t i = 0; i < count; i++) {
        if (text_equal(key, keys[i]))
            return true;
    }
    return false;
}

static bool is_empty(const json_t *value)
{
    return json_is_null(value) || json_is_false(value) ||
           (json_is_array(value) && !json_array_size(value)) ||
           (json_is_object(value) && !json_object_size(value));
}

static bool has_no_effect(const char *key, const json_t *value)
{
    if (is_empty(value) || *key == '_' || is_among(key, without_effect, COUNT_OF(without_effect)))
        return true;
    if (!json_is_number(value))
        return false;
    return json_number_value(value) == 1
               ? is_among(key, off_at_one, COUNT_OF(off_at_one))
               : json_number_value(value) == 0 && is_among(key, off_at_zero, COUNT_OF(off_at_zero));
}

static void refuse_the_rest(const Reader *reader)
{
    const char *key;
    json_t *value;
    json_object_foreach (reader->config, key, value) {
        if (!map_text_get(&reader->taken, key) && !has_no_effect(key, value))
            REFUSE(reader->job,
                   "%.100s in generation_config.json cannot be followed; remove it to generate "
                   "without it",
                   key);
    }
}

GenerationSettings settings_read(Job *job, json_t *config, int64_t vocabulary)
{
    Reader reader = {job, config, .vocabulary = vocabulary};
    GenerationSettings settings = {.ends = take_tokens(&reader, "eos_token_id", 0)};
    if (settings.ends.count > MAX_END_TOKENS)
        refuse_value(&reader, job_format(job, "at most %d tokens", MAX_END_TOKENS));
    settings.suppressed = take_suppressed(&reader, settings.ends);
    settings.suppressed_at_start = take_tokens(&reader, "begin_suppress_tokens", 0);
    settings.forced = take_forced(&reader);
    settings.start = take_token(&reader, "decoder_start_token_id");
    settings.padding = take_padding(&reader, settings.ends);
    settings.forced_second = take_token(&reader, "forced_bos_token_id");
    settings.forced_last = take_token(&reader, "forced_eos_token_id");
    const json_t *ngram = take(&reader, "no_repeat_ngram_size");
    settings.ngram = ngram ? whole_below(&reader, ngram, MAX_NGRAM + 1) : 0;
    settings.length_penalty = take_factor(&reader, "length_penalty");
    settings.repetition_penalty = take_factor(&reader, "repetition_penalty");
    if (settings.repetition_penalty <= 0)
        refuse_value(&reader, "over 0");
    settings.stopping = take_stopping(&reader);
    settings.renormalizes = take_flag(&reader, "renormalize_logits");
    refuse_the_rest(&reader);
    return settings;
}
