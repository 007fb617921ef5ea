#include "tools/litmus/litmus.h"

#include "base/text.h"

enum { X, Y };
static const char names[] = "xy";

#define LOAD(line, value)                                                                          \
  { ACCESS_LOAD, line, value }
#define STORE(line, value)                                                                         \
  { ACCESS_STORE, line, value }

const struct litmus_test litmus_tests[LITMUS_TESTS] = {
    {"SB", CONSISTENCY_TSO, {{STORE(X, 1), LOAD(Y, 0)}, {STORE(Y, 1), LOAD(X, 0)}}, {0}},
    {"MP", CONSISTENCY_RELEASE, {{STORE(X, 1), STORE(Y, 1)}, {LOAD(Y, 1), LOAD(X, 0)}}, {0}},
    {"LB", CONSISTENCY_RELEASE, {{LOAD(X, 1), STORE(Y, 1)}, {LOAD(Y, 1), STORE(X, 1)}}, {0}},
    {"IRIW",
     CONSISTENCY_RELEASE,
     {{STORE(X, 1)}, {STORE(Y, 1)}, {LOAD(X, 1), LOAD(Y, 0)}, {LOAD(Y, 1), LOAD(X, 0)}},
     {0}},
    {"2+2W", CONSISTENCY_RELEASE, {{STORE(X, 2), STORE(Y, 1)}, {STORE(Y, 2), STORE(X, 1)}}, {2, 2}},
    {"CoRR", CONSISTENCY_COUNT, {{STORE(X, 1)}, {LOAD(X, 1), LOAD(X, 0)}}, {0}},
    {"WRC",
     CONSISTENCY_RELEASE,
     {{STORE(X, 1)}, {LOAD(X, 1), STORE(Y, 1)}, {LOAD(Y, 1), LOAD(X, 0)}},
     {0}},
    {"R", CONSISTENCY_TSO, {{STORE(X, 1), STORE(Y, 1)}, {STORE(Y, 2), LOAD(X, 0)}}, {0, 2}},
    {"S", CONSISTENCY_RELEASE, {{STORE(X, 2), STORE(Y, 1)}, {LOAD(Y, 1), STORE(X, 1)}}, {2, 0}},
};

bool litmus_allows(const struct litmus_test *test, enum consistency model) {
  return model >= test->allowed_from;
}

bool litmus_final_fits(const struct litmus_test *test, uint64_t line, uint64_t value) {
  return test->finals[line] == 0 || test->finals[line] == value;
}

void litmus_describe(const struct litmus_test *test, char *out, size_t size) {
  out[0] = '\0';
  for (int role = 0; role < LITMUS_THREADS; role++)
    for (int i = 0; i < LITMUS_ACCESSES && test->threads[role][i].kind != ACCESS_NONE; i++) {
      const struct litmus_access *access = &test->threads[role][i];
      const char *gap = i > 0 ? " " : " | ";
      text_append(out, size, "%s%c%s%d", out[0] ? gap : "", names[access->line],
                  access->kind == ACCESS_LOAD ? "==" : "=", (int)access->value);
    }
  const char *gap = "; finally ";
  for (int line = 0; line < LITMUS_LINES; line++)
    if (test->finals[line]) {
      text_append(out, size, "%s%c==%d", gap, names[line], (int)test->finals[line]);
      gap = " ";
    }
}

static bool by_chance(struct litmus_thread *thread, uint64_t one_in) {
  return random_below(&thread->random, one_in) == 0;
}

/* Only a cache that already has a copy can show a stale value, so a thread begins with random
 * loads. */
void litmus_start(struct litmus_thread *thread, const struct litmus_test *test, int role,
                  struct coherence *node, enum consistency model, uint64_t key) {
  *thread = (struct litmus_thread){.stores = {.node = node, .model = model}, .random.key = key};
  for (uint64_t line = 0; line < LITMUS_LINES; line++)
    if (by_chance(thread, 2))
      thread->program[thread->count++] = (struct litmus_access)LOAD(line, 0);
  thread->warm_up_loads = thread->count;
  for (int i = 0; role < LITMUS_THREADS && i < LITMUS_ACCESSES; i++)
    if (test->threads[role][i].kind != ACCESS_NONE)
      thread->program[thread->count++] = test->threads[role][i];
}

void litmus_filled(struct litmus_thread *thread, uint64_t value) {
  if (thread->next >= thread->warm_up_loads && value != thread->program[thread->next].value)
    thread->ruled_out = true;
  thread->loading = false;
  thread->next++;
}

/* Issues the next access, and returns whether it has already completed. */
static bool issue(struct litmus_thread *thread) {
  const struct litmus_access *access = &thread->program[thread->next];
  if (access->kind == ACCESS_STORE) {
    bool added =
        store_buffer_add(&thread->stores, access->line, (struct patch){.value = access->value});
    thread->next += added;
    return added;
  }
  if (!store_buffer_allows_load(&thread->stores, access->line))
    return false;
  thread->loading = true;
  if (coherence_read(thread->stores.node, access->line))
    return !thread->loading;
  thread->loading = false;
  return false;
}

static bool has_run(const struct litmus_thread *thread) {
  return thread->next == thread->count && thread->stores.count == 0;
}

/* The rare outcomes need a thread's accesses to come close together, at a time that its peers
 * cannot foresee, and its stores to linger. */
static bool pauses(struct litmus_thread *thread) {
  return thread->next == thread->warm_up_loads ? !by_chance(thread, 4) : by_chance(thread, 8);
}

void litmus_step(struct litmus_thread *thread, bool jitter) {
  bool going = !thread->loading;
  while (going && thread->next < thread->count && !(jitter && pauses(thread)))
    going = issue(thread);
  if (!jitter || by_chance(thread, 3))
    store_buffer_drain(&thread->stores, jitter ? &thread->random : NULL);
  for (uint64_t line = 0; line < LITMUS_LINES && has_run(thread); line++)
    if (coherence_is_modified(thread->stores.node, line) && !(jitter && pauses(thread)))
      coherence_evict(thread->stores.node, line);
}

bool litmus_is_done(const struct litmus_thread *thread) {
  const struct coherence *node = thread->stores.node;
  return has_run(thread) && !coherence_is_modified(node, X) && !coherence_is_modified(node, Y);
}
