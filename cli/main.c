/* The entry point of trainmem. */
#include <stdio.h>

#include "cli/dispatch.h"
#include "run/launch/child_process.h"

int main(int count, char **words) {
  child_exec_if_wrapper(count, words);
  int code = dispatch_command_line(count, words);
  if ((fflush(stdout) != 0 || ferror(stdout)) && code == CODE_OK) {
    perror("trainmem: cannot write to standard output");
    code = CODE_SYSTEM;
  }
  return code;
}
