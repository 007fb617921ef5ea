/* Kernel log lines as faults.
 *
 * A corrected error is a `bit` and an uncorrected one a `double`. A line is one fault whatever
 * count it gives: the count is how often the controller met it, so one above 1 makes it permanent.
 *
 * A GPU reports one error in a burst of lines: that it happened (Xid 48), that its row will be
 * remapped (63, 64), and whether it was contained (94, 95). A burst is one fault. Xid 92 is a high
 * rate of corrected errors. */
#include <ctype.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "base/random.h"
#include "fault/inject/script.h"

enum { RECENT_BURSTS = 64, BURST_S = 60 };
enum xid_role { XID_OTHER = 0, XID_ERROR = 1, XID_REMAP = 2, XID_CONTAINMENT = 4 };

/* What comes before a message: as much of its time and host as the log's format gives. */
struct origin {
  uint64_t host, day; /* hashes */
  double seconds;
};

struct burst {
  uint64_t gpu, address;
  struct origin origin; /* of its last line */
  unsigned roles;
  size_t fault;
};

struct importer {
  struct script *script;
  struct burst bursts[RECENT_BURSTS];
  size_t burst_count;
};

/* Understands "[ 12.5] ", and a clock time after any date, with a syslog's "HOST kernel:". */
static struct origin origin_of(const char *line, const char *message) {
  struct origin origin = {.seconds = line[0] == '[' ? strtod(line + 1, NULL) : 0};
  const char *host_end = strstr(line, " kernel:");
  const char *host = host_end;
  while (host && host > line && host[-1] != ' ')
    host--;
  origin.host = host ? hash_bytes(host, (size_t)(host_end - host)) : 0;
  for (const char *at = line; at + 8 <= message; at++) {
    if (isdigit((unsigned char)at[0]) && at[2] == ':' && at[5] == ':') {
      origin.day = hash_bytes(line, (size_t)(at - line));
      origin.seconds = 3600 * strtod(at, NULL) + 60 * strtod(at + 3, NULL) + strtod(at + 6, NULL);
      break;
    }
  }
  return origin;
}

/* The number after `label`. Something must follow it, or the line may have been cut inside it. */
static bool number_after(const char *line, const char *label, int base, uint64_t *out) {
  const char *at = strstr(line, label);
  char *end = NULL;
  *out = at ? strtoull(at + strlen(label), &end, base) : 0;
  return at && end > at + strlen(label) && *end && strchr(" ,).\r\n", *end);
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

/* "EDAC MC0: 3 CE ... page:0x1 offset:0x2", or from older kernels "EDAC MC0: CE page 0x1, offset
 * 0x2". */
static bool take_edac(struct importer *importer, const char *text, struct origin origin,
                      struct error *error) {
  const char *after = text + strlen("EDAC MC");
  const char *colon = after + strspn(after, "0123456789");
  if (colon == after || *colon != ':')
    return skip(importer);
  char *type = NULL;
  uint64_t count = strtoull(colon + 1, &type, 10);
  bool counted = type > colon + 1;
  bool corrected = strncmp(type, " CE ", 4) == 0;
  if (!corrected && strncmp(type, " UE ", 4) != 0)
    return counted
               ? fail_input(error,
                            "this EDAC line has a count but neither CE nor UE; is it cut short?")
               : skip(importer);
  uint64_t page = 0;
  uint64_t offset = 0;
  bool located = number_after(text, counted ? "page:" : "page ", 16, &page) &&
                 number_after(text, counted ? "offset:" : "offset ", 16, &offset);
  if (!located && !strstr(text, "no information"))
    return fail_input(error, "this EDAC line has no hexadecimal page and offset; is it cut short?");
  return add(importer, corrected ? FAULT_BIT : FAULT_DOUBLE, count > 1, origin.host,
             page * 4096 + offset, error);
}

/* The GPU's last burst, if this line belongs to it. Containment is reported once for each process.
 */
static struct burst *find_burst(struct importer *importer, const struct burst *line) {
  for (size_t back = 1; back <= importer->burst_count && back <= RECENT_BURSTS; back++) {
    struct burst *burst = &importer->bursts[(importer->burst_count - back) % RECENT_BURSTS];
    if (burst->gpu != line->gpu)
      continue;
    bool soon = burst->origin.day == line->origin.day &&
                fabs(burst->origin.seconds - line->origin.seconds) <= BURST_S;
    bool elsewhere =
        burst->address && line->address && burst->address / 4096 != line->address / 4096;
    return soon && !elsewhere && !(burst->roles & line->roles & ~(unsigned)XID_CONTAINMENT) ? burst
                                                                                            : NULL;
  }
  return NULL;
}

static bool take_xid(struct importer *importer, const char *text, struct origin origin,
                     struct error *error) {
  struct burst line = {.gpu = random_at(origin.host, hash_bytes(text, strcspn(text, ")"))),
                       .origin = origin,
                       .fault = importer->script->count};
  uint64_t xid = 0;
  if (!number_after(text, "): ", 10, &xid))
    return fail_input(error, "this Xid line has no number after the device; is it cut short?");
  line.roles = xid == 48                ? XID_ERROR
               : xid == 63 || xid == 64 ? XID_REMAP
               : xid == 94 || xid == 95 ? XID_CONTAINMENT
                                        : XID_OTHER;
  if (line.roles == XID_OTHER)
    return xid == 92 ? add(importer, FAULT_BIT, true, line.gpu, 0, error) : skip(importer);
  const char *label = line.roles == XID_REMAP ? "(0x" : "physAddr ";
  if (strstr(text, label) && !number_after(text, label, 16, &line.address))
    return fail_input(error, "this Xid line's address is not hexadecimal");
  struct burst *burst = find_burst(importer, &line);
  if (!burst) {
    importer->bursts[importer->burst_count++ % RECENT_BURSTS] = line;
    return add(importer, FAULT_DOUBLE, false, line.gpu, line.address, error);
  }
  if (line.address && !burst->address) {
    burst->address = line.address;
    importer->script->faults[burst->fault].offset = random_at(line.gpu, line.address);
  }
  burst->roles |= line.roles;
  burst->origin = origin;
  return true;
}

static bool take_line(void *context, char *line, struct error *error) {
  struct importer *importer = context;
  const char *edac = strstr(line, "EDAC MC");
  const char *xid = strstr(line, "NVRM: Xid");
  importer->script->lines++;
  if (edac)
    return take_edac(importer, edac, origin_of(line, edac), error);
  return xid ? take_xid(importer, xid, origin_of(line, xid), error) : skip(importer);
}

bool script_from_log(struct script *script, const char *name, uint64_t steps, struct error *error) {
  struct importer importer = {.script = script};
  *script = (struct script){0};
  if (!file_each_line(name, take_line, &importer, error))
    return false;
  for (size_t i = 0; i < script->count; i++) {
    double at = ((double)i + 0.5) / (double)script->count * (double)steps;
    script->faults[i].step = (uint64_t)at + 1;
    script->faults[i].progress = at - floor(at);
  }
  return script->count > 0 ||
         fail_input(error, "%s has no EDAC or Xid lines about memory errors", name);
}
