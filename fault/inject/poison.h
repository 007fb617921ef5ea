/* Takes a page away from this process, so that its next access raises a real SIGBUS. It uses
 * userfaultfd (Linux 6.6 or later, unprivileged), and no physical page is harmed. */
#ifndef FAULT_INJECT_POISON_H
#define FAULT_INJECT_POISON_H

#include "base/error.h"

/* Fails, saying why, if this kernel cannot. */
bool poison_possible(struct error *error);

/* The page's contents are gone if it returns true, and may be otherwise. */
bool poison_page(void *page);

#endif
