#include "tests/support/token_samples.h"

#include "tests/support/support.h"

static void put(FILE *file, uint64_t value, size_t bytes, bool big_endian) {
  for (size_t i = 0; i < bytes; i++)
    fputc((uint8_t)(value >> 8 * (big_endian ? bytes - 1 - i : i)), file);
}

static FILE *begin(const char *name, const char *magic) {
  FILE *file = fopen(name, "wbe");
  check(file, "cannot write %s", name);
  fputs(magic, file);
  return file;
}

static void end_with_ids(FILE *file, size_t id_bytes, bool big_endian, const uint32_t *ids,
                         size_t count) {
  for (size_t i = 0; i < count; i++)
    put(file, ids[i], id_bytes, big_endian);
  assert_int_equal(fclose(file), 0);
}

void write_raw_ids(const char *name, size_t id_bytes, const uint32_t *ids, size_t count) {
  end_with_ids(begin(name, ""), id_bytes, false, ids, count);
}

void write_npy(const char *name, int version, const char *descr, const char *shape,
               const uint32_t *ids, size_t count) {
  char header[128];
  bool fortran = shape[0] == 'F';
  text_format(header, sizeof header, "{'descr': '%s', 'fortran_order': %s, 'shape': %s, }  \n",
              descr, fortran ? "True" : "False", shape + fortran);
  FILE *file = begin(name, "\x93NUMPY");
  put(file, (uint64_t)version, 2, false);
  put(file, strlen(header), version == 1 ? 2 : 4, false);
  fputs(header, file);
  end_with_ids(file, (size_t)(descr[2] - '0'), descr[0] == '>', ids, count);
}

void write_litgpt(const char *name, size_t id_bytes, const uint32_t *ids, size_t count) {
  FILE *file = begin(name, "LITPKDS");
  put(file, 1, 8, false);
  put(file, id_bytes == 2 ? 8 : 4, 1, false);
  put(file, count, 8, false);
  end_with_ids(file, id_bytes, false, ids, count);
}
