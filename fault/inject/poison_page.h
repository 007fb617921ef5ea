/* Poisons a page of this process, so that its next access raises a real SIGBUS. It uses userfaultfd
 * (Linux 6.6 or later, unprivileged), and no physical page is harmed. */
#pragma once

#include "base/error.h"

/* Fails, with the reason, if this kernel cannot poison pages. */
bool poison_possible(struct error *error);

/* Returns whether the page was poisoned. Its contents may be lost even after a failure. */
bool poison_page(void *page);
