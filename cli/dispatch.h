/* Hands each command to the code that carries it out. Commands that are only a call or two and some
 * printing are written in dispatch.c itself. */
#ifndef CLI_DISPATCH_H
#define CLI_DISPATCH_H

/* Takes the arguments of main(), and returns the exit code. */
int dispatch_command_line(int count, char **words);

#endif
