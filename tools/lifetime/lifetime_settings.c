#include "tools/lifetime/lifetime_settings.h"

#include <inttypes.h>
#include <math.h>

#include "base/builtin_files.h"
#include "base/numbers.h"
#include "run/scenario/scenario.h"

#define AT(field) offsetof(struct lifetime_settings, field)
#define DEFAULT_TRIALS 1e6
/* A large memory gets fewer trials by default, so that they hold about this many faults in all. */
#define DEFAULT_FAULTS 2e6
/* Each new fault is compared with every pair of those that its module already has. */
#define MAX_FAULTS_PER_MODULE 100.0
#define MAX_FAULTS 1e11

enum { KEY_TABLE, KEY_YEARS, KEY_DEVICES, KEY_FLEET, KEY_READ_EVERY, KEY_COUNT };

static const struct option options[KEY_COUNT] = {
    [KEY_TABLE] = {"table", OPTION_PRESET, AT(table_name), "jaguar",
                   .help = "The FIT rates of one chip: jaguar, ddr4, ddr5, hbm or a file."},
    [KEY_YEARS] = {"years", OPTION_NUMBER, AT(years), "7", .least = 1e-3,
                   .most = LIFETIME_MAX_YEARS, .help = "The length of a lifetime."},
    [KEY_DEVICES] = {"devices", OPTION_COUNT, AT(devices), NULL, .least = 1, .most = 1e9,
                     .help = "The chips of one memory, in whole DRAM ranks. If unset, one rank."},
    [KEY_FLEET] = {"fleet", OPTION_COUNT, AT(fleet), "1", .least = 1, .most = 1 << 20,
                   .help = "How many hosts or GPUs have such a memory."},
    [KEY_READ_EVERY] = {"read_every", OPTION_TIME, AT(read_every_ns), "1s", .least = 1,
                        .most = 365 * 86400e9,
                        .help = "How often a job reads each word. Each read of a stuck cell counts "
                                "towards memory.retire."},
};

const struct option_table lifetime_options = {options, KEY_COUNT, "trainmem lifetime --help", NULL};

const char *const lifetime_keys[] = {"table",
                                     "years",
                                     "devices",
                                     "fleet",
                                     "read_every",
                                     "seed",
                                     "memory.ecc",
                                     "memory.scrub",
                                     "memory.retire",
                                     "memory.spare_frames",
                                     "dram.preset",
                                     "dram.chip_width",
                                     "dram.ranks",
                                     "dram.banks",
                                     "dram.rows",
                                     "dram.columns",
                                     NULL};

/* The scenario comes first, so that this is also the target of a reader of scenario keys. */
struct reading {
  struct scenario scenario;
  struct lifetime_settings *settings;
  struct option_origin origins[KEY_COUNT];
  struct path table_of_faults; /* that the file's fault list names */
  int tables_of_faults;
};

/* Of a file's faults, only a FIT table says how often they come in the field. */
static bool note_fault_tables(const struct option_reader *reader, const struct node *faults,
                              struct error *error) {
  struct reading *reading = reader->target;
  struct option table = options[KEY_TABLE];
  table.offset = offsetof(struct reading, table_of_faults);
  for (size_t i = 0; faults->kind == NODE_LIST && i < faults->count; i++) {
    const struct node *name = node_get(faults->entries[i].value, "table");
    if (!name || name->kind == NODE_NULL)
      continue;
    if (!option_set(&table, reading, name, reader->folder.text, error))
      return option_reader_blame(reader, (struct entry){"faults", name->line, name}, error);
    reading->tables_of_faults++;
  }
  return true;
}

static bool apply_own_key(const struct option_reader *reader, struct entry entry,
                          struct error *error) {
  struct reading *reading = reader->target;
  if (strcmp(entry.key, "faults") == 0 || option_is_under(entry.key, "faults")) {
    reading->scenario.faults_overridden |= !reader->file;
    return !reader->file || note_fault_tables(reader, entry.value, error);
  }
  struct suggestion suggestion = {.word = entry.key};
  for (size_t key = 0; key < KEY_COUNT; key++)
    suggestion_consider(&suggestion, options[key].key);
  if (!options_find(&lifetime_options, entry.key) && !suggestion.best) {
    struct option_table of_scenario = scenario_options;
    of_scenario.help_command = lifetime_options.help_command;
    options_refuse_key(&of_scenario, entry.key, error);
    return option_reader_blame(reader, entry, error);
  }
  struct option_reader own = {.table = &lifetime_options,
                              .target = reading->settings,
                              .origins = reading->origins,
                              .file = reader->file,
                              .folder = reader->folder};
  return option_reader_apply(&own, entry, error);
}

static bool read_keys(struct reading *reading, const struct arguments *arguments,
                      struct error *error) {
  struct option_reader reader = {.table = &scenario_options,
                                 .target = reading,
                                 .origins = reading->scenario.origins,
                                 .apply_other = apply_own_key};
  options_reset(&scenario_options, &reading->scenario);
  options_reset(&lifetime_options, reading->settings);
  if (arguments->subject) {
    reading->scenario.file = path_join("", arguments->subject);
    if (!scenario_apply_file(reader, arguments->subject, error))
      return false;
  }
  return option_reader_apply_overrides(&reader, arguments->overrides, arguments->override_count,
                                       error) &&
         scenario_check_overrides(&reading->scenario, "lifetime", lifetime_keys, error);
}

static bool take_table(struct reading *reading, struct error *error) {
  struct lifetime_settings *settings = reading->settings;
  if (!reading->origins[KEY_TABLE].given && reading->tables_of_faults > 1)
    return fail_input(error, "%s has several FIT tables among its faults; choose one with table=",
                      reading->scenario.file.text);
  if (!reading->origins[KEY_TABLE].given && reading->tables_of_faults == 1)
    settings->table_name = reading->table_of_faults;
  const char *name = settings->table_name.text;
  char shipped[128] = "";
  builtin_append_names(shipped, sizeof shipped, builtin_tables);
  if (!builtin_find(builtin_tables, name) && !path_exists(name))
    return fail_input(error, "table: there is no file '%s'; the shipped tables are: %s", name,
                      shipped);
  if (!fit_table_load(&settings->table, name, error))
    return false;
  return settings->table.fit[FAULT_POISON][0] == 0 ||
         fail_input(error, "%s: `lifetime` does not model poison, which no code sees; leave it out",
                    name);
}

static bool take_memory(struct reading *reading, struct error *error) {
  struct lifetime_settings *settings = reading->settings;
  struct scenario *scenario = &reading->scenario;
  int preset_of_table = text_find(dram_preset_names, settings->table_name.text);
  if (!scenario_gives(scenario, "dram.preset") && preset_of_table >= 0)
    scenario->dram_preset = preset_of_table;
  struct dram_shape shape = scenario_dram_shape(scenario);
  settings->dram = dram_under(&shape, codes[scenario->ecc]);
  settings->dram_preset = scenario->dram_preset;
  settings->scrub_ns = scenario->scrub.ns;
  settings->retire = scenario_gives(scenario, "memory.retire") ? scenario->retire : 0;
  settings->spare_frames = scenario->spare_frames;
  settings->seed = scenario->seed;
  if (scenario->scrub.steps > 0)
    return fail_key(scenario, "memory.scrub", error,
                    "a lifetime has no steps; give a time, such as memory.scrub=24h");
  uint64_t rows = shape.ranks * shape.banks * shape.rows;
  return settings->dram.row_bytes <= INT64_MAX / rows ||
         fail_input(error, "dram: a module of that shape has more bytes than can be addressed");
}

static bool take_devices(struct lifetime_settings *settings, struct error *error) {
  uint64_t chips = settings->dram.chips;
  if (settings->devices < 0)
    settings->devices = (int64_t)chips;
  uint64_t devices = (uint64_t)settings->devices;
  if (devices % chips != 0)
    return fail_input(error,
                      "devices: a DRAM rank under %s has %" PRIu64
                      " chips; give a multiple of that, such as %" PRIu64,
                      code_names[code_index(settings->dram.code)], chips, round_up(devices, chips));
  double per_module = lifetime_faults_per_chip(settings) *
                      (double)min_u64(devices, lifetime_module_chips(settings));
  return per_module <= MAX_FAULTS_PER_MODULE ||
         fail_input(error,
                    "a module would have %.3g faults in a lifetime, and at most %.0f can be "
                    "followed; lower years, or check that the table is in FIT",
                    per_module, MAX_FAULTS_PER_MODULE);
}

static bool take_trials(struct lifetime_settings *settings, uint64_t given, struct error *error) {
  double per_trial = lifetime_faults_per_chip(settings) * (double)settings->devices;
  settings->trials =
      given ? given : (uint64_t)ceil(fmin(DEFAULT_TRIALS, DEFAULT_FAULTS / per_trial));
  double faults = per_trial * (double)settings->trials;
  return faults <= MAX_FAULTS ||
         fail_input(error,
                    "--trials: those lifetimes hold %.3g faults, which would take many hours; give "
                    "at most %.0f",
                    faults, floor(MAX_FAULTS / per_trial));
}

static bool was_typed(const struct scenario *scenario, const char *key) {
  struct option_origin origin =
      scenario->origins[options_find(&scenario_options, key) - scenario_options.options];
  return origin.given && origin.overridden;
}

static void warn_of_idle_keys(const struct reading *reading, json_t *warnings) {
  const struct lifetime_settings *settings = reading->settings;
  const struct scenario *scenario = &reading->scenario;
  bool fills_module = (uint64_t)settings->devices >= lifetime_module_chips(settings);
  const struct {
    bool applies;
    const char *text;
  } cases[] = {
      {!settings->retire && was_typed(scenario, "memory.spare_frames"),
       "memory.spare_frames has no effect, since no page is retired unless memory.retire is set"},
      {!settings->retire && reading->origins[KEY_READ_EVERY].given,
       "read_every has no effect, since no page is retired unless memory.retire is set"},
      {!fills_module && was_typed(scenario, "dram.ranks"),
       "dram.ranks has no effect, since the chips do not fill one module; give more devices"}};
  for (size_t i = 0; i < COUNT_OF(cases); i++)
    if (cases[i].applies)
      json_array_append_new(warnings, json_text(cases[i].text));
}

bool lifetime_settings_load(struct lifetime_settings *settings, const struct arguments *arguments,
                            json_t *warnings, struct error *error) {
  struct reading reading = {.settings = settings};
  *settings = (struct lifetime_settings){0};
  bool ok = read_keys(&reading, arguments, error) && take_table(&reading, error) &&
            take_memory(&reading, error) && take_devices(settings, error) &&
            take_trials(settings, arguments->trials, error);
  if (ok)
    warn_of_idle_keys(&reading, warnings);
  return ok;
}
