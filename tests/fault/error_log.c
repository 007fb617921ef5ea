/* Error logs: the same events give the same faults, however they were printed and saved. */
#include <time.h>

#include "fault/inject/fault_trace.h"
#include "tests/support/support.h"

#define CE(page)                                                                                   \
  "EDAC MC1: 1 CE memory read error on DIMM_C1 (page:0x" page " offset:0x1c0 grain:32)"
#define UE(page)                                                                                   \
  "EDAC MC1: 1 UE memory read error on DIMM_C1 (page:0x" page " offset:0x1c0 grain:32)"
#define XID(rest) "NVRM: Xid (PCI:0000:b1:00): " rest
#define DBE(address)                                                                               \
  XID("48, pid=7, name=a, An uncorrectable double bit error (DBE) has been detected on GPU in "    \
      "the framebuffer at physAddr 0x" address " partition 2, subpartition 0.")
#define REMAP(address)                                                                             \
  XID("63, pid=7, name=a, Row Remapper: New row (0x" address ") marked for remapping")
#define CONTAINED XID("94, pid=7, name=a, Contained: SM (0x1). RST: No, D-RST: No")
#define HW "[Hardware Error]: "
#define APEI(severity, section, address)                                                           \
  "{3}" HW "Hardware error from APEI Generic Hardware Error Source: 0\n"                           \
  "{3}" HW " Error 0, type: " severity "\n"                                                        \
  "{3}" HW "  section_type: " section " error\n"                                                   \
  "{3}" HW "  physical_address: 0x00000000" address "\n"                                           \
  "{3}" HW "  physical_address_mask: 0xffffffffffffffc0\n"
#define MCE(status, address)                                                                       \
  "mce: " HW "CPU 3: Machine Check: 0 Bank 13: " status "\n"                                       \
  "mce: " HW "TSC 5ee1 ADDR " address " MISC 86\n"                                                 \
  "mce: " HW "PROCESSOR 0:606a6 TIME 1700000000 SOCKET 0 APIC 6\n"
#define MCELOG(status, address)                                                                    \
  "Hardware event. This is not a software error.\nMCE 0\nCPU 3 BANK 13\nMISC 86 ADDR " address     \
  "\nTIME 1700000000 Tue Nov 14 22:13:20 2023\nMCi_ADDR register valid\nSTATUS " status            \
  " MCGSTATUS 0\n"
#define AMD(status, unit)                                                                          \
  HW "CPU:0 (19:1:1) MC17_STATUS[-|CE|MiscV|AddrV|-|-|SyndV|CECC|-|-|-]: 0x" status "\n" HW        \
     "Error Addr: 0x0000000011112220\n" HW unit " Ext. Error Code: 0\n"
#define RASDAEMON(events, address)                                                                 \
  "<idle>-0 [003] 0.1: mc_event: " events ": memory read error on DIMM_C1 (mc: 1 location: 0:0 "   \
  "address: 0x" address " grain: 5)\n"
#define AMDGPU(rest) "amdgpu 0000:c5:00.0: amdgpu: " rest " block\n"

/* A letter for each fault, with a ! if it is permanent, and a number for its place: "b0 d!1 b0". */
static struct shown faults_of(const struct fault_trace *trace) {
  struct shown shown = {""};
  for (size_t i = 0; i < trace->count; i++) {
    const struct fault *fault = &trace->faults[i];
    size_t first = 0;
    while (trace->faults[first].offset != fault->offset)
      first++;
    text_append(shown.text, sizeof shown.text, "%s%c%s%zu", i ? " " : "",
                fault_kind_names[fault->kind][0], fault->permanent ? "!" : "", first);
  }
  return shown;
}

static void check_file(const char *expected, uint64_t unused_lines) {
  struct fault_trace trace;
  struct error error;
  const char *text = read_text("kern.log", NULL);
  check(fault_trace_from_log(&trace, "kern.log", 10, &error), "%s from:\n%s", error.message, text);
  check(strcmp(faults_of(&trace).text, expected) == 0 && trace.unused_lines == unused_lines,
        "'%s' and %d unused, not '%s' and %d, from:\n%.3000s", faults_of(&trace).text,
        (int)trace.unused_lines, expected, (int)unused_lines, text);
  free(trace.faults);
}

struct example {
  const char *text, *faults;
  uint64_t unused_lines;
};

static void check_examples(const struct example *examples, size_t count) {
  for (size_t i = 0; i < count; i++) {
    write_text("kern.log", examples[i].text);
    check_file(examples[i].faults, examples[i].unused_lines);
  }
}

/* The burst lies across the midnight that `write_events` is given. */
static const struct {
  int seconds;
  const char *message;
} events[] = {{-900, CE("4d2f1")},
              {-890, "mlx5_core 0000:17:00.0 ib0: Link up"},
              {-500, "mce: " HW "CPU 3: Machine Check: 0 Bank 13: 8c00014000010090"},
              {-500, "mce: " HW "TSC 0 ADDR 77ab31c0 MISC 86"},
              {-2, DBE("3fe01200")},
              {-1, XID("48, pid=7, name=a, Ch 00000010")},
              {0, REMAP("000000003fe01200")},
              {1, CONTAINED},
              {4000, CONTAINED},
              {4100, CE("4d2f1")},
              {4200, UE("9000")}};
#define EVENT_FAULTS "b0 b!1 d2 d3 b0 d5"

enum {
  NEW_YEAR = 1798761600,
  MARCH_2027 = 1803859200,
  LEAP_DAY = 1835395200,
  MARCH_2028 = LEAP_DAY + 86400
};

/* Prints a line by a strftime() format, in which @ is the message, ~ the seconds since the boot
 * and ^ those since the last line. */
static void print_event(FILE *file, const char *format, time_t midnight, size_t index) {
  char line[512];
  struct tm date;
  int seconds = events[index].seconds;
  time_t now = midnight + seconds;
#pragma GCC diagnostic ignored "-Wformat-nonliteral"
  strftime(line, sizeof line, format, localtime_r(&now, &date));
  for (const char *at = line; *at; at++) {
    if (*at == '@')
      fputs(events[index].message, file);
    else if (*at == '~')
      fprintf(file, "%d", 1000 + seconds);
    else if (*at == '^')
      fprintf(file, "%d", index ? seconds - events[index - 1].seconds : 0);
    else
      fputc(*at, file);
  }
}

static void write_events(const char *format, time_t midnight) {
  FILE *file = fopen("kern.log", "w");
  setenv("TZ", "UTC", 1);
  tzset();
  for (size_t i = 0; i < COUNT_OF(events); i++)
    print_event(file, format, midnight, i);
  fclose(file);
}

static const char *const line_formats[] = {
    "@\n",
    "[ ~.000000] @\n",
    "<3>[ ~.000000] @\r\n",
    "kern  :err   : [ ~.000000] @\r",
    "[ ~.000000][   T12] @\n",
    "[ ~.000000 <    ^.000000>] @\n",
    "[<    ^.000000>] @\n",
    "[  +^.000000] @\n",
    "[%b%e %H:%M] @\n",
    "[%a %b %e %T %Y] @\n",
    "%FT%T,000000+00:00 @\n",
    "\033[32m[ ~.000000] \033[0m\033[31m@\033[0m\n",
    "3,812,~000000,-;@\n SUBSYSTEM=pci\n",
    "%b %e %T gpu7 kernel: @\n",
    "%b %d %T kernel: @\n",
    "%b %e %T gpu7 kernel: [ ~.000000] @\n",
    "%b %e %T gpu7 kern.err kernel: @\n",
    "<3>%b %e %T gpu7 kernel: @\n",
    "<3>1 %FT%T.000Z gpu7 kernel - - - @\n",
    "%FT%T.000000-05:00 gpu7 kernel: @\n",
    "%a %F %T UTC gpu7 kernel: @\n",
    "%s.000000 gpu7 kernel: @\n",
    "[ ~.000000] gpu7 kernel: @\n",
};

static void every_prefix_gives_the_same_faults(void **state) {
  static const char *const labels[] = {"", "gpu7: ", " 12: ", "logs/kern.log:", "gpu7: dmesg:31:"};
  static const time_t midnights[] = {NEW_YEAR, MARCH_2027, LEAP_DAY, MARCH_2028};
  for (size_t i = 0; i < COUNT_OF(line_formats); i++) {
    for (size_t j = 0; j < COUNT_OF(labels); j++) {
      char format[128];
      text_format(format, sizeof format, "%s%s", labels[j], line_formats[i]);
      write_events(format, midnights[j % COUNT_OF(midnights)]);
      check_file(EVENT_FAULTS, 0);
    }
  }
}

static void entries_with_named_fields_give_the_same_faults(void **state) {
  static const char *const formats[] = {
      "{\"MESSAGE\":\"@\",\"_HOSTNAME\":\"gpu7\",\"__REALTIME_TIMESTAMP\":\"%s000000\"}\n",
      "{\n\t\"MESSAGE\" : \"@\",\n\t\"__REALTIME_TIMESTAMP\" : \"%s000000\"\n}\n",
      "__CURSOR=s=1;i=2\n__REALTIME_TIMESTAMP=%s000000\nMESSAGE=@\n_HOSTNAME=gpu7\n\n",
      "%a %F %T.000000 UTC [s=1f;i=2;b=3]\n    MESSAGE=@\n    _HOSTNAME=gpu7\n",
      "      },{\n         \"pri\": 3,\n         \"time\":  ~.000000,\n         \"msg\": \"@\"\n"};
  for (size_t i = 0; i < COUNT_OF(formats); i++) {
    write_events(formats[i], NEW_YEAR);
    check_file(EVENT_FAULTS, 0);
  }
}

/* A terminal cuts at a column, and a mail program replaces a space. */
static void write_wrapped(const char *text, size_t width, bool at_spaces) {
  FILE *file = fopen("kern.log", "w");
  size_t column = 0;
  for (const char *at = text; *at; at++) {
    if (column >= width && *at != '\n' && (!at_spaces || *at == ' ')) {
      fputc('\n', file);
      column = 0;
      if (at_spaces)
        continue;
    }
    fputc(*at, file);
    column = *at == '\n' ? 0 : column + 1;
  }
  fclose(file);
}

static void wrapped_lines_are_joined(void **state) {
  write_events("%b %e %T gpu7 kernel: @\n", NEW_YEAR);
  const char *text = read_text("kern.log", NULL);
  for (size_t width = 40; width < 160; width++) {
    write_wrapped(text, width, width % 2);
    check_file(EVENT_FAULTS, 0);
  }
}

static void encodings_and_damage_change_nothing(void **state) {
  size_t bytes = 0;
  write_events("[ ~.000000] @\r\n", NEW_YEAR);
  const char *text = read_text("kern.log", &bytes);
  for (int big_endian = 0; big_endian < 2; big_endian++) {
    FILE *file = fopen("kern.log", "w");
    fputs(big_endian ? "\xfe\xff" : "\xff\xfe", file);
    for (int i = 0; i < 9000; i++) /* surrogate pairs, so that one lies across two reads */
      fputs(big_endian ? "\xd8\x3d\xde\x01" : "\x3d\xd8\x01\xde", file);
    for (size_t i = 0; i < bytes; i++)
      fwrite(big_endian ? (char[]){0, text[i]} : (char[]){text[i], 0}, 2, 1, file);
    fclose(file);
    check_file(EVENT_FAULTS, 0);
  }
  FILE *file = fopen("kern.log", "w");
  fprintf(file, "\xef\xbb\xbf[ 1.0] %0300000d \xff\n[ 2.0] EDAC MC0: 1 C", 0);
  fwrite((char[5000]){0}, 5000, 1, file);
  fwrite(text, bytes - 2, 1, file);
  fclose(file);
  check_file(EVENT_FAULTS, 1);
}

static void each_format_gives_its_faults(void **state) {
  static const struct example
      examples[] =
          {{"EDAC MC0: 0 CE read error on A (page:0x12 offset:0x0 grain:32)\n"
            "EDAC MC0: 9 UE read error on A (page:0x13 offset:0x0 grain:32)\n"
            "EDAC MC0: CE page 0x12, offset 0x0, grain 8\n"
            "EDAC MC0: UE - no information available\n"
            "EDAC MC0: CE row 1, channel 0, label \"\": (Branch=0)\n"
            "EDAC MC0: Giving out device to module skx_edac\n",
            "b0 d!1 b0 d3 b4", 0},
           {APEI("corrected", "memory", "11112220") APEI("fatal", "PCIe", "11113330")
                APEI("recoverable", "memory", "11112220"),
            "b0 d0", 1},
           {MCE("8c00004000010090", "4440") MCE("8c00004000010135", "5550")
                MCE("bd000000000c00c2", "4440") MCE("cc00080000010091", "6660"),
            "b0 d0 b!2", 1},
           {MCELOG("8c00004000010090", "4440") MCELOG("bd000000000c00c2", "4440")
                MCELOG("b200000000070005", "5550"),
            "b0 d0", 1},
           {AMD("9c2040000000011b", "Unified Memory Controller")
                AMD("9c20400000010135", "Load Store Unit")
                    AMD("9c2030000000011b", "Unified Memory Controller"),
            "b0 d0", 1},
           {RASDAEMON("3 Corrected errors", "4440") RASDAEMON("1 Fatal error", "4440"), "b!0 d0",
            0},
           {"7 2027-03-01 10:00:00 +0100 1 Corrected error(s): read at A location: 0:1:0:-1, addr "
            "17472, grain 5\n"
            "MCE events:\n"
            "1 2027-03-01 10:00:00 +0100 error: MEMORY CONTROLLER RD_CHANNEL0_ERR, mcg "
            "mcgstatus=0, "
            "status=0x8c00004000010090, addr=0x00004440, misc=0x86\n"
            "2 2027-03-01 11:00:00 +0100 error: Deferred error, bank Unified Memory Controller "
            "(bank=17), "
            "mcg mcgstatus=0, status=0x9c2030000000011b, addr=0x77c0, misc=0x1\n",
            "b0 d1", 0},
           {AMDGPU("socket: 1, die: 0, 12 new correctable hardware errors detected in umc")
                AMDGPU("socket: 1, die: 0, 12 correctable hardware errors detected in total in umc")
                    AMDGPU("1 uncorrectable hardware errors detected in umc")
                        AMDGPU("1 uncorrectable hardware errors detected in gfx"),
            "b!0 d1", 1},
           /* clang-format off */
            {"[ 1.0] " REMAP("0000000000005000")
             "\n[ 100.0] " XID("92, High single-bit ECC error rate")
             "\n[ 200.0] " XID("140, An uncorrectable ECC error detected")
             "\n[ 300.0] " XID("79, GPU has fallen off the bus.")
             "\n[ 300.1] NVRM: Xid (PCI:0000:b2:00): 79, GPU has fallen off the bus."
             "\n[ 300.2] " XID("154, GPU recovery action changed")
             "\n[ 400.0] " XID("31, Ch 00000010, MMU Fault"),
             "b!0 b!1 d2", 3},
           /* clang-format on */
           {"[ 1.0] " CE("1") "\n[ 500.0] mce: " HW "Machine check events logged\n"
                              "[ 600.0] EDAC MC0: 1 CE read error on A (page:0x1g offset:0x80)\n"
                              "[ 700.0] EDAC MC0: 1 UE read error on A (page:0x12 offset:0x4",
            "b0", 3}};
  check_examples(examples, COUNT_OF(examples));
}

static void reports_of_one_error_are_one_fault(void **state) {
  static const struct example examples[] = {
      {APEI("corrected", "memory", "04d2f1c0") MCE("8c00004000010090", "4d2f000")
           CE("4d2f") "\n" RASDAEMON("1 Corrected error", "4d2f1c0") CE("4d2f"),
       "b0 b0", 0},
      {APEI("corrected", "memory", "11112220") CE("4d2f"), "b0 b1", 0},
      {AMD("9c2040000000011b", "Unified Memory Controller") CE("4d2f") "\n" CE("4d2f"), "b0 b0", 0},
      {CE("1") "\n" CE("2") "\n" RASDAEMON("1 Corrected error", "11c0")
           RASDAEMON("1 Corrected error", "21c0"),
       "b0 b1", 0},
      {"[ 5.0] " CONTAINED "\n[ 5.1] " DBE("1000") "\n[ 5.2] " REMAP("1000") "\n[ 5.3] " CONTAINED,
       "d0", 0},
      {"[ 5.0] " DBE("1000") "\n[ 5.1] " DBE("9000") "\n[ 5.2] " REMAP("1000") "\n[ 5.3] " REMAP(
           "9000"),
       "d0 d1", 0},
      {"[ 5.0] " DBE("1000") "\n[ 5.2] " REMAP("99990000"), "d0 b!1", 0},
      {"[ 5.0] " XID("48, DBE") "\n[ 5.2] " XID("48, DBE"), "d0 d1", 0},
      {"[ 5.0] " XID("64, Dynamic Page Retirement: failed (0x000000000003fe01)") "\n[ 5.1] " DBE(
           "3fe01200") "\n[ 900.0] " DBE("3fe01200"),
       "d0 d0", 0},
      {"[ 5.0] " DBE("1000") "\n[ 5.1] NVRM: Xid (PCI:0000:b1:00 GPU-I:03): 95, Uncontained"
                             "\n[ 5.2] NVRM: Xid (PCI:0000:b2:00): 95, Uncontained",
       "d0 d1", 0}};
  check_examples(examples, COUNT_OF(examples));
}

static void hosts_days_boots_and_repeats_are_told_apart(void **state) {
  static const struct example examples[] = {
      {"a: [ 5.0] " DBE("1000") "\nb: [ 5.0] " DBE(
           "1000") "\na: [ 5.1] " CONTAINED "\nb: [ 5.1] " CONTAINED "\nb: [ 900.0] " DBE("1000"),
       "d0 d1 d1", 0},
      {"a: [ 5.0] mce: " HW "CPU 3: Machine Check: 0 Bank 7: 8c00004000010090\n"
       "b: [ 5.0] mce: " HW "CPU 3: Machine Check: 0 Bank 7: bc00000000010090\n"
       "a: [ 5.0] mce: " HW "TSC 0 ADDR 11c0\na: [ 900.0] " CE("1"),
       "b0 d1 b0", 0},
      {"---------------\na\n---------------\n[ 5.0] " CE(
           "1") "\n---------------\nb\n---------------\n[ 5.0] " CE("1"),
       "b0 b1", 0},
      {"messages:May  4 10:00:01 a kernel: " CE(
           "1") "\nmessages-0501:May  1 10:00:01 a kernel: " CE("1") "\nmessages:May  4 10:00:01 b "
                                                                     "kernel: " CE("1"),
       "b0 b0 b2", 0},
      {"May  4 10:00:01 a kernel: " DBE("1000") "\nMay  5 10:00:02 a kernel: " CONTAINED, "d0 d1",
       0},
      {"mai 04 10:00:01 a kernel: " DBE("1000") "\nmai 04 10:00:02 a kernel: " CONTAINED
                                                "\nmai 05 10:00:03 a kernel: " CONTAINED,
       "d0 d1", 0},
      {"2027-03-28T01:59:59+01:00 a kernel: " DBE(
           "1000") "\n2027-03-28T03:00:00+02:00 a kernel: " CONTAINED,
       "d0", 0},
      {"[ 80.0] " DBE("1000") "\n[ 0.0] Linux version 6.8\n[ 90.0] " CONTAINED, "d0 d1", 0},
      {"[ 80.0] " DBE("1000") "\n[ 50.0] " CONTAINED, "d0 d1", 0},
      {"May  4 10:00:01 a kernel: message repeated 3 times: [ " CE("1") "]", "b0 b0 b0", 0},
      {"May  4 10:00:01 a kernel: " CE(
           "1") "\nMay  4 10:00:31 a last message repeated 2 times\n"
                "May  4 10:00:32 a sshd[9]: hello\nMay  4 10:00:33 a last message repeated 5 times",
       "b0 b0 b0", 0}};
  check_examples(examples, COUNT_OF(examples));
}

/* Stored runs resume only if these stay as they are. */
static void places_are_hashes_of_host_and_address(void **state) {
  struct fault_trace trace;
  struct error error;
  const char gpu[] = "NVRM: Xid (PCI:0000:b1:00";
  uint64_t host = hash_bytes("a", 1);
  write_text("kern.log",
             "[ 1.0] " CE("7") "\nMay  4 10:00:01 a kernel: " DBE(
                 "1000") "\nMay  4 10:00:01 a kernel: " CE("0x") "\nEDAC MC0: UE - no information "
                                                                 "available\n");
  assert_ok(fault_trace_from_log(&trace, "kern.log", 10, &error));
  assert_int_equal(trace.count, 3);
  assert_int_equal(trace.faults[0].offset, random_at(0, 0x71c0));
  assert_int_equal(trace.faults[1].offset,
                   random_at(random_at(host, hash_bytes(gpu, strlen(gpu))), 0x1000));
  assert_int_equal(trace.faults[2].offset, random_at(~UINT64_C(0), 4));
  assert_int_equal(trace.first_unused[0], 3);
  assert_int_equal(trace.skipped_lines, 1);
  free(trace.faults);
}

static void what_is_no_log_is_refused_by_name(void **state) {
  static const char *const cases[][2] = {{"\x1f\x8b\x08", "compressed with gzip"},
                                         {"\xfd\x37zXZ", "compressed with xz"},
                                         {"\x28\xb5\x2f\xfd", "compressed with zstd"},
                                         {"BZh91AY", "compressed with bzip2"},
                                         {"LPKSHHRH", "binary systemd journal"},
                                         {"", "no memory errors"},
                                         {"hello\nEDAC MC0: 1 U", "line 2"}};
  struct fault_trace trace;
  struct error error;
  for (size_t i = 0; i < COUNT_OF(cases); i++) {
    write_text("kern.log", cases[i][0]);
    assert_refused(fault_trace_from_log(&trace, "kern.log", 10, &error), cases[i][1]);
  }
  assert_refused(fault_trace_from_log(&trace, ".", 10, &error), "cannot read");
}

static void no_damage_to_other_lines_refuses_a_log(void **state) {
  static const char damage[] = "\n\r\0\033[]<>:;,.+-\"\\ 0123456789";
  struct random random = test_random();
  for (int round = 0; round < test_rounds(300); round++) {
    struct fault_trace trace;
    struct error error;
    size_t bytes = 0;
    write_events(line_formats[random_below(&random, COUNT_OF(line_formats))], NEW_YEAR);
    char *text = read_text("kern.log", &bytes);
    for (uint64_t edits = random_below(&random, 60); edits > 0; edits--)
      text[random_below(&random, bytes)] = damage[random_below(&random, sizeof damage)];
    FILE *file = fopen("kern.log", "w");
    fputs(CE("1") "\n", file);
    fwrite(text, random_below(&random, bytes), 1, file);
    fclose(file);
    assert_ok(fault_trace_from_log(&trace, "kern.log", 10, &error));
    assert_in_range(trace.count, 1, 1 + COUNT_OF(events));
    free(trace.faults);
  }
}

RUN_TESTS(TEST(every_prefix_gives_the_same_faults),
          TEST(entries_with_named_fields_give_the_same_faults), TEST(wrapped_lines_are_joined),
          TEST(encodings_and_damage_change_nothing), TEST(each_format_gives_its_faults),
          TEST(reports_of_one_error_are_one_fault),
          TEST(hosts_days_boots_and_repeats_are_told_apart),
          TEST(places_are_hashes_of_host_and_address), TEST(what_is_no_log_is_refused_by_name),
          TEST(no_damage_to_other_lines_refuses_a_log))
