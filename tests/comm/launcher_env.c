/* Whether a process is a rank, by the variables that mpirun and srun set. */
#include "comm/launcher_env.h"

#include <sys/wait.h>
#include <unistd.h>

#include "tests/support/support.h"

/* Makes "A=1 B=2" the whole environment. */
static void set_environment(const char *assignments) {
  char *rest = (char *)json_string_value(keep(json_string(assignments)));
  clearenv();
  for (char *value = NULL; (value = strsep(&rest, " "));) {
    const char *name = strsep(&value, "=");
    setenv(name, value, 1);
  }
}

static void only_one_of_several_tasks_or_mpiruns_child_is_a_rank(void **state) {
  static const struct {
    const char *environment;
    bool is_rank;
    long tasks;
  } cases[] = {{"A=1", false, 0},
               {"PMIX_RANK=0 SLURM_STEP_NUM_TASKS=1", false, 1},
               {"PMI_RANK=0 PMI_SIZE=1 SLURM_STEP_NUM_TASKS=1", false, 1},
               {"PMI_RANK=0 PMI_SIZE=1", false, 1},
               {"SLURM_STEP_NUM_TASKS=3", false, 3},
               {"PMIX_RANK=0 SLURM_STEP_NUM_TASKS=3", true, 3},
               {"PMI_RANK=0 PMI_SIZE=3", true, 3},
               {"PMIX_RANK=2", true, 0},
               {"OMPI_COMM_WORLD_SIZE=1 PMIX_RANK=0", true, 1},
               {"OMPI_COMM_WORLD_SIZE=4 PMIX_RANK=0 SLURM_STEP_NUM_TASKS=1", true, 4}};
  for (size_t i = 0; i < COUNT_OF(cases); i++) {
    set_environment(cases[i].environment);
    check(launcher_started_rank() == cases[i].is_rank && launcher_task_count() == cases[i].tasks,
          "misjudged: %s", cases[i].environment);
  }
}

static void a_command_typed_in_the_first_of_several_shells_is_no_rank(void **state) {
  char task[32];
  set_environment("PMIX_RANK=0 SLURM_STEP_NUM_TASKS=8 SLURM_PTY_PORT=4000");
  text_format(task, sizeof task, "%d", (int)getpid());
  setenv("SLURM_TASK_PID", task, 1);
  assert_true(launcher_started_rank());

  pid_t command = fork();
  if (command == 0) {
    setpgid(0, 0); /* as an interactive shell does */
    _exit(launcher_started_rank() ? 0 : (int)launcher_task_count());
  }
  int status = 0;
  assert_int_equal(waitpid(command, &status, 0), command);
  assert_int_equal(WEXITSTATUS(status), 1);
}

static void sruns_pmi_variables_go_and_the_users_stay(void **state) {
  set_environment("PMIX_RANK=0 PMIX_SERVER_URI21=x PMIX_MCA_gds=hash PMI_FD=5 PMIX_PREFIX=/opt "
                  "PMIX_SECURITY_MODE=munge");
  launcher_clear_pmi_variables();
  assert_string_equal(environ[0], "PMIX_MCA_gds=hash");
  assert_string_equal(environ[1], "PMIX_PREFIX=/opt");
  assert_null(environ[2]);
}

RUN_TESTS(TEST(only_one_of_several_tasks_or_mpiruns_child_is_a_rank),
          TEST(a_command_typed_in_the_first_of_several_shells_is_no_rank),
          TEST(sruns_pmi_variables_go_and_the_users_stay))
