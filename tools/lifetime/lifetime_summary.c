/* The text that `trainmem lifetime` prints, made from its JSON alone. */
#include "report/text/summary.h"
#include "report/text/table.h"
#include "tools/lifetime/lifetime_result.h"

enum { SHOWN_CAUSES = 4 };

static void show_settings(FILE *out, const json_t *result) {
  summary_json_row(out, "table", result, "{table.fit_per_device:.4g} FIT a chip. {table.source}");
  summary_json_row(out, "memory", result,
                   "{devices:count} x{dram.chip_width} chip{devices:s} under {memory.ecc}, "
                   "{dram.chips_per_rank} to a rank, each with {dram.banks} bank{dram.banks:s} "
                   "({dram.preset})");
  summary_json_row(out, "repair", result,
                   "[scrubbed every {memory.scrub_s:time}|no scrubbing]; [a page is retired at "
                   "{memory.retire:count} error{memory.retire:s} a day|no page retirement]");
  summary_json_row(out, "trials", result,
                   "{trials:count} lifetime{trials:s} of {years:.4g} years, seed {seed}");
}

static void add_outcome(struct table *table, const json_t *result, const char *label,
                        const char *key) {
  static const char *const sections[] = {"probability", "fit", "fleet_per_year", NULL};
  struct phrase row = phrase_format("%s", label);
  for (const char *const *section = sections; *section; section++)
    phrase_append_json(&row, json_at(json_at(result, *section), key),
                       section == sections ? "\t{mean:.3g}\t{low:.3g} to {high:.3g}"
                                           : "\t{mean:.4g}");
  table_add_row(table, NULL, row.text);
}

static void show_causes(FILE *out, const json_t *causes) {
  struct phrase list = {""};
  for (size_t i = 0; i < json_array_size(causes) && i < SHOWN_CAUSES; i++)
    phrase_append_item(
        &list, "%s",
        phrase_from_json(json_array_get(causes, i), "{share:.1%} {kind}[ after {met}| alone]")
            .text);
  summary_row(out, "causes", "%s", list.text);
}

void lifetime_show(FILE *out, const json_t *result) {
  struct table table = {0};
  fprintf(out, "%s\n\n", json_text_at(result, "label"));
  show_settings(out, result);
  fputc('\n', out);
  table_add_row(&table, NULL, "outcome\tprobability\t95% CI\tFIT\tfleet, a year");
  add_outcome(&table, result, "any fault", "any_fault");
  add_outcome(&table, result, "uncorrectable (DUE)", "due");
  add_outcome(&table, result, "silent (SDC)", "sdc");
  add_outcome(&table, result, "DUE or SDC", "due_or_sdc");
  table_print(&table, out, 1);
  fputc('\n', out);
  show_causes(out, json_at(result, "causes"));
  summary_json_row(out, "fleet", result,
                   "{interruptions_per_day.mean:.3g} interruptions a day "
                   "({interruptions_per_day.low:.3g} to {interruptions_per_day.high:.3g}) with "
                   "fleet={fleet}");
  summary_show_warnings(out, result);
}
