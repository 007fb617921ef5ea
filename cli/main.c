#include <stdio.h>
#include <string.h>

#include "cli/command.h"
#include "report/text/console.h"
#include "run/launch/supervisor.h"
#include "run/rank/rank.h"
#include "tools/sweep/sweep_child.h"

int main(int count, char **words) {
  if (count > 2 && strcmp(words[1], SUPERVISOR_EXEC_WORD) == 0)
    return supervisor_exec(words + 2);
  if (!sweep_child_enter(&count, &words))
    return CODE_STOPPED;
  struct arguments arguments;
  struct error error;
  int code = 0;
  if (!arguments_parse(&arguments, count, words, &error))
    code = rank_refuse(&arguments, &error);
  else if (arguments.flags & FLAG_HELP)
    code = command_help(&arguments);
  else
    code = command_find(arguments.command, &error)->run(&arguments);
  arguments_free(&arguments);
  if ((fflush(stdout) != 0 || ferror(stdout)) && code == CODE_OK) {
    perror("trainmem: cannot write to standard output");
    code = CODE_SYSTEM;
  }
  return code;
}
