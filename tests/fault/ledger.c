/* The outcomes that the ledger gives to words struck directly, and the statistics of arrivals. */
#include "fault/inject/ledger.h"

#include "fault/inject/arrivals.h"
#include "tests/support/support.h"

struct fixture {
  struct arena arena;
  struct memory memory;
  struct region *region;
  struct ledger ledger;
  uint8_t buffer[GRANULE_BYTES];
  int unexpected;
};

static void observe(void *context, struct region *region, enum access_event moment, uint64_t offset,
                    uint64_t bytes, const uint8_t *delivered) {
  if (moment == AFTER_LOAD || moment == AFTER_STORE)
    ledger_observe(context, region, moment, offset, bytes, delivered);
}

static const struct memory_observer observer = {.on_access = observe};

static void notice(void *context, const struct detected_error *finding) {
  struct fixture *fixture = context;
  fixture->unexpected += !ledger_record_finding(&fixture->ledger, finding);
}

static void set_up(struct fixture *fixture, const struct code *code) {
  struct memory_options options = {.bytes[REGION_MASTER] = GRANULE_BYTES, .code = code};
  struct error error;
  *fixture = (struct fixture){.region = &fixture->memory.regions[REGION_MASTER]};
  memory_allocate(&fixture->memory, &options, &fixture->arena);
  remove(journal_path(".", 1, 0).text);
  assert_ok(arena_map(&fixture->arena, false, &error) &&
            ledger_open(&fixture->ledger, ".", 1, 0, &error));
  memory_allocate(&fixture->memory, &options, &fixture->arena);
  region_store_zeros(fixture->region, 0, GRANULE_BYTES);
  fixture->memory.observer = &observer;
  fixture->memory.observer_context = &fixture->ledger;
  fixture->memory.listener = (struct memory_listener){.on_error = notice, .context = fixture};
}

/* Each character is an event. A digit strikes that bit of the first word; L loads, S stores, K
 * keeps the work so far, and D discards it. An x flips a bit without telling the ledger. */
static void run_events(struct fixture *fixture, const char *events) {
  for (const char *at = events; *at; at++) {
    struct fault fault = {.id = (uint64_t)(at - events),
                          .region = REGION_MASTER,
                          .bit_count = 1,
                          .bits = {*at - '0'}};
    if (*at == 'L')
      region_load(fixture->region, 0, GRANULE_BYTES, fixture->buffer);
    else if (*at == 'S')
      region_store_zeros(fixture->region, 0, GRANULE_BYTES);
    else if (*at == 'K' || *at == 'D')
      ledger_end_work(&fixture->ledger, *at == 'K');
    else if (*at == 'x')
      fixture->region->data[100] ^= 1;
    else {
      ledger_plan(&fixture->ledger, &fault, false);
      struct ledger_entry *entry = ledger_strike(&fixture->ledger, &fault);
      ledger_taint(&fixture->ledger, entry, fixture->region, 0);
      fixture->region->data[0] ^= (uint8_t)(1 << fault.bits[0]);
      ledger_release(&fixture->ledger, entry);
    }
  }
}

static void each_history_has_its_outcome(void **state) {
  /* Bits 0, 1 and 4 have the syndrome of a check bit, so SEC-DED "corrects" them wrongly. */
  static const struct {
    const struct code *code;
    const char *events;
    enum outcome outcome;
    int unexpected;
  } cases[] = {{&code_secded, "1LK", OUTCOME_CORRECTED, 0},
               {&code_secded, "1L2LK", OUTCOME_CORRECTED, 0},
               {&code_secded, "1SLK", OUTCOME_OVERWRITTEN, 0},
               {&code_secded, "1K", OUTCOME_LATENT, 0},
               {&code_secded, "12LDSLK", OUTCOME_RECOVERED, 0},
               {&code_secded, "12LD", OUTCOME_FATAL, 0},
               {&code_secded, "014LK", OUTCOME_SILENT, 0},
               {&code_secded, "1xLK", OUTCOME_CORRECTED, 1},
               {&code_secded, "11LKS", OUTCOME_OVERWRITTEN, 0},
               {&code_crc, "1LDSK", OUTCOME_RECOVERED, 0},
               {&code_none, "1LK", OUTCOME_SILENT, 0},
               {&code_none, "1LSK", OUTCOME_SILENT, 0},
               {&code_none, "1LSDLK", OUTCOME_OVERWRITTEN, 0},
               {&code_none, "1LDLK", OUTCOME_SILENT, 0}};
  static struct fixture fixture;
  for (size_t i = 0; i < COUNT_OF(cases); i++) {
    struct fault_counts merged;
    struct error error;
    set_up(&fixture, cases[i].code);
    run_events(&fixture, cases[i].events);
    ledger_close(&fixture.ledger);
    arena_unmap(&fixture.arena);
    const struct fault_counts *counts = &fixture.ledger.counts;
    check(counts->planned > 0 && counts->outcomes[cases[i].outcome] == counts->planned,
          "%s should be %s", cases[i].events, outcome_names[cases[i].outcome]);
    assert_int_equal(fixture.unexpected, cases[i].unexpected);
    assert_int_equal(counts->collisions, strspn(cases[i].events, "0123456789") - 1);
    assert_ok(journal_merge(".", "merged", &merged, &error));
    assert_memory_equal(&merged, counts, sizeof merged);
  }
}

/* A process runs some events in step 5 and dies part way through a journal line. The state is then
 * restored to a step, or not at all. */
static void a_restore_decides_the_faults_that_a_dead_rank_left_open(void **state) {
  static const struct {
    const struct code *code;
    const char *events;
    int restored; /* -1 for never */
    enum outcome outcome;
  } cases[] = {
      {&code_secded, "1", -1, OUTCOME_OVERWRITTEN}, {&code_secded, "1LK", 0, OUTCOME_CORRECTED},
      {&code_none, "1LK", -1, OUTCOME_SILENT},      {&code_none, "1LK", 5, OUTCOME_SILENT},
      {&code_none, "1LK", 4, OUTCOME_OVERWRITTEN},  {&code_none, "1L", 5, OUTCOME_SILENT},
      {&code_none, "1LD", 5, OUTCOME_OVERWRITTEN}};
  static struct fixture fixture;
  for (size_t i = 0; i < COUNT_OF(cases); i++) {
    struct fault_counts counts;
    struct error error;
    remove("restores.jsonl");
    set_up(&fixture, cases[i].code);
    fixture.ledger.step = 5;
    ledger_plan(&fixture.ledger, &(struct fault){.id = 99}, true);
    run_events(&fixture, cases[i].events);
    assert_ok(file_write(fixture.ledger.journal.fd, "journal", "{\"id\": \"0", 9, &error));
    json_log_close(&fixture.ledger.journal);
    ledger_close(&fixture.ledger);
    arena_unmap(&fixture.arena);
    /* A later restore to a later step does not bring back what an earlier one undid. */
    for (int epoch = 1; cases[i].restored >= 0 && epoch <= 2; epoch++)
      assert_ok(journal_add_restore(
          ".",
          (struct restore){.epoch = (uint64_t)epoch,
                           .step = (uint64_t)(cases[i].restored + 10 * (epoch - 1))},
          &error));
    assert_ok(journal_merge(".", "merged", &counts, &error));
    check(counts.planned == 2 && counts.outcomes[OUTCOME_NOT_INJECTED] == 1 &&
              counts.outcomes[cases[i].outcome] == 1,
          "case %zu should be %s", i, outcome_names[cases[i].outcome]);
  }
}

static const char *first_class(void) {
  struct fault_counts counts;
  struct error error;
  assert_ok(journal_merge(".", "merged", &counts, &error));
  const char *name = json_text_at(json_array_get(read_json_lines("merged"), 0), "class");
  assert_int_equal(counts.silent_due, counts.outcomes[OUTCOME_SILENT] && strcmp(name, "due") == 0);
  return name;
}

/* A fault's wrong data is used in step 5. The journal has what else became of it. */
static void a_silent_fault_is_due_only_if_it_stopped_its_trial(void **state) {
  enum { NEVER = -1 };
  static const struct {
    enum outcome besides;
    int restored_step;
    bool new_trial;
    const char *expected;
  } cases[] = {{OUTCOME_OVERWRITTEN, NEVER, false, "sdc"},
               {OUTCOME_RECOVERED, NEVER, false, "sdc"},
               {OUTCOME_FATAL, NEVER, false, "due"},
               {OUTCOME_FATAL, 6, true, "due"},
               {OUTCOME_FATAL, 5, false, "sdc"}, /* the checkpoint holds the wrong data */
               {OUTCOME_FATAL, 4, false, "due"},
               {OUTCOME_OVERWRITTEN, 6, true, "sdc"}, /* another fault ended the trial */
               {OUTCOME_OVERWRITTEN, 4, false, "masked"}};
  for (size_t i = 0; i < 2 * COUNT_OF(cases); i++) {
    size_t row = i / 2;
    bool open = i % 2;
    struct fault_record record = {.outcome = cases[row].besides, .used_step = 5};
    struct restore restore = {
        .epoch = 1, .step = (uint64_t)cases[row].restored_step, .new_trial = cases[row].new_trial};
    struct json_log journal;
    struct error error;
    remove("restores.jsonl");
    remove(journal_path(".", 1, 0).text);
    assert_ok(json_log_open(&journal, journal_path(".", 1, 0).text, &error));
    json_log_append(&journal, fault_to_journal_json(&record, 0, open));
    json_log_close(&journal);
    if (cases[row].restored_step != NEVER)
      assert_ok(journal_add_restore(".", restore, &error));
    const char *found = first_class();
    check(strcmp(found, cases[row].expected) == 0, "case %zu is %s", row, found);
  }
}

/* Counts arrivals in each of STEPS steps, and returns their mean and variance. */
enum { STEPS = 20000 };
static void arrival_moments(const struct fault_spec *spec, double *mean, double *variance) {
  struct arrivals arrivals;
  double squares = 0;
  arrivals_start(&arrivals, spec->rate, spec->count, test_random().key,
                 (struct spread){0, STEPS, false});
  for (int step = 1; step <= STEPS; step++) {
    int count = 0;
    for (; arrivals.next <= step; arrivals_advance(&arrivals))
      count++;
    squares += count * count;
  }
  *mean = (double)arrivals.serial / STEPS;
  *variance = squares / STEPS - *mean * *mean;
}

static void arrivals_are_poisson_or_exactly_counted(void **state) {
  double mean = 0;
  double variance = 0;
  arrival_moments(&(struct fault_spec){.count = -1, .rate = {true, 2, 0}}, &mean, &variance);
  assert_near(mean, 2, 0.05); /* five standard errors */
  assert_near(variance, 2, 0.12);
  arrival_moments(&(struct fault_spec){.count = (int64_t)3 * STEPS}, &mean, &variance);
  assert_near(mean, 3, 0);
  assert_near(variance, 3, 0.17);
  arrival_moments(&(struct fault_spec){.count = 7, .rate = {true, 2, 0}}, &mean, &variance);
  assert_near(mean * STEPS, 7, 1e-9);
  arrival_moments(&(struct fault_spec){.count = -1, .rate = {true, 0, 0}}, &mean, &variance);
  assert_near(mean, 0, 0);
}

RUN_TESTS(TEST(each_history_has_its_outcome),
          TEST(a_restore_decides_the_faults_that_a_dead_rank_left_open),
          TEST(a_silent_fault_is_due_only_if_it_stopped_its_trial),
          TEST(arrivals_are_poisson_or_exactly_counted))
