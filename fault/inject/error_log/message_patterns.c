#include "fault/inject/error_log/message_patterns.h"

#include <regex.h>
#include <stdlib.h>
#include <string.h>

#include "base/heap.h"
#include "base/numbers.h"
#include "base/random.h"
#include "base/text.h"

/* What a pattern's parenthesised group holds. */
enum group {
  NOTHING,
  COUNT, /* how many times the controller met the error */
  SEVERITY,
  MCI_STATUS, /* a machine-check bank's status register */
  GPU,
  ADDRESS,
  DECIMAL_ADDRESS,
  PAGE,
  OFFSET, /* in the page */
};

enum { MAX_GROUPS = 4, BYTES_BEFORE_KEY = 256, MAX_MESSAGE_BYTES = 2048 };

/* A POSIX extended regex, in which a space matches any number of spaces. It also matches none,
 * because a line that was wrapped at a space has lost that space. */
struct pattern {
  const char *regex;
  enum group groups[MAX_GROUPS];
};

struct format {
  const char *key; /* literal text that the line must contain; it spares most lines the regex */
  enum line_role role;
  enum reporter reporter;
  struct pattern message; /* with no regex, the key is enough */
  struct pattern address;
  bool needs_address;
  struct error_details details; /* true of every such line */
};

/* clang-format off */
#define HEX "([[:xdigit:]]{1,16})"
#define HEX16 "([[:xdigit:]]{16})"
#define END_OF_HEX "[^[:xdigit:]]" /* without it, a line that was cut could give half an address */
#define EDAC "EDAC MC[0-9]+: ([0-9]*) (CE|UE) "
#define RAS_COUNT "([0-9]+) (Corrected|Uncorrected|Deferred|Fatal) error"
#define RAS_STATUS {", status= (0x)?" HEX16, {NOTHING, MCI_STATUS}}
#define RAS_ADDRESS {"addr= (0x)?" HEX ",", {NOTHING, ADDRESS}}
#define XID_HEAD(numbers) "(NVRM: Xid \\([^) ]*)[^)]*\\): (" numbers "),"
#define XID(numbers) {XID_HEAD(numbers), {GPU}}
#define XID_ADDRESS {"physAddr:? 0x" HEX END_OF_HEX, {ADDRESS}}
#define XID_ROW {"0x([[:xdigit:]]{16}|[[:xdigit:]]{1,15}\\))", {ADDRESS}}
#define MEMORY {.in_memory = true}
#define AMD_MEMORY {.in_memory = true, .address_is_local = true}
#define UNCORRECTED {.in_memory = true, .severity = SEVERITY_UNCORRECTED}
#define WEAK_CELL {.in_memory = true, .severity = SEVERITY_CORRECTED, .permanent = true}

/* The first row that matches a line is used. */
static const struct format table[] = {
    /* EDAC. Old kernels give no count, and some of their drivers no address. */
    {"EDAC", LINE_REPORT, BY_EDAC, {EDAC, {COUNT, SEVERITY}},
     {"page:? 0x" HEX ",? offset:? 0x" HEX END_OF_HEX, {PAGE, OFFSET}},
     .needs_address = true, .details = MEMORY},
    {"EDAC", LINE_REPORT, BY_EDAC, {EDAC "(row [0-9]|.*no information)", {COUNT, SEVERITY}},
     .details = MEMORY},
    {"EDAC", LINE_CONTEXT,
     .message = {"EDAC [a-z0-9_]+ MC[0-9]+: (HANDLING|CPU [0-9]|TSC|ADDR|MISC|PROCESSOR)"}},
    {"EDAC", LINE_UNUSED, .message = {"EDAC MC[0-9]*(:? $|: [0-9])|EDAC.*[^[:alnum:]](CE|UE)[ :]"}},

    /* NVIDIA's driver. With no uncorrectable error beside it, a remapped row or a retired page is
     * the result of repeated single-bit errors. */
    {"Ch", LINE_REPORT, BY_XID_CHANNEL, {XID_HEAD("48|94|95") ".*Ch [[:xdigit:]]{8}", {GPU}},
     .details = UNCORRECTED},
    {"48,", LINE_REPORT, BY_XID_ERROR, XID("48"), XID_ADDRESS, .details = UNCORRECTED},
    {"63,", LINE_REPORT, BY_XID_REMAP, XID("63"), XID_ROW, .details = WEAK_CELL},
    {"64,", LINE_REPORT, BY_XID_RETIRE_FAILED, XID("64"), XID_ROW, .details = WEAK_CELL},
    {"79,", LINE_UNUSED, BY_XID_LOST_GPU, .message = XID("79")},
    {"92,", LINE_REPORT, BY_XID_STORM, XID("92"), .details = WEAK_CELL},
    {"140,", LINE_REPORT, BY_XID_UNHANDLED, XID("140"), .details = UNCORRECTED},
    {"171,", LINE_REPORT, BY_XID_DRAM, XID("171"), XID_ADDRESS, .details = UNCORRECTED},
    {"Xid", LINE_REPORT, BY_XID_CONTAINMENT, XID("94|95"), .details = UNCORRECTED},
    {"Xid", LINE_CONTEXT, .message = XID("45|154|172")},
    {"NVRM: Xid", .role = LINE_UNUSED},
    {"fallen off the bus", .role = LINE_CONTEXT},

    /* AMD's GPU driver. Its memory controller is the umc block. */
    {"total", LINE_OTHER, .message = {"hardware errors detected in total"}},
    {"umc", LINE_REPORT, BY_AMDGPU,
     {"amdgpu ([[:xdigit:]:.]+):.*[^0-9]([1-9][0-9]*) (new)? (correctable|uncorrectable|deferred) "
      "hardware errors detected in umc", {GPU, COUNT, NOTHING, SEVERITY}}, .details = MEMORY},

    /* rasdaemon's log and `ras-mc-ctl --errors`. Both give EDAC's events and machine checks. */
    {"(mc:", LINE_REPORT, BY_RASDAEMON, {RAS_COUNT "s?:", {COUNT, SEVERITY}},
     {"address: 0x" HEX END_OF_HEX, {ADDRESS}}, .details = MEMORY},
    {"error(s):", LINE_REPORT, BY_RAS_MC_CTL, {RAS_COUNT "\\(s\\):", {COUNT, SEVERITY}},
     {"addr ([0-9]{1,19}),", {DECIMAL_ADDRESS}}, .details = MEMORY},
    {"Unified", LINE_REPORT, BY_RASDAEMON_MCE, RAS_STATUS, RAS_ADDRESS, .details = AMD_MEMORY},
    {"status=", LINE_REPORT, BY_RASDAEMON_MCE, RAS_STATUS, .address = RAS_ADDRESS},

    /* Firmware's reports through APEI and GHES. Each section of one is an error. */
    {"type:", LINE_REPORT, BY_APEI,
     .message = {"Error [0-9]+, type: (corrected|recoverable|fatal)", {SEVERITY}}},
    {"severity:", LINE_REPORT, BY_APEI,
     .message = {"section: [0-9]+, severity: [0-9], (corrected|recoverable|fatal)", {SEVERITY}}},
    {"section_type:", LINE_DETAIL, BY_APEI, {"section_type: memory error", {NOTHING}},
     .details = MEMORY},
    {"physical_address:", LINE_DETAIL, BY_APEI,
     .message = {"physical_address: 0x" HEX16, {ADDRESS}}},

    /* Machine checks, as the kernel prints them raw, and as it decodes them on AMD. */
    {"Check", LINE_REPORT, BY_MCE,
     .message = {"Machine Check[A-Za-z ]*: [[:xdigit:]]+ Bank [0-9]+: " HEX16, {MCI_STATUS}}},
    {"Check:", LINE_UNUSED, .message = {"Machine Check:"}},
    {"ADDR", LINE_DETAIL, BY_MCE,
     .message = {"(Error]:|^) TSC [[:xdigit:]]+ ADDR " HEX, {NOTHING, ADDRESS}}},
    {"user-access", LINE_REPORT, BY_MCE_HANDLER,
     {"Uncorrected hardware memory error in user-access at " HEX, {ADDRESS}}, .details = UNCORRECTED},
    {"_STATUS[", LINE_REPORT, BY_AMD_DECODER,
     .message = {"MC[0-9]+_STATUS\\[[^]]*]: 0x" HEX16, {MCI_STATUS}}},
    {"Error]:", LINE_DETAIL, BY_AMD_DECODER,
     .message = {"(Error Addr|Error Address|MC4_ADDR): 0x" HEX16, {NOTHING, ADDRESS}}},
    {"Error]:", LINE_DETAIL, BY_AMD_DECODER,
     {"Unified Memory Controller|DRAM ECC error", {NOTHING}}, .details = AMD_MEMORY},

    /* mcelog. */
    {"BANK", LINE_REPORT, BY_MCELOG, .message = {"CPU [0-9]+ BANK [0-9]+"}},
    {"ADDR", LINE_DETAIL, BY_MCELOG, .message = {"ADDR ([[:xdigit:]]{4,16})", {ADDRESS}}},
    {"MCGSTATUS", LINE_DETAIL, BY_MCELOG, .message = {"STATUS " HEX16 " MCGSTATUS", {MCI_STATUS}}},
    {"Hardware event. This is not", .role = LINE_CONTEXT},

    /* Whatever else looks like a hardware error. */
    {"[Hardware Error]", .role = LINE_CONTEXT},
    {"Memory failure: 0x", .role = LINE_CONTEXT},
    {"uncorrectable hardware error detected", .role = LINE_CONTEXT},
    {"orrect", LINE_UNUSED,
     .message = {"orrect(ed|able) (ECC|[Mm]emory|hardware) error|" RAS_COUNT "(s|\\(s\\))?:"}},
    {"ECC error", .role = LINE_UNUSED},

    {"Linux version ", .role = LINE_BOOT},
};
/* clang-format on */

struct message_patterns {
  regex_t messages[COUNT_OF(table)], addresses[COUNT_OF(table)];
};

static bool compile(regex_t *compiled, const char *regex) {
  char loose[512] = "";
  if (!regex)
    return true;
  for (const char *at = regex; *at; at++)
    text_append(loose, sizeof loose, *at == ' ' ? "%c*" : "%c", *at);
  return regcomp(compiled, loose, REG_EXTENDED) == 0;
}

struct message_patterns *message_patterns_open(struct error *error) {
  struct message_patterns *patterns = heap_calloc(1, sizeof *patterns);
  bool ok = true;
  for (size_t row = 0; ok && row < COUNT_OF(table); row++)
    ok = compile(&patterns->messages[row], table[row].message.regex) &&
         compile(&patterns->addresses[row], table[row].address.regex);
  if (ok)
    return patterns;
  error_set(error, CODE_SYSTEM, "cannot compile the patterns for error logs");
  message_patterns_close(patterns);
  return NULL;
}

/* glibc's regfree() does nothing to a regex that is still zeroed, or that failed to compile. */
void message_patterns_close(struct message_patterns *patterns) {
  for (size_t row = 0; patterns && row < COUNT_OF(table); row++) {
    regfree(&patterns->messages[row]);
    regfree(&patterns->addresses[row]);
  }
  free(patterns);
}

/* The fields of IA32_MCi_STATUS, as in the kernel's arch/x86/include/asm/mce.h. */
static void read_mci_status(uint64_t status, enum reporter reporter,
                            struct error_details *details) {
  bool uncorrected = status >> 61 & 1;
  if (reporter == BY_AMD_DECODER || details->address_is_local) {
    bool deferred = status >> 44 & 1;
    details->severity = uncorrected || deferred ? SEVERITY_UNCORRECTED : SEVERITY_CORRECTED;
    return;
  }
  /* A memory controller's error code is 000F 0000 1MMM CCCC, or 000F 0010 1MMM CCCC where the
   * memory serves as a cache. */
  uint64_t corrected_count = status >> 38 & 0x7fff;
  details->in_memory = (status & 0xed80) == 0x0080;
  details->severity = uncorrected ? SEVERITY_UNCORRECTED : SEVERITY_CORRECTED;
  details->permanent = !uncorrected && corrected_count > 1;
}

static void read_group(enum group group, const char *text, struct log_message *message) {
  static const char *const corrected[] = {"CE", "corrected", "correctable", NULL};
  struct error_details *details = &message->details;
  switch (group) {
  case NOTHING:
    break;
  case COUNT:
    details->permanent = strtoull(text, NULL, 10) > 1;
    break;
  case SEVERITY:
    details->severity = text_find(corrected, text) >= 0 ? SEVERITY_CORRECTED : SEVERITY_UNCORRECTED;
    break;
  case MCI_STATUS:
    read_mci_status(strtoull(text, NULL, 16), message->reporter, details);
    break;
  case GPU:
    details->gpu = hash_bytes(text, strlen(text));
    break;
  case ADDRESS:
  case OFFSET:
    details->address += strtoull(text, NULL, 16);
    break;
  case DECIMAL_ADDRESS:
    details->address = strtoull(text, NULL, 10);
    break;
  case PAGE:
    details->address = strtoull(text, NULL, 16) * 4096;
    break;
  }
}

static bool read_pattern(const struct pattern *pattern, const regex_t *regex, char *text,
                         struct log_message *message) {
  regmatch_t found[1 + MAX_GROUPS];
  if (regexec(regex, text, COUNT_OF(found), found, 0) != 0)
    return false;
  for (int i = 0; i < MAX_GROUPS; i++) {
    regmatch_t span = found[1 + i];
    if (span.rm_so < 0)
      continue;
    char after = text[span.rm_eo];
    text[span.rm_eo] = '\0';
    read_group(pattern->groups[i], text + span.rm_so, message);
    text[span.rm_eo] = after;
    if (pattern->groups[i] == ADDRESS && after == '\0')
      message->may_be_cut = true;
  }
  return true;
}

static bool read_row(const struct message_patterns *patterns, size_t row, const char *line,
                     struct log_message *message) {
  const struct format *format = &table[row];
  const char *key = strstr(line, format->key);
  if (!key)
    return false;
  /* A regex can take quadratic time, so it sees only the part of a huge line that has the key. */
  char text[MAX_MESSAGE_BYTES];
  const char *start = key - min_u64((size_t)(key - line), BYTES_BEFORE_KEY);
  text_format(text, sizeof text, "%.*s", (int)sizeof text - 1, start);

  *message = (struct log_message){.role = format->role,
                                  .reporter = format->reporter,
                                  .details = format->details,
                                  .may_be_cut = !line_is_usable(format->role)};
  if (format->message.regex &&
      !read_pattern(&format->message, &patterns->messages[row], text, message))
    return false;
  if (!format->address.regex ||
      read_pattern(&format->address, &patterns->addresses[row], text, message))
    return true;
  message->may_be_cut = true;
  return !format->needs_address;
}

struct log_message message_patterns_match(const struct message_patterns *patterns,
                                          const char *line) {
  struct log_message message;
  for (size_t row = 0; row < COUNT_OF(table); row++)
    if (read_row(patterns, row, line, &message))
      return message;
  return (struct log_message){.role = LINE_OTHER, .may_be_cut = true};
}
