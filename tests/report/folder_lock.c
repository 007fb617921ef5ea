/* The owner's lock, with and without a file system that has locks; and what `status` makes of it.
 */
#include "report/folder/folder_lock.h"

#include <fcntl.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/clock.h"
#include "report/export/result_common.h"
#include "report/folder/liveness.h"
#include "report/folder/run_folder.h"
#include "tests/support/support.h"

static bool take(struct folder_lock *lock, const char *name, struct error *error) {
  struct path folder = path_join("", name);
  return folder_lock_take(lock, &folder, RUN_LOCK_FILE, error);
}

static void a_lock_that_was_not_used_leaves_nothing(void **state) {
  struct folder_lock lock;
  struct error error;
  write_text("kept/mine", "text");
  assert_ok(take(&lock, "kept/a/b", &error));
  assert_true(folder_lock_is_held("kept/a/b", RUN_LOCK_FILE));
  assert_ok(output_folder_check_free("kept/a/b", &error));
  folder_lock_release(&lock, false);
  assert_false(path_exists("kept/a"));
  assert_true(path_exists("kept/mine"));
}

static void cleaning_removes_our_temporary_files_and_not_a_users(void **state) {
  struct error error;
  write_text("run/result.json.123.part", "ours");
  write_text("run/result.json.old.part", "the user's");
  write_text("run/regions.0.json", "ours");
  write_text("run/steps.jsonl", "ours");
  assert_ok(output_folder_remove_stale("run", &error));
  assert_false(path_exists("run/result.json.123.part") || path_exists("run/regions.0.json"));
  assert_true(path_exists("run/steps.jsonl"));
  assert_ok(output_folder_discard("run", &error));
  assert_false(path_exists("run/steps.jsonl"));
  assert_true(path_exists("run/result.json.old.part"));
}

/* Has the kernel answer this process as Lustre does when it is mounted without locks. */
static bool lose_locks(void) {
  struct sock_filter filter[] = {
      BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr)),
      BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_fcntl, 0, 3),
      BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, args[1])),
      BPF_JUMP(BPF_JMP | BPF_JGE | BPF_K, F_OFD_GETLK, 0, 1),
      BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ERRNO | ENOSYS),
      BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW)};
  struct sock_fprog program = {COUNT_OF(filter), filter};
  return prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) == 0 &&
         prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &program) == 0;
}

enum { CANNOT_TRY = 77 };

/* The child ends without releasing the lock, as a killed owner would. */
static int take_without_locks(void) {
  int status = 0;
  pid_t child = fork();
  if (child == 0) {
    struct folder_lock lock;
    struct error error;
    if (!lose_locks())
      _exit(CANNOT_TRY);
    _exit(take(&lock, "run", &error) ? CODE_OK : (int)error.code);
  }
  waitpid(child, &status, 0);
  return WEXITSTATUS(status);
}

static void without_locks_a_link_keeps_a_second_owner_out(void **state) {
  const char *link = "run/" RUN_LOCK_FILE ".held";
  int first = take_without_locks();
  if (first == CANNOT_TRY)
    skip();
  assert_int_equal(first, CODE_OK);
  assert_int_equal(take_without_locks(), CODE_OK);
  assert_int_equal(unlink(link), 0);
  assert_int_equal(symlink("another-host:1234", link), 0);
  assert_int_equal(take_without_locks(), CODE_BAD_INPUT);
}

static const char *status_after(double quiet_s, const char *host) {
  struct error error;
  json_t *result = json_pack("{si ss so ss}", "schema", 1, "status", "running", "updated_at",
                             result_timestamp(clock_unix_s() - quiet_s), "updated_on", host);
  assert_ok(json_publish(RESULT_FILE, keep(result), true, &error));
  assert_ok(run_folder_read_status(".", &result, &error));
  return json_text_at(keep(result), "status");
}

static void a_run_on_another_host_is_dead_only_once_it_is_also_quiet(void **state) {
  struct folder_lock lock;
  struct error error;
  assert_string_equal(status_after(5, "another-host"), "running");
  assert_string_equal(status_after(500, "another-host"), "failed");
  assert_ok(take(&lock, ".", &error));
  assert_string_equal(status_after(500, "another-host"), "running");
  folder_lock_release(&lock, true);
}

RUN_TESTS(TEST(a_lock_that_was_not_used_leaves_nothing),
          TEST(cleaning_removes_our_temporary_files_and_not_a_users),
          TEST(without_locks_a_link_keeps_a_second_owner_out),
          TEST(a_run_on_another_host_is_dead_only_once_it_is_also_quiet))
