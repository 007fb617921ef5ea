/* Reads a failure mix: how often a cluster failed, by cause, and what each cause harms. */
#include <math.h>
#include <string.h>

#include "base/builtin_files.h"
#include "base/files.h"
#include "base/text.h"
#include "base/units.h"
#include "base/yaml_document.h"
#include "tools/forecast/forecast_settings.h"

#define MAX_FAILURES 1e6
#define CAUSE_FORM "`hbm: {count: 72, harms: memory}`"

static bool read_cause(struct failure_mix *mix, const struct node *cause, struct error *error) {
  const struct node *count = node_get(cause, "count");
  const struct node *harms = node_get(cause, "harms");
  char names[64] = "";
  double number = 0;
  if (!count || !harms || cause->count != 2)
    return fail_input(error, "needs a count and what it harms, and no more, like " CAUSE_FORM);
  int harm = text_find(harm_names, harms->text);
  text_append_list(names, sizeof names, harm_names);
  if (harm < 0)
    return fail_input(error, "harms: '%.60s' is not one of %s", harms->text, names);
  if (!parse_number(count->text, &number, error))
    return fail_within(error, "count: ");
  mix->shares[harm] += number;
  mix->total += number;
  mix->counted &= number == floor(number);
  return (number >= 0 && mix->total <= MAX_FAILURES) ||
         fail_input(error, "count: must not be negative, nor all of them add up to over 1e6");
}

static bool read_setting(struct failure_mix *mix, const struct entry *entry, struct error *error) {
  const char *text = entry->value->text;
  if (strcmp(entry->key, "failures") == 0)
    return entry->value->kind == NODE_MAP ||
           fail_input(error, "must be a map of causes, each like " CAUSE_FORM);
  if (strcmp(entry->key, "gpus") == 0)
    return parse_count(text, &mix->gpus, error) &&
           ((mix->gpus >= 1 && mix->gpus <= FAILURE_MIX_MAX_GPUS) ||
            fail_input(error, "must be from 1 to %d", FAILURE_MIX_MAX_GPUS));
  if (strcmp(entry->key, "period") == 0)
    return parse_time(text, &mix->period_ns, error) &&
           (mix->period_ns > 0 || fail_input(error, "must be above 0"));
  if (strcmp(entry->key, "source") != 0)
    return fail_input(error, "unknown key; a mix has source, gpus, period and failures");
  text_format(mix->source, sizeof mix->source, "%s", text);
  return text[0] || fail_input(error, "must be a line of text");
}

static bool read_mix(struct failure_mix *mix, const char *name, const struct node *root,
                     struct error *error) {
  const struct node *causes = node_get(root, "failures");
  for (size_t i = 0; root->kind == NODE_MAP && i < root->count; i++)
    if (!read_setting(mix, &root->entries[i], error))
      return fail_within(error, "%s:%d: %.60s: ", name, root->entries[i].line,
                         root->entries[i].key);
  for (size_t i = 0; causes && i < causes->count; i++)
    if (!read_cause(mix, causes->entries[i].value, error))
      return fail_within(error, "%s:%d: %.60s: ", name, causes->entries[i].line,
                         causes->entries[i].key);
  if (mix->total <= 0)
    return fail_input(error, "%s:%d: no failures; under `failures:` write lines like " CAUSE_FORM,
                      name, root->line);
  for (int harm = 0; harm < HARM_COUNT; harm++)
    mix->shares[harm] /= mix->total;
  return !mix->gpus == !mix->period_ns ||
         fail_input(error, "%s:%d: a rate needs both gpus and period; give both, or neither", name,
                    root->line);
}

bool failure_mix_load(struct failure_mix *mix, const char *name, struct error *error) {
  const struct builtin_file *preset = builtin_find(builtin_mixes, name);
  struct document document;
  char presets[128] = "";
  builtin_append_names(presets, sizeof presets, builtin_mixes);
  *mix = (struct failure_mix){.builtin = preset != NULL, .counted = true};
  if (!preset && lifetime_mix_is_at(name))
    return lifetime_mix_load(mix, name, error);
  if (!preset && !path_exists(name))
    return fail_input(error, "mix: there is no file '%s'; the shipped mixes are: %s", name,
                      presets);
  bool ok = (preset ? document_parse(&document, name, preset->text, strlen(preset->text), error)
                    : document_read(&document, name, error)) &&
            read_mix(mix, name, document.root, error);
  document_free(&document);
  return ok;
}
