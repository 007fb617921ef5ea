/* A forecast's file, keys and flags. */
#include "base/numbers.h"
#include "base/text.h"
#include "base/units.h"
#include "tools/forecast/forecast_settings.h"

enum { KEY_BYTES = 128 };

/* The file, or the command line. */
struct layer {
  struct forecast_settings *settings;
  const char *file; /* NULL for the command line */
  struct path folder;
  bool seen[FORECAST_KEYS];
  struct error *error;
};

static bool refuse_key(const char *key, struct error *error) {
  struct suggestion suggestion = {.word = key};
  if (options_have_section(&forecast_options, key))
    return fail_input(error, "is a section; set a key under it");
  for (size_t i = 0; i < FORECAST_KEYS; i++)
    suggestion_offer(&suggestion, forecast_options.options[i].key);
  return suggestion.best
             ? fail_input(error, "unknown key; did you mean %s?", suggestion.best)
             : fail_input(error, "unknown key; `trainmem forecast --help` lists them all");
}

static bool set_key(struct layer *layer, struct entry entry, const char *source) {
  const struct option *option = options_find(&forecast_options, entry.key, layer->error);
  if (!option)
    return refuse_key(entry.key, layer->error);
  enum forecast_key key = option - forecast_options.options;
  bool given = entry.value->kind != NODE_NULL;
  if (layer->seen[key])
    return fail_input(layer->error, "is given twice; keep one");
  layer->seen[key] = true;
  forecast_credit(layer->settings, key, given ? ORIGIN_GIVEN : ORIGIN_ASSUMED, "%s",
                  given ? source : "");
  return option_set(option, layer->settings, entry.value, layer->folder.text, layer->error);
}

static bool apply(struct layer *layer, struct entry entry) {
  const struct node *value = entry.value;
  bool section = options_have_section(&forecast_options, entry.key);
  char place[PATH_MAX] = "the command line";
  if (section && value->kind == NODE_NULL && layer->file) /* an empty heading */
    return true;
  if (section && value->kind == NODE_MAP) {
    bool ok = true;
    for (const struct entry *inner = value->entries; ok && inner < value->entries + value->count;
         inner++) {
      char key[KEY_BYTES];
      text_format(key, sizeof key, "%s.%s", entry.key, inner->key);
      ok = apply(layer, (struct entry){key, inner->line, inner->value});
    }
    return ok;
  }
  if (layer->file)
    text_format(place, sizeof place, "%s:%d", layer->file, entry.line);
  return set_key(layer, entry, place) ||
         fail_within(layer->error, "%s%s%.100s: ", layer->file ? place : "",
                     layer->file ? ": " : "", entry.key);
}

static bool apply_root(struct layer *layer, const struct node *root) {
  if (node_get(root, "failures"))
    return fail_input(layer->error, "%s is a failure mix; write mix=%s", layer->file, layer->file);
  if (root->kind != NODE_MAP)
    return fail_input(layer->error,
                      "%s:%d: a forecast's file is a map of keys, such as 'gpus: 512'", layer->file,
                      root->line);
  for (size_t i = 0; i < root->count; i++)
    if (!apply(layer, root->entries[i]))
      return false;
  return true;
}

static bool read_file(struct forecast_settings *settings, const char *name, struct error *error) {
  struct layer layer = {settings, name, path_parent(name), .error = error};
  struct document document;
  if (path_is_folder(name))
    return fail_input(error, "%s is a folder; for a run's costs write --from %s", name, name);
  bool ok = document_read(&document, name, error) && apply_root(&layer, document.root);
  document_free(&document);
  return ok;
}

static bool read_word(struct layer *layer, const char *word) {
  size_t length = strcspn(word, "=");
  const char *text = word + length + 1;
  struct document value = {0};
  char key[KEY_BYTES];
  text_format(key, sizeof key, "%.*s", (int)length, word);
  bool ok = (text[0] || fail_input(layer->error, "no value follows '='; write null to unset it")) &&
            document_parse(&value, NULL, text, strlen(text), layer->error);
  ok = ok ? apply(layer, (struct entry){key, 0, value.root})
          : fail_within(layer->error, "%s: ", key);
  document_free(&value);
  return ok;
}

/* A flag is another way to write its key, and has the same bounds. */
static bool read_flags(struct layer *layer, const struct arguments *arguments) {
  struct {
    enum flag flag;
    enum forecast_key key;
    const char *name;
    struct shown value;
  } flags[] = {
      {FLAG_FROM, KEY_FROM, "--from", {""}},
      {FLAG_GPUS, KEY_GPUS, "--gpus", spell_number((double)arguments->gpus)},
      {FLAG_MTBF, KEY_MTBF, "--mtbf", spell_time(arguments->mtbf_ns)},
      {FLAG_CHECKPOINT_COST, KEY_CHECKPOINT, "--checkpoint-cost",
       spell_time(arguments->checkpoint_ns)},
      {FLAG_RESTART_COST, KEY_RESTART, "--restart-cost", spell_time(arguments->restart_ns)},
  };
  for (size_t i = 0; i < COUNT_OF(flags); i++) {
    const char *key = forecast_options.options[flags[i].key].key;
    struct node value = {NODE_SCALAR, .text = flags[i].key == KEY_FROM ? (char *)arguments->from
                                                                       : flags[i].value.text};
    if (arguments->flags & flags[i].flag &&
        !set_key(layer, (struct entry){key, 0, &value}, flags[i].name))
      return fail_within(layer->error, "%s, which sets %s: ", flags[i].name, key);
  }
  return true;
}

bool forecast_settings_read(struct forecast_settings *settings, const struct arguments *arguments,
                            struct error *error) {
  struct layer line = {settings, .error = error};
  *settings = (struct forecast_settings){0};
  options_reset(&forecast_options, settings);
  bool ok = !arguments->subject || read_file(settings, arguments->subject, error);
  for (size_t i = 0; ok && i < arguments->override_count; i++)
    ok = read_word(&line, arguments->overrides[i]);
  return ok && read_flags(&line, arguments);
}
