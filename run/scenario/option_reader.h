/* Sets the options of a table from a YAML or JSON file and from key=value overrides. A key may be
 * dotted (batch.seq_len) or nested in a map. Errors begin "FILE:LINE: KEY: ", or "KEY: " for a key
 * from the command line. Scenarios, probes and forecasts are all read this way. */
#pragma once

#include "run/scenario/option.h"

/* Where an option got its value. */
struct option_origin {
  bool given;      /* false if it was left out, or last set to null */
  bool overridden; /* the command line named it */
  int line;        /* in the file; 0 if the value is not the file's */
};

struct option_reader {
  const struct option_table *table;
  void *target;                  /* the struct that holds the table's fields */
  struct option_origin *origins; /* one for each row of the table */
  const char *file;              /* the name of the file being read; NULL for the command line */
  struct path folder;            /* relative paths are resolved against this */
  bool refuse_repeats; /* a file may never repeat a key; this holds overrides to that too */

  /* Applies or refuses a key that is not in the table. If NULL, such a key is refused. */
  bool (*apply_other)(const struct option_reader *reader, struct entry entry, struct error *error);
};

/* Applies one key. A null value restores the default, of a whole section if the key names one. */
bool option_reader_apply(const struct option_reader *reader, struct entry entry,
                         struct error *error);

/* Applies each entry of a map or list under PARENT.KEY or PARENT.INDEX. A file's root has key "".
 */
bool option_reader_apply_children(const struct option_reader *reader, struct entry parent,
                                  struct error *error);

/* Applies "key=value" words in order. Each value is parsed as YAML. */
bool option_reader_apply_overrides(const struct option_reader *reader, char *const *overrides,
                                   size_t count, struct error *error);

/* Prefixes the error with the entry's key, and its file and line if any. Returns false. */
bool option_reader_blame(const struct option_reader *reader, struct entry entry,
                         struct error *error);
