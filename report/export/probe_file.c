#include "report/export/probe_file.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include "report/export/run_folder.h"

#define FILE_NAME "probe.json"

bool probe_file_check(const char *folder, struct error *error) {
  struct path name = path_join(folder, FILE_NAME);
  struct stat status;
  return folder_check_can_make(folder, error) &&
         (lstat(name.text, &status) != 0 ||
          fail_input(error, "--out: %s is already there; name another folder", name.text));
}

bool probe_file_save(const char *folder, const json_t *result, struct error *error) {
  struct path name = path_join(folder, FILE_NAME);
  if (!folder_make(folder, error))
    return false;
  int fd = open(name.text, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0666);
  if (fd < 0)
    return fail_write(error, name.text);
  bool ok = json_write_line(fd, name.text, result, JSON_INDENT(2), error);
  if (close(fd) != 0 && ok)
    ok = fail_write(error, name.text);
  if (!ok)
    unlink(name.text);
  return ok;
}
