/* Small, valid input files of each format. Token i is 7 * i % 250. */
#pragma once

#include <stddef.h>
#include <stdint.h>

enum { SAMPLE_TOKENS = 300 };

/* Five faults: a bit, a bit at the same address, a stuck bit, and two doubles. */
#define SAMPLE_LOG                                                                                 \
  "[ 3.1] EDAC MC0: Giving out device to module skx_edac controller 0\n"                           \
  "[ 10.5] EDAC MC0: 1 CE memory read error on DIMM_A1 (channel:0 slot:0 page:0x1f2e offset:0x80 " \
  "grain:32)\n"                                                                                    \
  "[ 11.0] usb 1-1: new device\n"                                                                  \
  "[Mon May  4 10:00:01 2026] EDAC MC0: 1 CE memory read error on DIMM_A1 (page:0x1f2e "           \
  "offset:0x80 grain:32)\r\n"                                                                      \
  "[ 12.0] EDAC MC1: 512 CE memory scrubbing error on DIMM_B2 (page:0x77 offset:0x0 grain:32)\n"   \
  "[ 13.0] EDAC MC1: 1 UE memory read error on DIMM_B2 (page:0x9a offset:0x40 grain:32)\n"         \
  "[ 14.0] NVRM: Xid (PCI:0000:07:00): 48, pid=1, DBE in the framebuffer at physAddr 0x5000 "      \
  "partition 1\n"                                                                                  \
  "[ 14.1] NVRM: Xid (PCI:0000:07:00): 63, pid=1, Row Remapper: New row (0x0000000000005000) "     \
  "marked\n"                                                                                       \
  "[ 14.2] NVRM: Xid (PCI:0000:07:00): 94, pid=1, Contained: SM (0x1). RST: No\n"                  \
  "[ 15.0] NVRM: Xid (PCI:0000:07:00): 13, pid=2, Graphics Exception\n"

#define SAMPLE_FAULT                                                                               \
  "{\"id\": \"1f\", \"kind\": \"double\", \"rank\": 0, \"region\": \"master\", \"offset\": 16, "   \
  "\"bits\": [3, 70], \"word_bytes\": 8, \"step\": 2, \"progress\": 0.25}"

uint32_t sample_token(size_t index);
void write_raw_sample(const char *name);
void write_llmc_sample(const char *name, size_t token_bytes);
void write_megatron_sample(const char *bin, const char *idx, size_t token_bytes);
