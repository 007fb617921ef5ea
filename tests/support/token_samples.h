/* Writes a test's own token ids in each format. */
#pragma once

#include <stddef.h>
#include <stdint.h>

void write_raw_ids(const char *name, size_t id_bytes, const uint32_t *ids, size_t count);

/* `descr` is NumPy's name for a type, such as "<u2", and `shape` is a Python tuple. A shape that
 * starts with 'F' is marked as in Fortran order. */
void write_npy(const char *name, int version, const char *descr, const char *shape,
               const uint32_t *ids, size_t count);

/* `id_bytes` is 2 for uint16, or 4 for int32. */
void write_litgpt(const char *name, size_t id_bytes, const uint32_t *ids, size_t count);
