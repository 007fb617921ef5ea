#include "tests/support/support.h"

#include <inttypes.h>
#include <unistd.h>

static struct path scratch;
static json_t *kept;

int scratch_enter(void **state) {
  const char *temporary = getenv("TMPDIR");
  (void)state;
  scratch = path_join(temporary ? temporary : "/tmp", "trainmem-test-XXXXXX");
  kept = json_array();
  return mkdtemp(scratch.text) && chdir(scratch.text) == 0 ? 0 : -1;
}

int scratch_leave(void **state) {
  struct error error;
  (void)state;
  json_decref(kept);
  return chdir("/") == 0 && folder_remove_tree(scratch.text, &error) ? 0 : -1;
}

void fail_at(const char *file, int line, const char *format, ...) {
  va_list args;
  va_start(args, format);
  vfprintf(stderr, format, args);
  va_end(args);
  fputc('\n', stderr);
  _fail(file, line);
  abort();
}

struct random test_random(void) {
  const char *text = getenv("TRAINMEM_TEST_SEED");
  uint64_t seed = text ? strtoull(text, NULL, 10) : 1;
  print_message("TRAINMEM_TEST_SEED=%" PRIu64 "\n", seed);
  return (struct random){hash_bytes(&seed, sizeof seed), 0};
}

int test_rounds(int usual) {
  const char *text = getenv("TRAINMEM_TEST_EFFORT");
  return (int)ceil(usual * (text ? strtod(text, NULL) : 1));
}

void write_bytes(const char *name, const void *data, size_t bytes) {
  struct error error;
  assert_ok(folder_make(path_parent(name).text, &error));
  FILE *file = fopen(name, "wb");
  check(file && fwrite(data, 1, bytes, file) == bytes && fclose(file) == 0, "cannot write %s",
        name);
}

void write_text(const char *name, const char *text) {
  write_bytes(name, text, strlen(text));
}

json_t *keep(json_t *value) {
  json_array_append_new(kept, value);
  return value;
}

char *read_text(const char *name, size_t *bytes) {
  struct error error;
  char *text = NULL;
  size_t length = 0;
  assert_ok(file_read_all(name, 64 * MIB, &text, &length, &error));
  json_t *copy = keep(json_stringn_nocheck(text, length));
  free(text);
  if (bytes)
    *bytes = length;
  return (char *)json_string_value(copy);
}

json_t *read_json(const char *name) {
  json_error_t problem;
  json_t *value = keep(json_load_file(name, 0, &problem));
  check(value, "%s: %s", name, problem.text);
  return value;
}

json_t *read_json_lines(const char *name) {
  json_t *lines = keep(json_array());
  char *rest = read_text(name, NULL);
  for (char *line = NULL; (line = strsep(&rest, "\n")) && line[0];)
    check(json_array_append_new(lines, json_loads(line, 0, NULL)) == 0, "%s: not JSON: %s", name,
          line);
  return lines;
}

void write_edac(const char *root, unsigned corrected, unsigned uncorrected) {
  char counts[2][16];
  text_format(counts[0], sizeof counts[0], "%u\n", corrected);
  text_format(counts[1], sizeof counts[1], "%u\n", uncorrected);
  const char *const files[][2] = {{"dimm0/dimm_label", "CPU0_DIMM_A1\n"},
                                  {"dimm0/size", "65536\n"},
                                  {"dimm0/dimm_ce_count", "0\n"},
                                  {"dimm0/dimm_ue_count", "0\n"},
                                  {"dimm1/dimm_label", "CPU0_DIMM_B1\n"},
                                  {"dimm1/size", "65536\n"},
                                  {"dimm1/dimm_ce_count", counts[0]},
                                  {"dimm1/dimm_ue_count", counts[1]},
                                  {"ce_count", counts[0]},
                                  {"ue_count", counts[1]}};
  for (size_t i = 0; i < COUNT_OF(files); i++)
    write_text(path_join(path_join(root, "mc0").text, files[i][0]).text, files[i][1]);
}
