/* Host lists and hostfiles, and what becomes of them when hosts die. */
#include "run/launch/hostlist.h"

#include "tests/support/support.h"

static struct argv split(const char *text) {
  struct argv words = {0};
  char *rest = (char *)json_string_value(keep(json_string(text)));
  for (const char *word = NULL; (word = strsep(&rest, " "));)
    argv_add(&words, word);
  return words;
}

static bool read_hostlist(struct hostlist *hostlist, const char *text, struct error *error) {
  struct argv given = split(text);
  bool ok = hostlist_read(hostlist, &given, error);
  argv_free(&given);
  return ok;
}

/* The words that stand for `text` once the host named b has died. */
static const char *without_b(const char *text, struct rank_layout *rank_layout, const char *file) {
  struct error error;
  struct hostlist hostlist;
  struct argv out = {0};
  char joined[512] = "";
  assert_ok(read_hostlist(&hostlist, text, &error));
  for (size_t i = 0; i < hostlist.count; i++)
    hostlist.hosts[i].dead = strcmp(hostlist.hosts[i].name, "b") == 0;
  assert_int_equal(hostlist_count_live(&hostlist), hostlist.count - 1);
  assert_ok(hostlist_rewrite(&hostlist, rank_layout, file, &out, &error));
  for (size_t i = 0; i < out.count; i++)
    text_append(joined, sizeof joined, "%s%s", i ? " " : "", out.items[i]);
  argv_free(&out);
  hostlist_free(&hostlist);
  return json_string_value(keep(json_string(joined)));
}

static void a_list_loses_its_dead_host_and_keeps_its_ranks(void **state) {
  static const struct {
    const char *before, *after;
    int ranks;
    bool oversubscribed;
  } cases[] = {
      {"--host a:2,b:2,c:2 -x N --map-by node", "-x N --map-by node --host a:2,c:2", 4, false},
      {"-H a,b,a -host c", "--host a:2,c:1", 3, false},
      {"--host=a:2,b:2,c:2 --bind-to=core", "--oversubscribe --host a:3,c:3", 6, true},
      {"-H a:2,b:2,c:2 --mapby node --bindto core", "--oversubscribe --host a:3,c:3", 6, true},
      {"-H a:4,b:2,c:1 --oversubscribe", "--oversubscribe --host a:5,c:2", 7, true},
      {"-H a:*,b:*,c:1", "--oversubscribe --host a:4,c:1", 5, false},
      {"-H a:8,b:8,c:8 --map-by ppr:2:node", "--oversubscribe --host a:3,c:3", 6, false},
      {"-H a:8,b:8,c:8 -npernode 1 -v", "-v --oversubscribe --host a:2,c:1", 3, false},
      {"--hostfile unread -H a,b,c", "--oversubscribe --host a:2,c:2", 4, false}};
  for (size_t i = 0; i < COUNT_OF(cases); i++) {
    struct rank_layout rank_layout = {.ranks = cases[i].ranks};
    assert_string_equal(without_b(cases[i].before, &rank_layout, "copy"), cases[i].after);
    assert_int_equal(rank_layout.ranks, cases[i].ranks);
    assert_int_equal(rank_layout.oversubscribed, cases[i].oversubscribed);
  }
  assert_false(path_exists("copy"));
}

static void a_hostfile_is_copied_without_its_dead_host(void **state) {
  const char *text = "# rack 1\r\nme@a slots = 2 max_slots=3\r\n\n  b slots=2 # old\nc\nc\nd cpu=1";
  write_text("hosts", text);
  assert_string_equal(without_b("--hostfile hosts", &(struct rank_layout){.ranks = 5}, "copy"),
                      "--hostfile copy");
  assert_string_equal(read_text("copy", NULL), "me@a slots=2\nc slots=2\nd slots=1\n");
  assert_string_equal(without_b("-machinefile hosts", &(struct rank_layout){.ranks = 10}, ""),
                      "--oversubscribe --host me@a:3,c:4,d:3");
  assert_string_equal(read_text("hosts", NULL), text);
}

static void per_host_ranks_go_with_their_host_unless_another_is_free(void **state) {
  struct rank_layout rank_layout = {.ranks = 6, .per_host = 2};
  assert_string_equal(without_b("-H a:8,b:8,c:8 --map-by ppr:2:node", &rank_layout, ""),
                      "--map-by ppr:2:node --host a:2,c:2");
  assert_int_equal(rank_layout.ranks, 4);
  rank_layout.ranks = 6;
  assert_string_equal(without_b("-H a:2,b:2,c:2,d:2", &rank_layout, ""), "--host a:2,c:2,d:2");
  assert_int_equal(rank_layout.ranks, 6);
  assert_false(rank_layout.oversubscribed);
}

static void a_hostlist_that_cannot_be_rewritten_is_left_alone(void **state) {
  static const char *const cases[][2] = {{"-H +n0,+n1", "'+n0' is not a plain host name"},
                                         {"-H a,:2", "not a plain host name"},
                                         {"-H a:many", "many"},
                                         {"-H a,b --rankfile r", "--rankfile ties ranks"},
                                         {"-H a,b --map-by rankfile:file=r", "ties ranks"},
                                         {"--hostfile ports", "ports:2: only slots"},
                                         {"--hostfile /dev/null", "a second time"},
                                         {"--hostfile gone", "cannot read gone"}};
  struct error error;
  struct hostlist hostlist;
  write_text("ports", "a\nb port=2222\n");
  for (size_t i = 0; i < COUNT_OF(cases); i++) {
    assert_refused(read_hostlist(&hostlist, cases[i][0], &error), cases[i][1]);
    hostlist_free(&hostlist);
  }
  assert_ok(read_hostlist(&hostlist, "-x H --mca host a", &error));
  assert_int_equal(hostlist.count, 0);
  hostlist_free(&hostlist);
}

RUN_TESTS(TEST(a_list_loses_its_dead_host_and_keeps_its_ranks),
          TEST(a_hostfile_is_copied_without_its_dead_host),
          TEST(per_host_ranks_go_with_their_host_unless_another_is_free),
          TEST(a_hostlist_that_cannot_be_rewritten_is_left_alone))
