#include "base/hostname.h"

#include <unistd.h>

struct hostname hostname_get(void) {
  struct hostname host = {""};
  gethostname(host.text, sizeof host.text - 1);
  return host;
}
