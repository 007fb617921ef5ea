/* Starting under srun and sbatch, and with settings of Open MPI that could clash with ours. */
#include <sys/stat.h>

#include "comm/comm.h"
#include "tests/support/launch.h"

#define RUN TRAINMEM " run compute=stream steps=3 --json"

static void assert_ran(struct exit exit, uint64_t ranks) {
  assert_exit(exit, 0);
  assert_int_equal(json_count_at(keep(json_loads(exit.out, 0, NULL)), "machine.ranks"), ranks);
}

static void write_script(const char *name, const char *text) {
  write_text(name, text);
  assert_int_equal(chmod(name, 0700), 0);
}

/* The allocation has one slot, so a second rank runs only if mpirun says that the job is local. */
static void a_shell_under_srun_supervises_its_own_ranks(void **state) {
  assert_ran(shell("env PMIX_RANK=0 PMIX_NAMESPACE=slurm.pmix.7.0 PMIX_SECURITY_MODE=absent "
                   "SLURM_STEP_NUM_TASKS=1 SLURM_JOB_ID=7 SLURM_JOBID=7 SLURM_TASKS_PER_NODE=1 "
                   "SLURM_NODELIST=\"$(hostname)\" OMPI_MCA_plm=^slurm PRTE_MCA_plm=^slurm " RUN
                   " --ranks 2"),
             2);
}

static void the_users_binding_does_not_clash_with_the_default(void **state) {
  bool is_version_5 = comm_can_survive(NULL);
  assert_ran(shell(RUN " --ranks 1 --mpi-args '--cpu-set 0'"), 1);
  assert_ran(shell(RUN " --ranks 1 --mpi-args '%s'",
                   is_version_5 ? "--mapby slot:pe=1 --bindto core" : "--bind-to-core"),
             1);
}

/* The stand-in for mpirun has the real one start `printenv` in the program's place. */
static void a_list_of_variables_reaches_the_ranks_beside_ours(void **state) {
  write_script("mpirun",
               "#!/usr/bin/env bash\n"
               "for word; do [[ $word == */trainmem ]] && break; kept+=(\"$word\"); done\n"
               "'" MPIRUN "' \"${kept[@]}\" printenv A OPENBLAS_NUM_THREADS >seen\n");
  shell("env TRAINMEM_MPIRUN=./mpirun OMPI_MCA_mca_base_env_list=A=7 " RUN " --ranks 1");
  assert_string_equal(read_text("seen", NULL), "7\n1\n");
  assert_ran(shell(RUN " --ranks 2 --mpi-args '--mca mca_base_env_list A=7'"), 2);
}

static struct exit submit(const char *variables) {
  write_script("bin/scontrol", "#!/bin/sh\necho \"$3\" | tr , '\\n'\n");
  write_script("bin/trainmem", "#!/usr/bin/env bash\n"
                               "[[ $1 == run ]] || exit 0\n"
                               "echo \"$*\" >arguments\n"
                               "eval \"set -- ${*: -1}\" && cat \"$2\" >hosts\n");
  return shell("env PATH=\"$PWD/bin:$PATH\" SLURM_JOB_ID=7 SLURM_NTASKS_PER_NODE=8 %s "
               "bash '" SOURCE_DIR "/configs/slurm.sbatch' demo",
               variables);
}

static void the_batch_script_gives_each_node_its_tasks(void **state) {
  static const char *const cases[][3] = {
      {"SLURM_JOB_NODELIST=a,b SLURM_NTASKS=7 SLURM_TASKS_PER_NODE=4,3", "--ranks 7 ",
       "a slots=4\nb slots=3\n"},
      {"SLURM_JOB_NODELIST=a,b,c,d,e 'SLURM_TASKS_PER_NODE=12(x2),1,3(x2)'", "--ranks 31 ",
       "a slots=12\nb slots=12\nc slots=1\nd slots=3\ne slots=3\n"},
      {"SLURM_JOB_NODELIST=a,b", "--ranks 16 ", "a slots=8\nb slots=8\n"}};
  for (size_t i = 0; i < COUNT_OF(cases); i++) {
    struct exit exit = submit(cases[i][0]);
    assert_exit(exit, 0);
    assert_contains(read_text("arguments", NULL), cases[i][1]);
    assert_string_equal(read_text("hosts", NULL), cases[i][2]);
  }
  struct exit exit = submit("SLURM_JOB_NODELIST=a,b,c SLURM_TASKS_PER_NODE=4,3");
  assert_exit(exit, 1);
  assert_contains(exit.err, "3 nodes");
}

RUN_TESTS(TEST(a_shell_under_srun_supervises_its_own_ranks),
          TEST(the_users_binding_does_not_clash_with_the_default),
          TEST(a_list_of_variables_reaches_the_ranks_beside_ours),
          TEST(the_batch_script_gives_each_node_its_tasks))
