/* Small helpers for strings, above all ones that came from a user. */
#ifndef SUPPORT_TEXT_H
#define SUPPORT_TEXT_H

#include <jansson.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define COUNT(array) (sizeof(array) / sizeof((array)[0]))
#define PRINTF_LIKE(string, first) __attribute__((format(printf, string, first)))

/* Flags for json_dump*: enough digits for any measurement, and 0.1 stays 0.1. */
#define JSON_DIGITS JSON_REAL_PRECISION(15)

void text_copy(char *to, size_t size, const char *from);
void text_append(char *to, size_t size, const char *format, ...) PRINTF_LIKE(3, 4);

/* Appends a shorter `ending` whole. It displaces as many of the last clauses as it must. */
void text_end_with(char *to, size_t size, const char *ending);

bool text_starts_with(const char *text, const char *prefix);
bool text_ends_with_any_case(const char *text, const char *suffix);
bool text_is_utf8(const char *text);

/* What follows `prefix` in `text`, or NULL where it does not start so. */
const char *text_after(const char *text, const char *prefix);

/* A JSON string of any bytes, made printable. NULL gives NULL. */
json_t *text_to_json(const char *text);

/* Text for free(), or NULL. */
char *text_from_json(const json_t *document, size_t flags);

/* The string member `key` of `object`, or "" where there is none. */
const char *text_member(const json_t *object, const char *key);

/* Reads leading decimal digits and returns their end; NULL if there are none, or on overflow. */
const char *text_read_number(const char *text, uint64_t *number);

/* Accepts decimal digits and nothing else. */
bool text_to_number(const char *text, uint64_t *number);

/* `hex` holds 2 * size + 1 bytes. */
void text_hex(char *hex, const unsigned char *bytes, size_t size);

typedef struct {
    char text[32];
} ShortText;

/* Such as "1.5 GiB". */
ShortText text_size(uint64_t bytes);

#endif
