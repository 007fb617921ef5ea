#include "run/scenario/option_path.h"

#include <ctype.h>
#include <stdlib.h>

#include "base/text.h"
#include "base/yaml_document.h"

#define URI_START "file://"

/* False if an escape is malformed, or the path is too long. */
static bool decode_uri(struct path *path, const char *text) {
  size_t length = 0;
  for (; *text && length + 1 < sizeof path->text; length++) {
    char byte = *text++;
    if (byte == '%') {
      if (!isxdigit((unsigned char)text[0]) || !isxdigit((unsigned char)text[1]))
        return false;
      byte = (char)strtoul((char[]){text[0], text[1], '\0'}, NULL, 16);
      text += 2;
    }
    path->text[length] = byte;
  }
  path->text[length] = '\0';
  return !*text && strlen(path->text) == length;
}

bool option_path_set(struct path *field, const char *text, const char *folder,
                     struct error *error) {
  if (text_starts_with(text, URI_START "/"))
    return decode_uri(field, text + strlen(URI_START)) ||
           fail_input(error,
                      "in a file:// path, each %% must be followed by two hex digits, not 00");
  const char *home = getenv("HOME"); /* shells leave the ~ of key=~/file alone */
  bool from_home = home && text_starts_with(text, "~/");
  struct path joined = from_home ? path_join(home, text + 2) : path_join(folder, text);
  *field = path_absolute(joined.text);
  return (text[0] && joined.text[0] && field->text[0]) ||
         fail_input(error, "the path is empty or too long");
}

/* Whether the path is unchanged after being written as JSON and read by our YAML parser. */
static bool survives_saving(const char *path) {
  json_t *value = json_string(path); /* NULL unless it is UTF-8 */
  char *saved = value ? json_dumps(value, JSON_ENCODE_ANY) : NULL;
  struct document document = {0};
  struct error ignored;
  bool survives = saved && document_parse(&document, NULL, saved, strlen(saved), &ignored) &&
                  strcmp(document.root->text, path) == 0;
  document_free(&document);
  free(saved);
  json_decref(value);
  return survives;
}

json_t *option_path_echo(const char *prefix, const char *path) {
  if (!path[0])
    return json_null();
  if (survives_saving(path))
    return json_sprintf("%s%s", prefix, path);
  char escaped[3 * PATH_MAX] = "";
  for (const unsigned char *at = (const unsigned char *)path; *at; at++) {
    bool unreserved = *at < 0x80 && (isalnum(*at) || strchr("/-._~", *at));
    text_append(escaped, sizeof escaped, unreserved ? "%c" : "%%%02X", *at);
  }
  return json_sprintf("%s" URI_START "%s", prefix, escaped);
}
