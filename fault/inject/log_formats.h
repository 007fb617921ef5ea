/* The messages about hardware errors that trainmem knows, as one table of patterns. */
#ifndef FAULT_INJECT_LOG_FORMATS_H
#define FAULT_INJECT_LOG_FORMATS_H

#include <stdint.h>

#include "base/error.h"

/* One error is often told by several of these, but by each of them only once. */
enum reporter {
  BY_EDAC,
  BY_APEI,
  BY_MCE,
  BY_MCE_HANDLER, /* the kernel, when a process has read the bad data */
  BY_AMD_DECODER,
  BY_MCELOG,
  BY_RASDAEMON,
  BY_RASDAEMON_MCE,
  BY_RAS_MC_CTL,
  BY_AMDGPU,
  BY_XID_STORM,
  BY_XID_LOST_GPU,
  BY_XID_ERROR, /* this and the rest make up the burst of lines that one GPU error gives */
  BY_XID_DRAM,
  BY_XID_UNHANDLED,
  BY_XID_REMAP,
  BY_XID_RETIRE_FAILED,
  BY_XID_CONTAINMENT,
  BY_XID_CHANNEL,
  REPORTER_COUNT,
};

enum line_role {
  LINE_OTHER,  /* says nothing new about an error */
  LINE_REPORT, /* is a report of an error, or the first line of one */
  LINE_DETAIL, /* adds to the last report from its reporter */
  LINE_REMARK, /* goes with a report nearby; with none, it is unused */
  LINE_UNUSED, /* looks like an error, but of no kind or form that we can use */
  LINE_BOOT,
};

static inline bool line_is_usable(enum line_role role) {
  return role == LINE_REPORT || role == LINE_DETAIL;
}

enum severity { SEVERITY_UNKNOWN, SEVERITY_CORRECTED, SEVERITY_UNCORRECTED };

/* What a message says of an error. What it does not say is 0. */
struct log_facts {
  enum severity severity;
  bool in_memory; /* rather than in a cache, a bus or a core */
  bool permanent;
  bool address_is_local; /* to an AMD memory controller, so unlike the one that EDAC gives */
  uint64_t address;
  uint64_t gpu; /* a hash of its PCI address */
};

struct log_message {
  enum line_role role;
  enum reporter reporter;
  struct log_facts facts;
  bool may_be_cut; /* the rest of a wrapped line could make it say more */
};

/* The table, compiled. Returns NULL on failure. */
struct log_formats *log_formats_open(struct error *error);
void log_formats_close(struct log_formats *formats);

/* Reads a line, whatever its prefix, by the first row that fits it. */
struct log_message log_formats_match(const struct log_formats *formats, const char *line);

#endif
