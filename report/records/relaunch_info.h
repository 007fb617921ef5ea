/* What the supervisor tells relaunched ranks about the launch that it lost. It travels as JSON, in
 * the value of the hidden flag --relaunch. */
#pragma once

#include <stdbool.h>
#include <stddef.h>

struct relaunch_info {
  char why[512];         /* the cause of the loss, as a clause for the user */
  char host[72];         /* the host at fault, or "" if it is not known */
  double detect_s;       /* from the ranks' last sign of life until the loss was noticed */
  double noticed_unix_s; /* when the loss was noticed */
  struct dead_host {
    char name[256];
  } * dead_hosts; /* every host that the supervisor has left out so far */
  size_t dead_host_count;
};

void relaunch_info_add_dead_host(struct relaunch_info *info, const char *name);

/* Returns the value for --relaunch, which the caller frees. */
char *relaunch_info_format(const struct relaunch_info *info);

/* Reads the value of --relaunch, and returns whether this launch is a relaunch. If it is not, the
 * texts are empty and the times are NaN. Free `info` either way. */
bool relaunch_info_parse(struct relaunch_info *info, const char *text);

void relaunch_info_free(struct relaunch_info *info);
