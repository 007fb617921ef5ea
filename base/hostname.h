/* Host names, and that of the host that this process runs on. */
#pragma once

#include <stdbool.h>
#include <string.h>
#include <unistd.h>

struct hostname {
  char text[72];
};

static inline struct hostname hostname_get(void) {
  struct hostname host = {""};
  gethostname(host.text, sizeof host.text - 1);
  return host;
}

/* The dots of an IPv4 address do not set off a domain. */
static inline bool hostname_is_ip_address(const char *name) {
  return name[strspn(name, "0123456789.")] == '\0';
}
