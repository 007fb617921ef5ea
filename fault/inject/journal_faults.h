/* The ledger as the journals have it so far, for a reader who must not write. */
#ifndef FAULT_INJECT_JOURNAL_FAULTS_H
#define FAULT_INJECT_JOURNAL_FAULTS_H

#include "base/json.h"

/* Calls `visit` with each line that faults.jsonl would have if the run ended now. */
bool journal_each_fault(const char *folder, json_visitor *visit, void *context,
                        struct error *error);

#endif
