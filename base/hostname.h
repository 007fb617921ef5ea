/* The name of the host that this process runs on. */
#ifndef BASE_HOSTNAME_H
#define BASE_HOSTNAME_H

struct hostname {
  char text[72];
};

struct hostname hostname_get(void);

#endif
