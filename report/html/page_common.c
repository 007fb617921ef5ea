/* The parts that the pages of runs, campaigns, sweeps and probes share: problems, the
 * scenario, and the colours of fault classes. */
#include <ctype.h>
#include <math.h>

#include "base/text.h"
#include "report/export/host_table.h"
#include "report/html/pages.h"

enum { MAX_WARNINGS = 20, MAX_BAD_HOSTS = 8 };

struct phrase page_class_title(enum fault_class fault_class) {
  struct phrase title =
      phrase_format("%s", wording_explain(WORDING_RUN, fault_class_names[fault_class]));
  title.text[0] = (char)toupper(title.text[0]);
  return title;
}

enum chart_colour page_colour_of(const char *name) {
  static const char *const names_by_colour[COLOUR_COUNT][5] = {
      [COLOUR_BLUE] = {"ce", "corrected", "identical", "compute"},
      [COLOUR_ORANGE] = {"latent", "degraded", "memory"},
      [COLOUR_GREEN] = {"recovered", "comm"},
      [COLOUR_PURPLE] = {"due", "fatal", "stopped", "idle"},
      [COLOUR_SKY] = {"masked", "overwritten", "within_tolerance", "data"},
      [COLOUR_RED] = {"sdc", "silent", "diverged", "recovery"},
      [COLOUR_YELLOW] = {"not_injected", "memtest"}};
  for (enum chart_colour colour = 0; colour < COLOUR_COUNT; colour++)
    if (text_find(names_by_colour[colour], name) >= 0)
      return colour;
  return COLOUR_GREY;
}

json_t *page_sort_descending(const json_t *items, double (*key)(const json_t *item)) {
  json_t *sorted = json_array();
  for (size_t i = 0; i < json_array_size(items); i++) {
    double own = key(json_array_get(items, i));
    size_t place = 0;
    for (size_t end = i; place < end;) { /* a binary search, which puts equal keys in their order */
      size_t middle = (place + end) / 2;
      if (isnan(own) || key(json_array_get(sorted, middle)) >= own)
        place = middle + 1;
      else
        end = middle;
    }
    json_array_insert(sorted, place, json_array_get(items, i));
  }
  return sorted;
}

static void put_bad_hosts(struct web_page *page, const json_t *result) {
  json_t *hosts = host_table_worst_first(result);
  size_t count = 0;
  for (size_t i = 0; i < json_array_size(hosts); i++) {
    const json_t *host = json_array_get(hosts, i);
    if (json_text_at(host, "reason")[0] && ++count <= MAX_BAD_HOSTS)
      page_notice(page, TONE_DOUBTFUL, phrase_from_json(host, "Host {name} is {verdict}").text,
                  json_text_at(host, "reason"));
  }
  json_decref(hosts);
  if (count > MAX_BAD_HOSTS)
    page_text(page, "%zu more hosts have problems: see their verdicts below.",
              count - MAX_BAD_HOSTS);
}

void page_put_problems(struct web_page *page, const json_t *result) {
  const json_t *warnings = json_at(result, "warnings");
  struct phrase unattributed = wording_unattributed_losses(result);
  if (json_text_at(result, "error")[0])
    page_notice(page, TONE_BAD, "Error", json_text_at(result, "error"));
  put_bad_hosts(page, result);
  if (unattributed.text[0])
    page_notice(page, TONE_DOUBTFUL, "No host can be called healthy", unattributed.text);
  for (size_t i = 0; i < json_array_size(warnings) && i < MAX_WARNINGS; i++)
    if (json_is_string(json_array_get(warnings, i)))
      page_notice(page, TONE_DOUBTFUL, "Warning", json_string_value(json_array_get(warnings, i)));
  if (json_array_size(warnings) > MAX_WARNINGS)
    page_text(page, "%zu more warnings are left out.", json_array_size(warnings) - MAX_WARNINGS);
}

void page_put_scenario(struct web_page *page, const json_t *result) {
  page_heading(page, "Scenario and machine");
  page_key_values(page, "Scenario", json_at(result, "scenario"));
  page_key_values(page, "Settings", json_at(result, "settings"));
  page_key_values(page, "Model", json_at(result, "model"));
  page_key_values(page, "Machine", json_at(result, "machine"));
  if (json_text_at(result, "version")[0])
    page_text(page, "The results are from trainmem %s.", json_text_at(result, "version"));
}
