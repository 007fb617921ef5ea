/* The random tester. Each trial draws a small system, makes its nodes read, write, evict and
 * publish at random, and compares every copy with the history of its line. */
#include "comm/coherence/protocol.h"
#include "tests/support/coherence_harness.h"

enum { STEPS = 1200 };

struct version {
  struct contents contents;
  uint64_t clocks[HARNESS_NODES]; /* when it was made */
  uint64_t visible_at;            /* as its writer said */
};

struct line_history {
  struct version versions[STEPS + 1];
  uint64_t latest;
  uint64_t completed; /* the latest whose write or publish is known to be done */
  bool published;     /* only its home writes it */
  bool owed;          /* a publish that could not begin */
};

/* What one cache is doing with one line. */
struct user {
  bool reading, writing;
  struct patch patch;
  uint64_t written; /* the version that the patch made, or 0 */
  uint64_t least;   /* the oldest version that it may still be shown */
};

struct trial {
  struct harness *harness;
  uint64_t patches;
  struct line_history lines[HARNESS_LINES];
  struct user users[HARNESS_NODES][HARNESS_LINES];
};

static int draw(struct random *random, int bound) {
  return (int)random_below(random, (uint64_t)bound);
}

static struct coherence *machine_of(const struct trial *trial, int node) {
  return &trial->harness->nodes[node].machine;
}

static bool runs(const struct trial *trial, enum protocol_kind protocol) {
  return trial->harness->options.protocol == protocol;
}

static bool runs_msi(const struct trial *trial) {
  return runs(trial, PROTOCOL_SNOOP) || runs(trial, PROTOCOL_DIRECTORY) ||
         runs(trial, PROTOCOL_HIERARCHICAL);
}

static bool is_version(const struct line_history *history, const struct contents *contents) {
  return contents->version <= history->latest &&
         memcmp(contents, &history->versions[contents->version].contents, sizeof *contents) == 0;
}

static void add_version(struct trial *trial, uint64_t line, struct patch patch) {
  struct line_history *history = &trial->lines[line];
  struct version *version = &history->versions[++history->latest];
  *version = (struct version){.contents = version[-1].contents, .visible_at = UINT64_MAX};
  harness_patch(&version->contents, patch);
  for (int node = 0; node < trial->harness->options.nodes; node++)
    version->clocks[node] = machine_of(trial, node)->clock;
}

static void applied(void *context, int node, uint64_t line, enum side side, struct patch patch) {
  struct trial *trial = context;
  struct harness *harness = trial->harness;
  if (side == SIDE_CACHE && runs(trial, PROTOCOL_PUSH))
    return;
  struct user *writer = NULL;
  for (int other = 0; other < harness->options.caches; other++)
    if (trial->users[other][line].writing && trial->users[other][line].patch.value == patch.value)
      writer = &trial->users[other][line];
  harness_expect(harness, writer && !writer->written, "a write was applied twice");
  if (!writer || writer->written)
    return;
  add_version(trial, line, patch);
  writer->written = trial->lines[line].latest;
  const struct contents *contents =
      side == SIDE_HOME ? &harness->homes[line] : &harness->nodes[node].lines[line].copy;
  harness_expect(harness,
                 contents->version == writer->written && is_version(&trial->lines[line], contents),
                 "a write was applied to an old value");
  harness_expect(harness, coherence_is_modified(machine_of(trial, node), line) == runs_msi(trial),
                 "a write was applied in the wrong state");
}

static void check_order(struct trial *trial, int node, uint64_t line) {
  const struct contents *copy = &trial->harness->nodes[node].lines[line].copy;
  struct user *user = &trial->users[node][line];
  harness_expect(trial->harness, is_version(&trial->lines[line], copy),
                 "a value that was never written");
  harness_expect(trial->harness, copy->version >= user->least, "a reader went back in time");
  user->least = copy->version;
}

static void filled(void *context, int node, uint64_t line) {
  struct trial *trial = context;
  harness_expect(trial->harness, trial->users[node][line].reading, "an answer to no read");
  trial->users[node][line].reading = false;
  check_order(trial, node, line);
}

static void check_staleness(struct trial *trial, int node, uint64_t line, uint64_t version) {
  const struct line_history *history = &trial->lines[line];
  uint64_t clock = machine_of(trial, node)->clock;
  while (version++ < history->latest) {
    const struct version *missed = &history->versions[version];
    harness_expect(trial->harness, clock < missed->clocks[node] + trial->harness->options.lease,
                   "a copy is staler than a lease allows");
    harness_expect(trial->harness, clock < missed->visible_at, "a fence could end too soon");
  }
}

static void check_copy(struct trial *trial, int node, uint64_t line) {
  const struct harness_line *held = &trial->harness->nodes[node].lines[line];
  const struct line_history *history = &trial->lines[line];
  harness_expect(trial->harness, held->has_copy, "a line is readable but not there");
  check_order(trial, node, line);
  if (runs(trial, PROTOCOL_LEASE_WEAK))
    check_staleness(trial, node, line, held->copy.version);
  else if (!runs(trial, PROTOCOL_PUSH) && !runs(trial, PROTOCOL_NONE))
    harness_expect(trial->harness,
                   held->copy.version >=
                       (history->published ? history->completed : history->latest),
                   "a stale copy is readable");
}

static void notice_ends(struct trial *trial, int node, uint64_t line) {
  struct user *user = &trial->users[node][line];
  struct line_history *history = &trial->lines[line];
  if (coherence_is_busy(machine_of(trial, node), line))
    return;
  harness_expect(trial->harness, !user->reading, "a read ended without an answer");
  if (!user->writing)
    return;
  harness_expect(trial->harness, user->written, "a write was lost");
  history->versions[user->written].visible_at = machine_of(trial, node)->visible_at;
  history->completed = max_u64(history->completed, user->written);
  user->least = max_u64(user->least, user->written);
  user->writing = false;
}

static void check_line(struct trial *trial, uint64_t line) {
  struct line_history *history = &trial->lines[line];
  int readers = 0, writers = 0;
  if (history->published && !history->owed &&
      !machine_of(trial, trial->harness->options.home_of[line])->publishing)
    history->completed = history->latest;
  for (int node = 0; node < trial->harness->options.caches; node++) {
    const struct coherence *machine = machine_of(trial, node);
    notice_ends(trial, node, line);
    if (coherence_is_readable(machine, line)) {
      readers++;
      writers += coherence_is_modified(machine, line);
      check_copy(trial, node, line);
    } else if (!coherence_is_busy(machine, line)) {
      harness_expect(trial->harness, !trial->harness->nodes[node].lines[line].has_room,
                     "room was not freed");
    }
  }
  harness_expect(trial->harness, writers == 0 || readers == 1, "a writer is not alone");
}

static void check_lines(struct trial *trial) {
  for (int line = 0; line < trial->harness->options.lines; line++)
    check_line(trial, (uint64_t)line);
}

/* No two have the same value. */
static struct patch new_patch(struct trial *trial) {
  return (struct patch){.offset = (uint32_t)random_below(trial->harness->random, HARNESS_WORDS),
                        .value = ++trial->patches};
}

static void try_read(struct trial *trial, int node, uint64_t line) {
  struct user *user = &trial->users[node][line];
  if (!coherence_is_readable(machine_of(trial, node), line))
    user->least = max_u64(user->least, trial->lines[line].completed);
  user->reading = true;
  if (!coherence_read(machine_of(trial, node), line))
    user->reading = false;
}

static void try_write(struct trial *trial, int node, uint64_t line) {
  struct user *user = &trial->users[node][line];
  *user = (struct user){.writing = true, .patch = new_patch(trial), .least = user->least};
  user->writing = coherence_write(machine_of(trial, node), line, user->patch);
}

static void try_publish(struct trial *trial, uint64_t line) {
  struct line_history *history = &trial->lines[line];
  struct coherence *home = machine_of(trial, trial->harness->options.home_of[line]);
  if (!history->owed) {
    struct patch patch = new_patch(trial);
    harness_patch(&trial->harness->homes[line], patch);
    add_version(trial, line, patch);
  }
  history->owed = !coherence_publish(home, line);
  history->versions[history->latest].visible_at = home->visible_at;
}

static void act(struct trial *trial) {
  struct harness *harness = trial->harness;
  int node = draw(harness->random, harness->options.caches), choice = draw(harness->random, 10);
  uint64_t line = (uint64_t)draw(harness->random, harness->options.lines);
  struct coherence *machine = machine_of(trial, node);
  if (choice < 3 && trial->lines[line].published)
    try_publish(trial, line);
  else if (choice == 3)
    coherence_evict(machine, line);
  else if (choice == 4)
    coherence_end_read(machine, line);
  else if (!harness->options.barred[node][line] && !coherence_is_busy(machine, line))
    (choice < 3 ? try_write : try_read)(trial, node, line);
  check_line(trial, line);
}

/* With no message in flight, only the clock can be holding anything up. Returns whether it is. */
static bool check_waits(struct trial *trial) {
  bool any = false;
  for (int node = 0; node < trial->harness->options.nodes; node++) {
    const struct coherence *machine = machine_of(trial, node);
    bool waits = machine->publishing > 0;
    for (int line = 0; line < trial->harness->options.lines; line++)
      waits |= coherence_is_busy(machine, (uint64_t)line);
    harness_expect(trial->harness, waits == coherence_awaits_clock(machine), "deadlock");
    any |= waits;
  }
  return any;
}

static void deliver_all(struct trial *trial) {
  for (int messages = 0; !harness_is_quiet(trial->harness) && !trial->harness->violation;
       messages++) {
    check_line(trial, harness_deliver(trial->harness));
    harness_expect(trial->harness, messages < 100 * STEPS, "livelock");
  }
}

static void tick(struct trial *trial) {
  struct harness *harness = trial->harness;
  if (runs(trial, PROTOCOL_LEASE_WEAK)) {
    struct coherence *machine = machine_of(trial, draw(harness->random, harness->options.nodes));
    coherence_set_clock(machine, machine->clock + 1 + random_below(harness->random, 2));
  } else {
    deliver_all(trial);
    check_waits(trial);
    harness_advance_clocks(harness);
  }
  check_lines(trial);
}

/* Nothing may wait for longer than one lease, whatever was queued with it. */
static void wait_out_leases(struct trial *trial) {
  deliver_all(trial);
  for (uint64_t i = 0; i < trial->harness->options.lease && !trial->harness->violation; i++) {
    check_waits(trial);
    harness_advance_clocks(trial->harness);
    deliver_all(trial);
  }
  harness_expect(trial->harness, !check_waits(trial), "starvation");
}

static void check_end(struct trial *trial, uint64_t line) {
  struct harness *harness = trial->harness;
  const struct line_history *history = &trial->lines[line];
  for (int node = 0; node < harness->options.caches; node++) {
    struct coherence *machine = machine_of(trial, node);
    coherence_end_read(machine, line);
    if (coherence_is_readable(machine, line))
      harness_expect(harness, harness->nodes[node].lines[line].copy.version == history->latest,
                     "copies did not converge");
    if (coherence_is_modified(machine, line))
      harness_expect(harness, coherence_evict(machine, line), "an idle cache would not evict");
  }
  deliver_all(trial);
  harness_expect(harness,
                 harness->homes[line].version == history->latest &&
                     is_version(history, &harness->homes[line]),
                 "a write never reached its home");
}

static void finish_trial(struct trial *trial) {
  struct harness *harness = trial->harness;
  deliver_all(trial);
  for (int line = 0; line < harness->options.lines && !harness->violation; line++)
    if (trial->lines[line].owed) {
      try_publish(trial, (uint64_t)line);
      deliver_all(trial);
    }
  wait_out_leases(trial);
  for (int line = 0; line < harness->options.lines && !harness->violation; line++)
    check_end(trial, (uint64_t)line);
}

/* The homes get their last values back, as from a checkpoint. */
static void roll_back(struct trial *trial) {
  harness_reset(trial->harness);
  memset(trial->users, 0, sizeof trial->users);
  for (int line = 0; line < trial->harness->options.lines; line++) {
    struct line_history *history = &trial->lines[line];
    trial->harness->homes[line] = history->versions[history->latest].contents;
  }
}

/* Few lines make races, and many fill the tables. */
static struct harness_options draw_system(enum protocol_kind protocol, struct random *random) {
  struct harness_options options = {.protocol = protocol, .nodes = 1 + draw(random, HARNESS_NODES)};
  options.caches = draw(random, 2) ? options.nodes : 1 + draw(random, options.nodes);
  options.lines = draw(random, 4) ? 1 + draw(random, 4) : HARNESS_LINES;
  options.slots = draw(random, 4);
  options.lease = 1 + random_below(random, 3);
  int groups = 1 + draw(random, options.nodes), homes = 1 + draw(random, options.nodes);
  for (int node = 0; node < options.nodes; node++)
    options.group_of[node] = draw(random, groups);
  for (int line = 0; line < options.lines; line++) {
    options.home_of[line] = options.nodes - 1 - draw(random, homes);
    for (int node = 0; node < options.caches; node++)
      options.barred[node][line] = draw(random, 5) == 0;
  }
  return options;
}

static void begin_trial(struct trial *trial, enum protocol_kind protocol, struct random *random) {
  struct harness_options options = draw_system(protocol, random);
  trial->harness = harness_open(&options, random);
  trial->harness->applied = applied;
  trial->harness->filled = filled;
  trial->harness->context = trial;
  memset(trial->users, 0, sizeof trial->users);
  for (struct line_history *line = trial->lines; line < trial->lines + options.lines; line++) {
    line->latest = line->completed = line->owed = 0;
    line->published = draw(random, 3) == 0;
  }
}

static void run_trial(struct trial *trial) {
  struct harness *harness = trial->harness;
  int eagerness = 1 + draw(harness->random, 9), rollback = draw(harness->random, 4 * STEPS);
  int tick_gap =
      runs(trial, PROTOCOL_LEASE_WEAK) || runs(trial, PROTOCOL_LEASE_STRONG) ? 30 : STEPS;
  for (int step = 0; step < STEPS && !harness->violation; step++) {
    if (step == rollback)
      roll_back(trial);
    else if (draw(harness->random, tick_gap) == 0)
      tick(trial);
    else if (harness_is_quiet(harness) || draw(harness->random, 10) < eagerness)
      act(trial);
    else
      check_line(trial, harness_deliver(harness));
  }
  finish_trial(trial);
}

typedef void deliverer(struct coherence *node, const struct coherence_msg *msg);

/* Returns the first violation. With `deliver`, the protocol gets its messages through that. */
static const char *search(enum protocol_kind protocol, deliverer *deliver, int trials,
                          struct random *random) {
  struct trial *trial = calloc(1, sizeof *trial);
  const char *violation = NULL;
  check(trial, "out of memory");
  for (int i = 0; i < trials && !violation; i++) {
    begin_trial(trial, protocol, random);
    struct protocol table = *machine_of(trial, 0)->protocol;
    table.deliver = deliver ? deliver : table.deliver;
    for (int node = 0; node < trial->harness->options.nodes; node++)
      machine_of(trial, node)->protocol = &table;
    run_trial(trial);
    violation = trial->harness->violation;
    harness_close(trial->harness);
  }
  free(trial);
  return violation;
}

static void every_protocol_keeps_its_promises(void **state) {
  struct random random = test_random();
  for (int protocol = 0; protocol < PROTOCOL_COUNT; protocol++) {
    const char *violation = search(protocol, NULL, test_rounds(1000), &random);
    check(!violation, "%s: %s", protocol_names[protocol], violation);
  }
}

static void keeps_invalidated_copies(struct coherence *node, const struct coherence_msg *msg) {
  if (msg->type == COH_INVALIDATE)
    protocol_notify(node, COH_ACK, msg->from, msg->line, SIDE_NONE);
  else
    protocol_directory.deliver(node, msg);
}

static void keeps_crossed_evictions(struct coherence *node, const struct coherence_msg *msg) {
  if (msg->type == COH_EVICT && msg->has_data)
    protocol_store_data(node, msg->line, SIDE_HOME);
  protocol_directory.deliver(node, msg);
}

static void forgets_early_claims(struct coherence *node, const struct coherence_msg *msg) {
  if (msg->type != COH_TRANSFER || coherence_is_modified(node, msg->line))
    protocol_directory.deliver(node, msg);
}

static void drops_evicted_lines(struct coherence *node, const struct coherence_msg *msg) {
  if (msg->type == COH_EVICT)
    protocol_notify(node, COH_EVICTED, msg->from, msg->line, SIDE_NONE);
  else
    protocol_snoop.deliver(node, msg);
}

static void shields_its_group(struct coherence *node, const struct coherence_msg *msg) {
  if (msg->type == COH_GROUP_INVALIDATE)
    protocol_notify(node, COH_GROUP_ACK, msg->from, msg->line, SIDE_NONE);
  else
    protocol_hierarchical.deliver(node, msg);
}

static void ignores_updates(struct coherence *node, const struct coherence_msg *msg) {
  if (msg->type != COH_UPDATE)
    protocol_push.deliver(node, msg);
}

static void writes_twice(struct coherence *node, const struct coherence_msg *msg) {
  if (msg->type == COH_WRITE)
    protocol_apply(node, msg->line, SIDE_HOME, msg->patch);
  protocol_none.deliver(node, msg);
}

static void writes_under_leases(struct coherence *node, const struct coherence_msg *msg) {
  (msg->type == COH_WRITE ? protocol_none : protocol_lease_strong).deliver(node, msg);
}

static void stretches_leases(struct coherence *node, const struct coherence_msg *msg) {
  struct coherence_msg longer = *msg;
  longer.clock += msg->type == COH_READ;
  protocol_lease_weak.deliver(node, &longer);
}

static void hurries_fences(struct coherence *node, const struct coherence_msg *msg) {
  (msg->type == COH_WRITTEN ? protocol_none : protocol_lease_weak).deliver(node, msg);
}

static void broken_protocols_are_caught(void **state) {
  static const struct {
    enum protocol_kind protocol;
    deliverer *deliver;
  } broken[] = {
      {PROTOCOL_DIRECTORY, keeps_invalidated_copies},
      {PROTOCOL_DIRECTORY, keeps_crossed_evictions},
      {PROTOCOL_DIRECTORY, forgets_early_claims},
      {PROTOCOL_SNOOP, drops_evicted_lines},
      {PROTOCOL_HIERARCHICAL, shields_its_group},
      {PROTOCOL_PUSH, ignores_updates},
      {PROTOCOL_NONE, writes_twice},
      {PROTOCOL_LEASE_STRONG, writes_under_leases},
      {PROTOCOL_LEASE_WEAK, stretches_leases},
      {PROTOCOL_LEASE_WEAK, hurries_fences},
  };
  struct random random = test_random();
  for (size_t i = 0; i < COUNT_OF(broken); i++) {
    const char *violation = search(broken[i].protocol, broken[i].deliver, 5000, &random);
    check(violation, "broken protocol %zu passed", i);
    print_message("%s, broken: %s\n", protocol_names[broken[i].protocol], violation);
  }
}

RUN_TESTS(TEST(every_protocol_keeps_its_promises), TEST(broken_protocols_are_caught))
