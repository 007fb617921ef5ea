/* Kernel log lines as faults.
 *
 * A corrected error is a `bit` and an uncorrected one a `double`. A line is one fault whatever
 * count it gives: the count is how often the controller met it, so one above 1 makes it permanent.
 *
 * A GPU reports one error in several lines: that it happened (Xid 48), that its row will be
 * remapped (63, 64), and whether it was contained (94, 95). Lines of one GPU that go on in that
 * order are one fault. Xid 92 is a high rate of corrected errors. */
#include <stdlib.h>
#include <string.h>

#include "base/random.h"
#include "fault/inject/script.h"

enum { MAX_GPUS = 64 };

struct gpu {
  uint64_t name;
  int stage; /* of its last line */
};

struct importer {
  struct script *script;
  struct gpu gpus[MAX_GPUS];
};

/* The number after `label`, which must end where a word does. */
static bool number_after(const char *line, const char *label, int base, uint64_t *out) {
  const char *at = strstr(line, label);
  char *end = NULL;
  *out = at ? strtoull(at + strlen(label), &end, base) : 0;
  return at && end > at + strlen(label) && strchr(" ,).\r\n", *end);
}

/* An address of 0 is one that the log does not know, and is like no other. */
static bool add(struct importer *importer, enum fault_kind kind, bool permanent, uint64_t device,
                uint64_t address, struct error *error) {
  struct script *script = importer->script;
  uint64_t place = address ? random_at(device, address) : random_at(~device, script->lines);
  return script_append(
      script, &(struct fault){.kind = kind, .permanent = permanent, .offset = place}, error);
}

static bool skip(struct importer *importer) {
  importer->script->skipped_lines++;
  return true;
}

static bool take_edac(struct importer *importer, const char *text, struct error *error) {
  const char *after = text + strlen("EDAC MC");
  const char *count_at = after + strspn(after, "0123456789");
  bool corrected = strstr(text, " CE ") != NULL;
  if (count_at == after || *count_at != ':' || (!corrected && !strstr(text, " UE ")))
    return skip(importer);
  uint64_t count = 0;
  uint64_t page = 0;
  uint64_t offset = 0;
  if (!number_after(count_at, ": ", 10, &count) || count == 0)
    return fail_input(error, "this EDAC line has no count before %s", corrected ? "CE" : "UE");
  if (!number_after(text, "page:", 16, &page) || !number_after(text, "offset:", 16, &offset))
    return fail_input(error,
                      "this EDAC line has no hexadecimal page: and offset:; is it cut short?");
  return add(importer, corrected ? FAULT_BIT : FAULT_DOUBLE, count > 1, 0, page * 4096 + offset,
             error);
}

static struct gpu *find_gpu(struct importer *importer, uint64_t name) {
  struct gpu *gpu = importer->gpus;
  while (gpu < importer->gpus + MAX_GPUS - 1 && gpu->name && gpu->name != name)
    gpu++;
  *gpu = (struct gpu){name, gpu->name == name ? gpu->stage : 0};
  return gpu;
}

static bool take_xid(struct importer *importer, const char *text, struct error *error) {
  uint64_t xid = 0;
  uint64_t address = 0;
  if (!number_after(text, "): ", 10, &xid))
    return fail_input(error, "this Xid line has no number after the device; is it cut short?");
  int stage = xid == 48 ? 1 : xid == 63 || xid == 64 ? 2 : xid == 94 || xid == 95 ? 3 : 0;
  if (stage == 0 && xid != 92)
    return skip(importer);
  const char *label = strstr(text, "physAddr ")           ? "physAddr "
                      : strstr(text, "(0x") && stage == 2 ? "(0x"
                                                          : NULL;
  if (label && !number_after(text, label, 16, &address))
    return fail_input(error, "this Xid line's address is not hexadecimal");
  struct gpu *gpu = find_gpu(importer, hash_bytes(text, strcspn(text, ")")));
  /* Containment is reported once for each process that the error ended. */
  bool continues = gpu->stage > 0 && (stage > gpu->stage || stage == 3);
  gpu->stage = stage;
  return continues ||
         add(importer, xid == 92 ? FAULT_BIT : FAULT_DOUBLE, xid == 92, gpu->name, address, error);
}

static bool take_line(void *context, char *line, struct error *error) {
  struct importer *importer = context;
  const char *edac = strstr(line, "EDAC MC");
  const char *xid = strstr(line, "NVRM: Xid");
  importer->script->lines++;
  return edac  ? take_edac(importer, edac, error)
         : xid ? take_xid(importer, xid, error)
               : skip(importer);
}

bool script_from_log(struct script *script, const char *name, uint64_t steps, struct error *error) {
  struct importer importer = {.script = script};
  *script = (struct script){0};
  if (!file_each_line(name, take_line, &importer, error))
    return false;
  for (size_t i = 0; i < script->count; i++) {
    double at = ((double)i + 0.5) / (double)script->count * (double)steps;
    script->faults[i].step = (uint64_t)at + 1;
    script->faults[i].progress = at - (double)(uint64_t)at;
  }
  return script->count > 0 ||
         fail_input(error, "%s has no EDAC or Xid lines about memory errors", name);
}
