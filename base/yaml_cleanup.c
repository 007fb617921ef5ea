#include "base/yaml_cleanup.h"

#include <ctype.h>
#include <string.h>

#include "base/text.h"

#define NO_BREAK_SPACE "\xc2\xa0"
#define BYTE_ORDER_MARK "\xef\xbb\xbf"
#define CTRL_Z '\x1a'

/* Returns where a line's comment starts, or else the line's end. Editors that write JSON allow //
 * comments; straight after a colon, // starts a path. */
static char *find_comment(char *line, const char *end, bool json) {
  char quote = '\0';
  char last_nonblank = '\0';
  char *at = line;
  for (; at < end; at++) {
    bool after_blank = at == line || isblank((unsigned char)at[-1]);
    bool slashes = json && last_nonblank != ':' && text_starts_with(at, "//");
    if (!quote && after_blank && (*at == '#' || slashes))
      break;
    if (quote == '"' && *at == '\\' && at + 1 < end)
      at++;
    else if (*at == quote)
      quote = '\0';
    else if (!quote && (*at == '"' || *at == '\''))
      quote = *at;
    if (!isblank((unsigned char)*at))
      last_nonblank = *at;
  }
  return at;
}

/* Makes a comment valid YAML. Nothing reads it, so bytes in another encoding are just replaced. */
static void clean_comment(char *comment, const char *end) {
  if (comment < end)
    *comment = '#';
  for (char *at = comment; at < end;) {
    size_t length = *at == '\t' ? 1 : text_printable_length(at);
    if (length == 0)
      *at++ = '?';
    at += length;
  }
}

/* The text only ever shrinks, so it is copied over itself. */
struct copier {
  char *from;
  char *to;
};

static void copy_bytes(struct copier *copier, size_t count) {
  memmove(copier->to, copier->from, count);
  copier->to += count;
  copier->from += count;
}

/* Copies a run of the characters in `set`. No-break spaces among them become ordinary spaces. */
static void copy_spacing(struct copier *copier, const char *set) {
  copy_bytes(copier, strspn(copier->from, set));
  while (text_starts_with(copier->from, NO_BREAK_SPACE)) {
    copier->from += strlen(NO_BREAK_SPACE);
    *copier->to++ = ' ';
    copy_bytes(copier, strspn(copier->from, set));
  }
}

/* Returns the length of the `key:` or `"key":` that `text` starts with, or 0. */
static size_t key_length(const char *text) {
  bool quoted = text[0] == '"';
  size_t length = quoted;
  while (isalnum((unsigned char)text[length]) || text[length] == '_' || text[length] == '.')
    length++;
  const char *closing = quoted ? "\":" : ":";
  return text_starts_with(text + length, closing) ? length + strlen(closing) : 0;
}

/* Returns the end of a line without its trailing blanks, no-break spaces among them. */
static char *trim_end(const char *line, char *end) {
  for (;;) {
    if (end > line && isblank((unsigned char)end[-1]))
      end--;
    else if (end - line >= 2 && text_starts_with(end - 2, NO_BREAK_SPACE))
      end -= 2;
    else
      return end;
  }
}

/* Text pasted from a web page has no-break spaces in its indentation and after its keys. */
static void copy_line(struct copier *copier, bool json) {
  const char *end = copier->from + strcspn(copier->from, "\r\n");
  char *line = copier->to;
  copy_spacing(copier, " \t-");
  copy_bytes(copier, key_length(copier->from));
  copy_spacing(copier, " \t");
  copy_bytes(copier, (size_t)(end - copier->from));
  char *line_end = trim_end(line, copier->to);
  copier->to = line_end;
  copy_bytes(copier, 1); /* the line ending, or a NUL */
  char *comment = find_comment(line, line_end, json);
  clean_comment(comment, line_end);
  /* libyaml refuses a tab in the indentation even of a comment. */
  if (trim_end(line, comment) == line)
    memset(line, ' ', (size_t)(comment - line));
}

/* DOS tools end a file with Ctrl-Z, and C programs sometimes with one NUL. A run of NULs stays and
 * is refused, because that is what a crash leaves in place of a file's lost end. */
static size_t without_end_marks(const char *text, size_t bytes) {
  while (bytes > 0 && text[bytes - 1] == CTRL_Z)
    bytes--;
  if (bytes > 1 && text[bytes - 1] == '\0' && text[bytes - 2] != '\0')
    bytes--;
  return bytes;
}

size_t yaml_cleanup_text(char *text, size_t bytes) {
  bool utf16 = text_starts_with(text, "\xff\xfe") || text_starts_with(text, "\xfe\xff");
  if (utf16) /* libyaml decodes it */
    return bytes;
  bytes = without_end_marks(text, bytes);
  text[bytes] = '\0';
  if (strlen(text) < bytes) /* It is not text, and libyaml will say so. */
    return bytes;
  struct copier copier = {text, text};
  while (text_starts_with(copier.from, BYTE_ORDER_MARK))
    copier.from += strlen(BYTE_ORDER_MARK);
  const char *start = copier.from + strspn(copier.from, " \t\r\n");
  bool json = start[0] == '{' || text_starts_with(start, "//");
  while (copier.from <= text + bytes)
    copy_line(&copier, json);
  return strlen(text);
}
