/* Recognises the log messages about hardware errors, by one table of patterns. */
#pragma once

#include <stdint.h>

#include "base/error.h"

/* The software that wrote a message. Several reporters often report the same error, but each
 * reports it only once. */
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
  BY_XID_ERROR, /* one GPU error gives a burst of lines from the reporters from here on */
  BY_XID_DRAM,
  BY_XID_UNHANDLED,
  BY_XID_REMAP,
  BY_XID_RETIRE_FAILED,
  BY_XID_CONTAINMENT,
  BY_XID_CHANNEL,
  REPORTER_COUNT,
};

enum line_role {
  LINE_OTHER,   /* says nothing new about an error */
  LINE_REPORT,  /* is a report of an error, or the first line of one */
  LINE_DETAIL,  /* adds to the last report from its reporter */
  LINE_CONTEXT, /* accompanies a nearby report, and is unused if there is none */
  LINE_UNUSED,  /* looks like an error, but of no kind or form that we can use */
  LINE_BOOT,
};

static inline bool line_is_usable(enum line_role role) {
  return role == LINE_REPORT || role == LINE_DETAIL;
}

enum severity { SEVERITY_UNKNOWN, SEVERITY_CORRECTED, SEVERITY_UNCORRECTED };

/* What a message says about an error. A member that the message does not give is 0. */
struct error_details {
  enum severity severity;
  bool in_memory; /* rather than in a cache, a bus or a core */
  bool permanent;
  bool address_is_local; /* to an AMD memory controller, so not comparable with EDAC's */
  uint64_t address;
  uint64_t gpu; /* a hash of its PCI address */
};

struct log_message {
  enum line_role role;
  enum reporter reporter;
  struct error_details details;
  bool may_be_cut; /* the rest of a wrapped line could make it say more */
};

/* Compiles the patterns. Returns NULL on failure. */
struct message_patterns *message_patterns_open(struct error *error);
void message_patterns_close(struct message_patterns *patterns);

/* Parses a line, whatever its prefix, by the first pattern that matches it. */
struct log_message message_patterns_match(const struct message_patterns *patterns,
                                          const char *line);
