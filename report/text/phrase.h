/* Short texts that are built piece by piece and returned by value, so that callers need no buffers.
 * Text that does not fit is cut off.
 *
 * A template is text with placeholders that are filled from a JSON object, much as in Python's
 * str.format. A value that is missing or null gives "n/a".
 *
 *   {model.type}                 the string or integer at that dotted path
 *   {steps:count}                12,345
 *   {wall_s:time}                2.50 ms
 *   {bytes:size} {bytes:binary}  1.05 MB, and 1 MiB
 *   {loss:.4f} {rate:.3g}        as in printf
 *   {read_gbps:auto}             about three significant digits, for a table
 *   {goodput:.1%} {drift:+.1%}   a fraction in percent, and the same with its sign
 *   step{steps:s}                the plural "s", unless the value is 1
 *
 * Text in square brackets is optional. It is left out if its first placeholder is missing, null,
 * false or a count of 0, and then the alternative after a bar, if there is one, is used instead.
 *
 *   [{gbps:.1f} GB/s|unlimited]
 *   [{pooled:if} in a pool]      `:if` gives no text, and serves only as the condition
 *   [{mode=ssp} is stale]        likewise, but the condition is that the value is "ssp"
 */
#pragma once

#include "base/json_util.h"

struct phrase {
  char text[1400];
};

struct phrase phrase_format(const char *format, ...) PRINTF_LIKE(1);
struct phrase phrase_from_json(const json_t *object, const char *template);

void phrase_append(struct phrase *phrase, const char *format, ...) PRINTF_LIKE(2);
void phrase_append_json(struct phrase *phrase, const json_t *object, const char *template);

/* Appends an item to a comma-separated list. */
void phrase_append_item(struct phrase *list, const char *format, ...) PRINTF_LIKE(2);
