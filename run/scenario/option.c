#include "run/scenario/option.h"

#include <ctype.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#include "base/builtin_files.h"
#include "base/invariant.h"
#include "base/text.h"
#include "base/units.h"
#include "run/scenario/option_link_tier.h"

enum { NAME_BYTES = 128, MAX_SECTIONS = 128 };

/* `accepts` is NULL where it depends on the row, and `bytes` is 0 where a row needs a default. */
static const struct {
  const char *accepts;
  size_t bytes;
} types[] = {[OPTION_COUNT] = {NULL, sizeof(int64_t)},
             [OPTION_NUMBER] = {NULL, sizeof(double)},
             [OPTION_SIZE] = {NULL, sizeof(uint64_t)},
             [OPTION_TIME] = {NULL, sizeof(uint64_t)},
             [OPTION_CHOICE] = {NULL, sizeof(int)},
             [OPTION_LIMIT] = {"a count, or off", 0},
             [OPTION_PERIOD] = {"a time, N steps, or off", 0},
             [OPTION_PERIOD_OR_AUTO] = {"a time, N steps, auto, or off", sizeof(struct period)},
             [OPTION_RATE] = {"N/step, or N/s, m, h or d", sizeof(struct rate)},
             [OPTION_AMOUNT] = {"a size or a percentage", sizeof(struct amount)},
             [OPTION_SHARE] = {"0 to 1, a percentage, on, off", 0},
             [OPTION_SWITCH] = {"on, off", 0},
             [OPTION_NAME] = {"a name", NAME_BYTES},
             [OPTION_PATH] = {"a path", sizeof(struct path)},
             [OPTION_PRESET] = {"a name or a path", sizeof(struct path)},
             [OPTION_SIZE_OR_ALL] = {"a size, or all", 0},
             [OPTION_ON_OFF] = {"on, off", 0},
             [OPTION_WORD] = {"a word", 0}};

static bool has_auto(const struct option *option) {
  return option->default_text && strcmp(option->default_text, "auto") == 0;
}

static struct shown spell_bound(const struct option *option, double bound) {
  if (option->type == OPTION_SIZE)
    return show_exact_size((uint64_t)bound);
  return option->type == OPTION_TIME ? show_exact_time((uint64_t)bound) : show_exact_number(bound);
}

struct option_values option_values(const struct option *option) {
  struct option_values values = {""};
  char *out = values.text;
  size_t size = sizeof values.text;
  if (option->type == OPTION_CHOICE) {
    text_format(out, size, "%s", has_auto(option) ? "auto, " : "");
    text_append_list(out, size, option->choices);
  } else if (option_has_parts(option)) {
    option_link_tier_describe(option->type == OPTION_LINK, out, size);
  } else if (types[option->type].accepts) {
    text_format(out, size, "%s", types[option->type].accepts);
  } else if (option->most >= (double)INT64_MAX) {
    text_format(out, size, "%s or more", spell_bound(option, option->least).text);
  } else {
    text_format(out, size, "%s to %s", spell_bound(option, option->least).text,
                spell_bound(option, option->most).text);
  }
  return values;
}

static bool check_range(const struct option *option, double value, const char *text,
                        struct error *error) {
  return (value >= option->least && value <= option->most) ||
         fail_input(error, "%.60s is out of range; use %s", text, option_values(option).text);
}

static bool refuse_choice(const struct option *option, const char *text, struct error *error) {
  return fail_input(error, "'%.60s' is not available; choose from %s", text,
                    option_values(option).text);
}

static bool set_limit(const struct option *option, uint64_t *field, const char *text,
                      struct error *error) {
  bool on = true;
  *field = 0;
  if (parse_switch(text, &on, error) && !on)
    return true;
  if (parse_count(text, field, error) && *field >= 1 && (double)*field <= option->most)
    return true;
  return fail_input(error, "'%.60s' is not off, or a count from 1 to %.0f", text, option->most);
}

/* A path is any bytes, while YAML and JSON hold only text. A path that would not survive being
 * saved is written as a URI with percent escapes. */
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

/* Makes the path absolute. It may be relative to `folder`, or begin with ~/ or file://. */
static bool set_path(struct path *field, const char *text, const char *folder,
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

static json_t *echo_path(const char *prefix, const char *path) {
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

/* A file or model folder wins over a preset of the same name. */
static bool set_preset(struct path *field, const char *text, const char *folder,
                       struct error *error) {
  if (!set_path(field, text, folder, error))
    return false;
  bool on_disk = path_exists(
      path_is_folder(field->text) ? path_join(field->text, "config.json").text : field->text);
  bool bare_word = !strchr(text, '/') && !text_ends_with(text, ".json") &&
                   !text_ends_with(text, ".yaml") && !path_exists(field->text);
  if (!on_disk && (bare_word || builtin_find(builtin_models, text)))
    *field = path_join("", text);
  return true;
}

static bool set_tier(struct tier *tier, const char *text, const char *folder, struct error *error) {
  if (!tier_parse(tier, text, error))
    return false;
  struct path file = tier->file;
  return tier->kind != TIER_FILE || set_path(&tier->file, file.text, folder, error);
}

bool option_has_parts(const struct option *option) {
  return option->type == OPTION_LINK || option->type == OPTION_TIER;
}

bool option_set_text(const struct option *option, void *target, const char *text,
                     const char *folder, struct error *error) {
  void *field = (char *)target + option->offset;
  uint64_t *whole = field;
  switch (option->type) {
  case OPTION_COUNT:
    return parse_count(text, whole, error) && check_range(option, (double)*whole, text, error);
  case OPTION_NUMBER:
    return parse_number(text, field, error) && check_range(option, *(double *)field, text, error);
  case OPTION_SIZE:
    return parse_size(text, whole, error) && check_range(option, (double)*whole, text, error);
  case OPTION_TIME:
    return parse_time(text, whole, error) && check_range(option, (double)*whole, text, error);
  case OPTION_SIZE_OR_ALL:
    *whole = 0;
    return strcasecmp(text, "all") == 0 || (parse_size(text, whole, error) && *whole > 0) ||
           fail_input(error, "'%.60s' is not all, or a size above 0 such as 64MiB", text);
  case OPTION_LINK:
    return option_link_set(field, text) || refuse_choice(option, text, error);
  case OPTION_TIER:
    return set_tier(field, text, folder, error);
  case OPTION_LIMIT:
    return set_limit(option, whole, text, error);
  case OPTION_PERIOD:
    return parse_period(text, field, error);
  case OPTION_PERIOD_OR_AUTO:
    *(struct period *)field = (struct period){.automatic = true};
    return strcasecmp(text, "auto") == 0 || parse_period(text, field, error);
  case OPTION_RATE:
    return parse_rate(text, field, error);
  case OPTION_AMOUNT:
    return parse_amount(text, field, error);
  case OPTION_SHARE:
    return parse_share(text, field, error);
  case OPTION_CHOICE:
    *(int *)field = text_find(option->choices, text);
    return *(int *)field >= 0 || (has_auto(option) && strcasecmp(text, "auto") == 0) ||
           refuse_choice(option, text, error);
  case OPTION_NAME:
    return text_format(field, NAME_BYTES, "%s", text) || fail_input(error, "the name is too long");
  case OPTION_WORD:
    *(const char **)field = text;
    return true;
  case OPTION_PATH:
    return set_path(field, text, folder, error);
  case OPTION_PRESET:
    return set_preset(field, text, folder, error);
  default:
    return parse_switch(text, field, error);
  }
}

void option_reset(const struct option *option, void *target) {
  void *field = (char *)target + option->offset;
  bool unset_is_minus_one = option->type == OPTION_COUNT || option->type == OPTION_CHOICE;
  struct error ignored;
  INVARIANT(option->default_text || types[option->type].bytes > 0);
  if (!option->default_text)
    memset(field, unset_is_minus_one ? 0xff : 0, types[option->type].bytes);
  else if (option->type == OPTION_PRESET) /* no file on disk may shadow a default preset */
    *(struct path *)field = path_join("", option->default_text);
  else
    option_set_text(option, target, option->default_text, "", &ignored);
}

void options_reset(const struct option_table *table, void *target) {
  for (size_t i = 0; i < table->count; i++)
    option_reset(&table->options[i], target);
}

bool option_set(const struct option *option, void *target, const struct node *value,
                const char *folder, struct error *error) {
  if (value->kind == NODE_SCALAR)
    return option_set_text(option, target, value->text, folder, error);
  option_reset(option, target);
  return value->kind == NODE_NULL ||
         fail_input(error, "takes one value (%s), not a %s", option_values(option).text,
                    value->kind == NODE_LIST ? "list" : "map");
}

bool option_is_under(const char *key, const char *section) {
  return text_starts_with(key, section) && key[strlen(section)] == '.';
}

bool options_have_section(const struct option_table *table, const char *key) {
  for (size_t i = 0; i < table->count; i++)
    if (option_is_under(table->options[i].key, key))
      return true;
  return false;
}

const struct option *options_find(const struct option_table *table, const char *key) {
  for (size_t i = 0; i < table->count; i++) {
    const struct option *option = &table->options[i];
    if (strcmp(option->key, key) == 0 ||
        (option_has_parts(option) && option_is_under(key, option->key)))
      return option;
  }
  return NULL;
}

void options_refuse_key(const struct option_table *table, const char *key, struct error *error) {
  struct suggestion suggestion = {.word = key};
  char sections[MAX_SECTIONS][32]; /* the suggestion points into these */
  for (size_t i = 0; i < table->count; i++) {
    const char *candidate = table->options[i].key;
    suggestion_consider(&suggestion, candidate);
    if (i < MAX_SECTIONS && strchr(candidate, '.')) {
      text_format(sections[i], sizeof sections[i], "%.*s", (int)strcspn(candidate, "."), candidate);
      suggestion_consider(&suggestion, sections[i]);
    }
  }
  if (table->extra_key)
    suggestion_consider(&suggestion, table->extra_key);
  if (suggestion.best)
    error_set(error, CODE_BAD_INPUT, "unknown key; did you mean %s?", suggestion.best);
  else
    error_set(error, CODE_BAD_INPUT, "unknown key; `%s` lists them all", table->help_command);
}

static json_t *echo_amount(const struct amount *amount) {
  if (amount->share > 0)
    return json_sprintf("%.15g%%", 100 * amount->share);
  return amount->bytes ? json_text(show_exact_size(amount->bytes).text) : json_null();
}

static json_t *echo_period(const struct period *period) {
  if (period->steps > 0)
    return json_sprintf("%s steps", show_exact_number(period->steps).text);
  if (period->ns > 0)
    return json_text(show_exact_time(period->ns).text);
  return json_text(period->automatic ? "auto" : "off");
}

static json_t *echo(const struct option *option, const void *field) {
  const uint64_t *whole = field;
  const struct rate *rate = field;
  const struct tier *tier = field;
  switch (option->type) {
  case OPTION_COUNT:
    return *(const int64_t *)field < 0 ? json_null() : json_integer(*(const int64_t *)field);
  case OPTION_NUMBER:
    return option->default_text || *(const double *)field > 0 ? json_figure(*(const double *)field)
                                                              : json_null();
  case OPTION_SIZE:
    return json_text(option->default_text || *whole ? show_exact_size(*whole).text : NULL);
  case OPTION_TIME:
    return json_text(*whole ? show_exact_time(*whole).text : NULL);
  case OPTION_SIZE_OR_ALL:
    return json_text(*whole ? show_exact_size(*whole).text : "all");
  case OPTION_LINK:
    return option_link_echo(field);
  case OPTION_TIER:
    return tier->kind == TIER_FILE ? echo_path("file:", tier->file.text) : option_tier_echo(tier);
  case OPTION_PATH:
  case OPTION_PRESET:
    return echo_path("", field);
  case OPTION_LIMIT:
    return *whole ? json_count(*whole) : json_text("off");
  case OPTION_PERIOD_OR_AUTO:
  case OPTION_PERIOD:
    return echo_period(field);
  case OPTION_RATE:
    return rate->given ? json_text(show_exact_rate(*rate).text) : json_null();
  case OPTION_AMOUNT:
    return echo_amount(field);
  case OPTION_SHARE:
    return json_figure(*(const double *)field);
  case OPTION_SWITCH:
    return json_boolean(*(const bool *)field);
  case OPTION_CHOICE:
    return json_text(*(const int *)field < 0 ? option->default_text
                                             : option->choices[*(const int *)field]);
  case OPTION_ON_OFF:
    return json_text(*(const bool *)field ? "on" : "off");
  default:
    return json_text(field);
  }
}

json_t *options_echo(const struct option_table *table, const void *target) {
  json_t *object = json_object();
  for (size_t i = 0; i < table->count; i++)
    json_put(object, table->options[i].key,
             echo(&table->options[i], (const char *)target + table->options[i].offset));
  return object;
}
