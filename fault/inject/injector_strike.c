/* Applies one fault: to DRAM cells, to a page, or to this process. */
#include <signal.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/heap.h"
#include "base/invariant.h"
#include "base/numbers.h"
#include "fault/inject/injector_internal.h"
#include "fault/inject/poison_page.h"

enum { ORPHAN_CHECK_US = 100000 };

/* A hung rank stays until it is killed, or until no launcher is left to kill it. A slow rank keeps
 * sending heartbeats, as a rank that is only busy would. */
static void strike_process(const struct fault *fault, struct comm *comm) {
  for (pid_t launcher = getppid(); fault->kind == FAULT_HANG && getppid() == launcher;)
    usleep(ORPHAN_CHECK_US);
  if (fault->kind != FAULT_SLOW)
    raise(SIGKILL);
  uint64_t start_ns = clock_now_ns();
  while (clock_now_ns() - start_ns < fault->delay_ns && comm_ok(comm)) {
    comm_heartbeat(comm);
    clock_back_off(clock_now_ns() - start_ns);
  }
}

static void strike_page(struct injector *injector, const struct footprint *footprint) {
  struct ledger *ledger = injector->options.ledger;
  struct region *region = injector_region(injector, footprint->fault.region);
  uint64_t page = footprint->fault.offset - footprint->fault.offset % PAGE_BYTES;
  uint64_t end = min_u64(region->bytes, page + PAGE_BYTES);
  for (uint64_t at = page; at < end; at += region->code->word_bytes)
    ledger_taint(ledger, footprint->entry, region, at);
  if (!poison_page(region->data + page))
    error_set(&ledger->journal.error, CODE_SYSTEM, "the kernel would not poison a page");
}

static void strike_cells(struct injector *injector, const struct footprint *footprint) {
  struct ledger *ledger = injector->options.ledger;
  const struct fault *fault = &footprint->fault;
  if (fault->kind <= FAULT_WORD) {
    footprint_apply(footprint, ledger, injector_region(injector, fault->region), fault->offset,
                    fault->word_bytes);
    return;
  }
  for (enum region_id id = 0; id < REGION_COUNT; id++) {
    struct region *region = injector_region(injector, id);
    for (uint64_t at = 0; at < region->bytes; at += MIB) {
      footprint_apply(footprint, ledger, region, at, min_u64(MIB, region->bytes - at));
      comm_heartbeat(injector->options.comm);
    }
  }
}

/* Whenever an intermittent cell is stuck, it is a permanent `bit` fault. */
static struct footprint footprint_for(const struct injector *injector, const struct fault *fault,
                                      struct ledger_entry *entry) {
  struct fault cells = *fault;
  if (cells.kind == FAULT_INTERMITTENT)
    cells.kind = FAULT_BIT;
  return footprint_of(&cells, injector->options.dram, entry);
}

/* Whether a permanent fault has cells that are stuck in this step. An intermittent one has in the
 * step in which it came, and in a share of the others. */
static bool is_stuck(const struct injector *injector, const struct fault *fault) {
  struct random random = {~fault->id, injector->step};
  if (fault->duty > 0 && injector->step != fault->step)
    return random_fraction(&random) < fault->duty;
  return fault->kind != FAULT_SLOW;
}

void injector_strike(struct injector *injector, struct fault *fault) {
  const struct injector_options *options = &injector->options;
  struct ledger *ledger = options->ledger;
  INVARIANT(fault->rank == options->rank);
  fault->step = injector->step;
  fault->progress = (double)injector->moved_bytes / (double)injector->planned_bytes;
  footprint_resolve(fault, options->dram, injector_region(injector, fault->region), ledger);
  struct footprint footprint = footprint_for(injector, fault, ledger_strike(ledger, fault));
  /* A kill that is not in the journal would strike again after every relaunch. */
  if (fault_is_of_process(fault->kind) && ledger->journal.error.code == CODE_OK)
    strike_process(fault, options->comm);
  if (fault->permanent) {
    ARRAY_APPEND(injector->permanent, injector->permanent_count, footprint);
    return;
  }
  if (fault->kind == FAULT_POISON)
    strike_page(injector, &footprint);
  else if (!fault_is_of_process(fault->kind))
    strike_cells(injector, &footprint);
  ledger_release(ledger, footprint.entry);
}

void injector_apply_permanent(struct injector *injector, struct region *region, uint64_t offset,
                              uint64_t bytes) {
  for (size_t i = 0; i < injector->permanent_count; i++)
    if (is_stuck(injector, &injector->permanent[i].fault))
      footprint_apply(&injector->permanent[i], injector->options.ledger, region, offset, bytes);
}

uint64_t injector_bytes_before_permanent(const struct injector *injector,
                                         const struct region *region, uint64_t offset,
                                         uint64_t bytes) {
  for (size_t i = 0; i < injector->permanent_count; i++)
    if (is_stuck(injector, &injector->permanent[i].fault))
      bytes = footprint_bytes_before(&injector->permanent[i], region, offset, bytes);
  return bytes;
}

void injector_apply_slowdowns(const struct injector *injector) {
  for (size_t i = 0; i < injector->permanent_count; i++)
    if (injector->permanent[i].fault.kind == FAULT_SLOW)
      strike_process(&injector->permanent[i].fault, injector->options.comm);
}

void injector_arm_readers(const struct injector *injector) {
  if (injector_region(injector, REGION_WEIGHTS)->sharing == SHARING_WRITER)
    injector->options.shared_ledger->head->armed =
        injector->options.source_count > 0 || injector->permanent_count > 0;
}

/* A bad core that has been named is taken out of service, so the rank's next process is free of it.
 */
static void reload_fault(void *context, const struct fault_record *record) {
  struct injector *injector = context;
  bool is_compute = record->fault.kind == FAULT_COMPUTE;
  if (is_compute && record->outcome == OUTCOME_FATAL)
    return;
  struct ledger_entry *entry = ledger_reopen(injector->options.ledger, record);
  if (is_compute) {
    in_flight_reload(&injector->in_flight, &record->fault, entry);
    return;
  }
  struct footprint footprint = footprint_for(injector, &record->fault, entry);
  ARRAY_APPEND(injector->permanent, injector->permanent_count, footprint);
  injector_arm_readers(injector);
}

bool injector_reload_permanent(struct injector *injector, const char *folder, struct error *error) {
  return journal_each_permanent(folder, injector->options.rank, reload_fault, injector, error);
}

void injector_clear_permanent(struct injector *injector) {
  injector->permanent_count = 0;
  in_flight_forget(&injector->in_flight);
}
