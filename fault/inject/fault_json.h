/* Converts a fault to the JSON of faults.jsonl and of the journals, and back. */
#ifndef FAULT_INJECT_FAULT_JSON_H
#define FAULT_INJECT_FAULT_JSON_H

#include "base/json.h"
#include "fault/inject/fault.h"

/* Returns a line of faults.jsonl without its `class`, which depends on how the run went on. */
json_t *fault_to_json(const struct fault_record *record);

/* Returns a line of a journal: the same, with a `journal` object for the merge and for restarts.
 * Its `outcome` is the one that holds if the fault turns out not to be silent. */
json_t *fault_to_journal_json(const struct fault_record *record, uint64_t epoch, bool open);

/* Reads a fault that struck. Returns the first key that is missing or invalid, or NULL. */
const char *fault_from_json(const json_t *line, struct fault *fault);

#endif
