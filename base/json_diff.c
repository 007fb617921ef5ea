#include "base/json_diff.h"

#include <string.h>

#include "base/text.h"

static json_t *or_null(const json_t *value) {
  return value ? (json_t *)value : json_null();
}

bool json_diff_equal(const json_t *a, const json_t *b) {
  if (json_is_number(a) && json_is_number(b) && json_typeof(a) != json_typeof(b))
    return json_number_value(a) == json_number_value(b);
  return json_hash(or_null(a)) == json_hash(or_null(b));
}

/* Appends to `list` the differences between two values that are called `name` within `parent`. */
static void walk(json_t *list, const char *parent, const char *name, const json_t *a,
                 const json_t *b) {
  char key[200];
  text_format(key, sizeof key, "%s%s%s", parent, parent[0] ? "." : "", name);
  if (json_is_object(a) && json_is_object(b)) {
    const char *member = NULL;
    json_t *value = NULL;
    json_object_foreach((json_t *)a, member, value) {
      walk(list, key, member, value, json_object_get(b, member));
    }
    json_object_foreach((json_t *)b, member, value) {
      if (!json_object_get(a, member))
        walk(list, key, member, NULL, value);
    }
  } else if (json_is_array(a) && json_is_array(b)) {
    for (size_t i = 0; i < json_array_size(a) || i < json_array_size(b); i++) {
      char index[24];
      text_format(index, sizeof index, "%zu", i);
      walk(list, key, index, json_array_get(a, i), json_array_get(b, i));
    }
  } else if (!json_diff_equal(a, b)) {
    json_array_append_new(
        list, json_pack("{so sO sO}", "key", json_text(key), "a", or_null(a), "b", or_null(b)));
  }
}

json_t *json_diff_list(const json_t *a, const json_t *b) {
  json_t *list = json_array();
  walk(list, "", "", a, b);
  return list;
}

/* Leaves out an object's null and false members: a fault in a result has every key, most unset. */
static void append_value(char *out, size_t size, json_t *value) {
  if (json_is_object(value)) {
    const char *name = NULL;
    json_t *member = NULL;
    const char *separator = "";
    text_append(out, size, "{");
    json_object_foreach(value, name, member) {
      if (json_is_null(member) || json_is_false(member))
        continue;
      text_append(out, size, "%s%s: ", separator, name);
      append_value(out, size, member);
      separator = ", ";
    }
    text_append(out, size, "}");
  } else if (json_is_array(value))
    text_append(out, size, "a list of %zu", json_array_size(value));
  else if (json_is_string(value))
    text_append(out, size, "%s", json_string_value(value));
  else if (json_is_integer(value))
    text_append(out, size, "%lld", json_integer_value(value));
  else if (json_is_real(value))
    text_append(out, size, "%.15g", json_real_value(value));
  else if (json_is_boolean(value))
    text_append(out, size, "%s", json_is_true(value) ? "on" : "off");
  else
    text_append(out, size, "unset");
}

struct shown_json json_diff_show_value(const json_t *value) {
  struct shown_json out = {""};
  append_value(out.text, sizeof out.text, (json_t *)value);
  if (strlen(out.text) == sizeof out.text - 1)
    memcpy(out.text + sizeof out.text - sizeof "...", "...", sizeof "...");
  text_make_printable(out.text);
  return out;
}
