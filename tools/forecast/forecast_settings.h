/* The inputs of `trainmem forecast`: their option table, and where each value came from. */
#pragma once

#include "run/scenario/arguments.h"
#include "tools/forecast/simulation.h"

extern const struct option_table forecast_options;

/* The rows of forecast_options. */
enum forecast_key {
  KEY_MIX,
  KEY_GPUS,
  KEY_MTBF,
  KEY_FAILURES_IN_RECOVERY,
  KEY_FROM,
  KEY_BASELINE,
  KEY_STEP,
  KEY_CHECKPOINT,
  KEY_WRITE,
  KEY_RESTART,
  KEY_ROLLBACK,
  KEY_REPLACE,
  KEY_REBUILD,
  KEY_OVERHEAD,
  KEY_STRIPE,
  KEY_SHARES,
  KEY_SPARES,
  KEY_INTERVAL,
  KEY_SAMPLES,
  KEY_SEED,
  FORECAST_KEYS,
};

enum { FAILURE_MIX_MAX_GPUS = 1 << 20 };

/* How often a cluster failed, and the share of its failures that did each kind of harm. */
struct failure_mix {
  bool builtin;
  uint64_t chips;           /* of each GPU, if `lifetime` simulated the rate; otherwise 0 */
  char source[256];         /* where its figures were published */
  uint64_t gpus, period_ns; /* both 0 if it gives only proportions */
  double total;             /* failures of all causes */
  bool counted;             /* the counts are whole numbers, so the total has a Poisson interval */
  double shares[HARM_COUNT];
};

/* `name` is a built-in mix, a YAML file, or a result of `lifetime`. */
bool failure_mix_load(struct failure_mix *mix, const char *name, struct error *error);

/* Whether `name` is a result of `lifetime`, or the folder that holds one. */
bool lifetime_mix_is_at(const char *name);
bool lifetime_mix_load(struct failure_mix *mix, const char *name, struct error *error);

enum origin { ORIGIN_ASSUMED, ORIGIN_PRESET, ORIGIN_GIVEN, ORIGIN_MEASURED };

struct provenance {
  enum origin origin;
  char source[512];
};

struct forecast_settings {
  struct path mix_name, from, baseline;
  int64_t gpus, stripe, shares, spares, samples, seed;
  uint64_t mtbf_ns, step_ns, checkpoint_ns, write_ns, interval_ns;
  uint64_t rung_ns[RUNG_COUNT];
  double overhead;
  bool failures_in_recovery;

  struct provenance provenance[FORECAST_KEYS];
  struct failure_mix mix;
  bool mtbf_given;           /* rather than worked out from the mix */
  bool page_cache;           /* the page cache may have served a measured checkpoint load */
  uint64_t from_ranks;       /* of the run that was measured */
  uint64_t from_world_ranks; /* of the job that it was a share of, or 0 */
};

/* Applies the file, then key=value overrides, then flags. It then adds measured costs, works out
 * the failure rate, and refuses keys that would have no effect. */
bool forecast_settings_load(struct forecast_settings *settings, const struct arguments *arguments,
                            struct error *error);

/* Fills in the costs that the user did not give, from the runs that `from` and `baseline` name. */
bool forecast_take_measured_costs(struct forecast_settings *settings, struct error *error);

/* Records where a key's value came from. The formatted text names the file, flag or run. */
void forecast_set_origin(struct forecast_settings *settings, enum forecast_key key,
                         enum origin origin, const char *format, ...) PRINTF_LIKE(4);

/* Whether the value was given, measured or taken from a preset, rather than assumed. */
bool forecast_knows(const struct forecast_settings *settings, enum forecast_key key);

/* Whether the user gave the value. */
bool forecast_gives(const struct forecast_settings *settings, enum forecast_key key);

/* Whether the key has any effect on this forecast. */
bool forecast_uses(const struct forecast_settings *settings, enum forecast_key key);

/* Refuses a key that the user gave and that has no effect. */
bool forecast_check_effects(const struct forecast_settings *settings, struct error *error);
