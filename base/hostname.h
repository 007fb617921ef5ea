/* The name of the host that this process runs on. */
#pragma once

#include <unistd.h>

struct hostname {
  char text[72];
};

static inline struct hostname hostname_get(void) {
  struct hostname host = {""};
  gethostname(host.text, sizeof host.text - 1);
  return host;
}
