#include "run/scenario/option_link_tier.h"

#include <string.h>
#include <strings.h>

#include "base/clock.h"
#include "base/text.h"
#include "base/units.h"

#define NATIVE "native"

static void append_presets(char *out, size_t size) {
  for (const struct tier_preset *preset = tier_presets; preset->name; preset++)
    text_append(out, size, "%s%s", preset == tier_presets ? "" : ", ", preset->name);
}

void option_link_tier_describe(bool is_link, char *out, size_t size) {
  text_format(out, size, is_link ? NATIVE ", " : "dram, numa:N, file:PATH, ");
  append_presets(out, size);
  text_append(out, size, ", or {latency, bandwidth}");
}

bool option_link_set(struct link *link, const char *text) {
  const struct tier_preset *preset = tier_find_preset(text);
  *link = (struct link){0};
  if (preset)
    *link = (struct link){preset->model.latency_ns, preset->model.bytes_per_s, preset->name};
  return preset || strcasecmp(text, NATIVE) == 0;
}

static bool parse_bandwidth(const char *text, uint64_t *bytes_per_s, struct error *error) {
  char size[64] = "";
  if (text_ends_with(text, "/s"))
    text_format(size, sizeof size, "%.*s", (int)strlen(text) - 2, text);
  return (!strchr(size, 'b') && parse_size(size, bytes_per_s, error) && *bytes_per_s >= 1000) ||
         fail_input(error,
                    "'%.60s' is not a bandwidth in bytes, of 1kB/s or more; write it as 12.5GB/s",
                    text);
}

static bool parse_latency(const char *text, uint64_t *ns, struct error *error) {
  return parse_time(text, ns, error) &&
         (*ns <= 60 * NS_PER_S ||
          fail_input(error, "%.60s is out of range; use 60s at most", text));
}

static bool parse_capacity(const char *text, uint64_t *bytes, struct error *error) {
  return parse_size(text, bytes, error) &&
         (*bytes > 0 || fail_input(error, "must be above 0; leave it out for no limit"));
}

static bool check_single(const struct node *value, const char *example, struct error *error) {
  return value->kind == NODE_SCALAR || value->kind == NODE_NULL ||
         fail_input(error, "takes one value, such as %s", example);
}

/* A null value sets 0, which means no latency or no limit. */
static bool set_figure(uint64_t *field, const struct node *value, const char *example,
                       bool (*parse)(const char *text, uint64_t *out, struct error *error),
                       struct error *error) {
  *field = 0;
  return check_single(value, example, error) &&
         (value->kind == NODE_NULL || parse(value->text, field, error));
}

bool option_link_set_part(struct link *link, const char *part, const struct node *value,
                          struct error *error) {
  link->preset = NULL;
  if (strcmp(part, "latency") == 0)
    return set_figure(&link->latency_ns, value, "5us", parse_latency, error);
  if (strcmp(part, "bandwidth") == 0)
    return set_figure(&link->bytes_per_s, value, "12.5GB/s", parse_bandwidth, error);
  return fail_input(error, "unknown key; a link has latency and bandwidth");
}

/* `*differs` records whether the switch differs from `usual`, so that a zeroed tier has the
 * defaults. */
static bool set_switch(bool *differs, const struct node *value, bool usual, struct error *error) {
  bool on = usual;
  bool ok = check_single(value, "on", error) &&
            (value->kind == NODE_NULL || parse_switch(value->text, &on, error));
  *differs = on != usual;
  return ok;
}

static bool set_preset(struct tier *tier, const struct node *value, struct error *error) {
  char names[128] = "";
  append_presets(names, sizeof names);
  tier->preset = tier_find_preset(value->text);
  if (tier->preset)
    tier->model = tier->preset->model;
  return tier->preset || value->kind == NODE_NULL || fail_input(error, "choose from %s", names);
}

bool option_tier_set_part(struct tier *tier, const char *part, const struct node *value,
                          struct error *error) {
  struct tier_model *model = &tier->model;
  if (tier->kind == TIER_NUMA || tier->kind == TIER_FILE)
    return fail_input(
        error,
        "%.100s is a real tier, whose latency and bandwidth cannot be set; give a preset or a "
        "map in its place",
        tier_name(tier).text);
  if (tier->kind == TIER_MODELLED && strcmp(part, "preset") == 0)
    return fail_input(
        error,
        "would undo what is already set of this tier; give it first, or in one map with the rest");
  tier->kind = TIER_MODELLED;
  if (strcmp(part, "preset") == 0)
    return set_preset(tier, value, error);
  if (strcmp(part, "latency") == 0)
    return set_figure(&model->latency_ns, value, "300ns", parse_latency, error);
  if (strcmp(part, "bandwidth") == 0)
    return set_figure(&model->bytes_per_s, value, "20GB/s", parse_bandwidth, error);
  if (strcmp(part, "capacity") == 0)
    return set_figure(&model->capacity_bytes, value, "256GiB", parse_capacity, error);
  if (strcmp(part, "pooled") == 0)
    return set_switch(&model->pooled, value, false, error);
  if (strcmp(part, "coherent") == 0)
    return set_switch(&model->copies, value, true, error);
  return fail_input(error, "unknown key; a modelled tier has preset, latency, bandwidth, capacity, "
                           "pooled and coherent, and a real one is written numa:N or file:PATH");
}

static json_t *echo_speeds(uint64_t latency_ns, uint64_t bytes_per_s) {
  return json_pack("{so so}", "latency",
                   json_text(latency_ns ? show_exact_time(latency_ns).text : NULL), "bandwidth",
                   bytes_per_s ? json_sprintf("%s/s", show_exact_size(bytes_per_s).text)
                               : json_null());
}

json_t *option_link_echo(const struct link *link) {
  if (link->preset || link_is_native(link))
    return json_text(link->preset ? link->preset : NATIVE);
  return echo_speeds(link->latency_ns, link->bytes_per_s);
}

json_t *option_tier_echo(const struct tier *tier) {
  const struct tier_model *model = &tier->model;

  if (tier->kind != TIER_MODELLED || tier_is_preset(tier))
    return json_text(tier_name(tier).text);
  json_t *echo = echo_speeds(model->latency_ns, model->bytes_per_s);
  json_put(echo, "capacity",
           json_text(model->capacity_bytes ? show_exact_size(model->capacity_bytes).text : NULL));
  json_put(echo, "pooled", json_boolean(model->pooled));
  json_put(echo, "coherent", json_boolean(!model->copies));
  json_put(echo, "preset", json_text(tier->preset ? tier->preset->name : NULL));
  return echo;
}
