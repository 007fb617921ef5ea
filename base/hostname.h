/* The name of the host that this process runs on. */
#ifndef BASE_HOSTNAME_H
#define BASE_HOSTNAME_H

#include <unistd.h>

struct hostname {
  char text[72];
};

static inline struct hostname hostname_get(void) {
  struct hostname host = {""};
  gethostname(host.text, sizeof host.text - 1);
  return host;
}

#endif
