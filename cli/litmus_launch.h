/* Starts the ranks of `litmus` on this host, takes rank 0's result, and leaves nothing behind. */
#ifndef CLI_LITMUS_LAUNCH_H
#define CLI_LITMUS_LAUNCH_H

#include "cli/console.h"
#include "cli/words.h"

/* `settings` are the words that follow the command. The caller frees the result. */
bool litmus_launch(struct console *console, const struct words *settings, json_t **result,
                   struct error *error);

/* How rank 0 hands its result over. */
void litmus_relay(const json_t *result);

#endif
