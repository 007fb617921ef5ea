/* Everything that a user can ask of a run: defaults, then a file, then key=value overrides. */
#ifndef RUN_SCENARIO_SCENARIO_H
#define RUN_SCENARIO_SCENARIO_H

#include "fault/inject/fault.h"
#include "run/scenario/option.h"
#include "workload/optimizer/optimizer.h"
#include "workload/parallel/partition.h"

enum compute_choice { COMPUTE_AUTO = -1, COMPUTE_REAL, COMPUTE_STREAM };
enum redundancy_choice { REDUNDANCY_NONE, REDUNDANCY_MIRROR, REDUNDANCY_PARITY };
enum precision_choice { PRECISION_FP32, PRECISION_BF16 };
enum placement_choice { PLACEMENT_COLOCATED, PLACEMENT_DEDICATED, PLACEMENT_REPLICATED };
enum sync_choice { SYNC_BSP, SYNC_SSP, SYNC_ASP };
enum eviction_choice { EVICTION_SCHEDULE, EVICTION_LRU };
enum device_choice { DEVICE_CPU, DEVICE_CUDA };
enum layout_choice { LAYOUT_GLOBAL, LAYOUT_PER_HOST };
enum row_model_choice { ROW_MODEL_FIRST, ROW_MODEL_ALL, ROW_MODEL_OFF };
enum on_loss_choice { ON_LOSS_STOP, ON_LOSS_RESTART };
enum { SCENARIO_MAX_OPTIONS = 128 };

#define SCENARIO_USUAL_EDAC "/sys/devices/system/edac/mc"
#define SCENARIO_MAX_STEPS UINT64_C(1000000000000)

/* The dimensions that `fit` chose. */
struct fitting {
  uint64_t hidden, layers, intermediate, expert_intermediate;
};

struct scenario {
  struct path model;
  struct path weights;
  struct amount fit;
  int compute, device, layout;
  int isa; /* -1 for the best that there is */
  uint64_t seed;
  int64_t given_steps; /* -1 for a run that only its duration ends */
  uint64_t duration_ns;
  double slow_below;
  struct batch batch;
  struct path data_path;
  int data_dtype; /* an enum token_dtype, or -1 if the file is to say */
  int order;
  struct adamw optimizer;
  uint64_t stages;
  uint64_t chunks;
  int schedule, precision, placement, sync;
  uint64_t servers, staleness;
  double zipf;
  uint64_t block_bytes;
  uint64_t cache_bytes; /* 0 for all */
  int eviction, protocol, consistency;
  uint64_t lease;
  int64_t group; /* -1 for a host */
  struct link link;
  int ecc;
  bool huge_pages, bind, share_weights;
  struct tier tiers[REGION_COUNT];
  struct period scrub;
  uint64_t retire, spare_frames;
  struct path edac;
  int dram_preset, row_model;
  struct {
    int64_t chip_width, ranks, banks, rows, columns;
  } dram; /* -1 for the preset's */
  uint64_t refresh_every;
  struct {
    uint64_t bursts, step, skip, rank;
  } window; /* of addresses, for other simulators */
  int redundancy;
  int64_t parity_shares, parity_stripe;
  uint64_t timeout_ns, spares, retries;
  int on_loss;
  bool trace;
  struct period checkpoint_every, digest_every;
  uint64_t checkpoint_keep;
  uint64_t trace_step, trace_bytes;
  struct fault_spec *faults;
  size_t fault_count;

  uint64_t steps;         /* the last */
  bool checkpoints_unset; /* checkpoint.every is not even off, so the length of the run decides */
  bool is_campaign;       /* so its faults are drawn one for each trial, whatever their rates */
  /* What a resumed run has settled before. Otherwise zeros. */
  struct fitting fitting;
  size_t known_hosts; /* dead ones too, which keep their ranks' numbers in the fault list */

  struct path file;                /* "" without one */
  int lines[SCENARIO_MAX_OPTIONS]; /* where in it each option was set, or 0 */
  bool given[SCENARIO_MAX_OPTIONS];
};

extern const struct option_table scenario_options, fault_options;

/* `source` is a file, the name of a shipped scenario, or NULL. Free the scenario either way. */
bool scenario_load(struct scenario *scenario, const char *source, char *const *overrides,
                   size_t override_count, struct error *error);
void scenario_free(struct scenario *scenario);

bool scenario_gives(const struct scenario *scenario,
                    const char *key); /* or leaves it to its default */
bool scenario_has_fit(const struct scenario *scenario);
bool scenario_has_checkpoints(const struct scenario *scenario); /* that it asks for itself */
json_t *scenario_echo(const struct scenario *scenario);

/* Reads an echo that this or an earlier version stored, and echoes it again. Keys that it lacks get
 * their defaults, and values today's spelling, so that it can be compared. NULL on failure. */
json_t *scenario_bring_up_to_date(const json_t *stored, struct error *error);

/* The same for the echo in a run's scenario.json. */
json_t *scenario_read_saved(const char *file);

/* Put "FILE:LINE: KEY: " in front of an error, or just "KEY: " if the file did not set it. */
void scenario_blame(const struct scenario *scenario, const char *key, struct error *error);
void scenario_blame_place(const struct scenario *scenario, enum region_id region,
                          struct error *error);
void scenario_blame_fault(const struct scenario *scenario, size_t fault, struct error *error);

#define fail_key(scenario, key, error, ...)                                                        \
  (error_set(error, CODE_BAD_INPUT, __VA_ARGS__), scenario_blame(scenario, key, error), false)

#endif
