/* Real config.json files are other people's data, and are not in the repository. This test reads a
 * folder of them with a counts.tsv (file, parameters or "refuse"), and is skipped without one. */
#include "tests/support/support.h"
#include "workload/model/model.h"

#define REFERENCE SOURCE_DIR "/../shared/reference"

static void check_folder(const char *folder) {
  char *rest = read_text(path_join(folder, "counts.tsv").text, NULL);
  int checked = 0;
  strsep(&rest, "\n");
  for (char *line = NULL; (line = strsep(&rest, "\n")) && line[0]; checked++) {
    struct path file = path_join(folder, strsep(&line, "\t"));
    struct shape shape;
    struct model model;
    struct error error;
    check(line, "counts.tsv has no count for %s", file.text);
    if (text_starts_with(line, "refuse")) {
      assert_refused(shape_load(&shape, file.text, &error), "is not supported");
      continue;
    }
    assert_ok(shape_load(&shape, file.text, &error) && model_build(&model, &shape, &error));
    assert_int_equal(model.parameters, strtoull(line, NULL, 10));
    model_free(&model);
  }
  assert_true(checked > 0);
}

static void counts_match(void **state) {
  const char *chosen = getenv("TRAINMEM_TEST_CONFIGS");
  check_folder(chosen ? chosen : REFERENCE "/hf");
  if (!chosen && path_is_folder(REFERENCE "/hf-more"))
    check_folder(REFERENCE "/hf-more");
}

int main(void) {
  const struct CMUnitTest tests[] = {TEST(counts_match)};
  const char *chosen = getenv("TRAINMEM_TEST_CONFIGS");
  bool found = path_is_folder(chosen ? chosen : REFERENCE "/hf");
  return found ? cmocka_run_group_tests(tests, NULL, NULL) : 77;
}
