#include "run/launch/hostlist.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

#include "base/array.h"
#include "base/files.h"
#include "base/numbers.h"
#include "base/text.h"
#include "base/units.h"

#define BLANKS " \t\r\n"

enum role { ROLE_OTHER, ROLE_LIST, ROLE_FILE, ROLE_PLACEMENT, ROLE_PATTERN, ROLE_RANKFILE };

static const struct mpirun_option {
  const char *name;
  enum role role;
  bool has_value;
} mpirun_options[] = {
    {"H", ROLE_LIST, true},
    {"host", ROLE_LIST, true},
    {"hostfile", ROLE_FILE, true},
    {"machinefile", ROLE_FILE, true},
    {"map-by", ROLE_PLACEMENT, true},
    {"mapby", ROLE_PLACEMENT, true},
    {"rank-by", ROLE_PLACEMENT, true},
    {"rankby", ROLE_PLACEMENT, true},
    {"bind-to", ROLE_PLACEMENT, true},
    {"bindto", ROLE_PLACEMENT, true},
    {"oversubscribe", ROLE_PLACEMENT, false},
    {"nooversubscribe", ROLE_PLACEMENT, false},
    {"cpus-per-proc", ROLE_PATTERN, true},
    {"cpus-per-rank", ROLE_PATTERN, true},
    {"N", ROLE_PATTERN, true},
    {"npernode", ROLE_PATTERN, true},
    {"npersocket", ROLE_PATTERN, true},
    {"ppr", ROLE_PATTERN, true},
    {"pernode", ROLE_PATTERN, false},
    {"rankfile", ROLE_RANKFILE, true},
    {"rf", ROLE_RANKFILE, true},
};

/* mpirun takes one dash or two, and version 5 also takes --name=value. */
static struct mpirun_option find_option(const char *word) {
  const char *name = word + strspn(word, "-");
  size_t length = strcspn(name, "=");
  for (size_t i = 0; name != word && i < COUNT_OF(mpirun_options); i++)
    if (strlen(mpirun_options[i].name) == length && !strncmp(mpirun_options[i].name, name, length))
      return mpirun_options[i];
  return (struct mpirun_option){"", ROLE_OTHER, false};
}

static struct offered_host *mention(struct hostlist *hostlist, const char *name,
                                    struct error *error) {
  struct offered_host *host = hostlist->hosts;
  if (!name[0] || strchr("+^!", name[0]) || strlen(name) >= sizeof host->name) {
    error_set(error, CODE_BAD_INPUT, "'%.60s' is not a plain host name", name);
    return NULL;
  }
  size_t index = 0;
  while (index < hostlist->count && strcmp(host[index].name, name) != 0)
    index++;
  if (index == hostlist->count) {
    host = array_grow(hostlist->hosts, hostlist->count, sizeof *host);
    if (!host) {
      (void)fail_memory(error);
      return NULL;
    }
    hostlist->hosts = host;
    host[hostlist->count++] = (struct offered_host){0};
    text_format(host[index].name, sizeof host->name, "%s", name);
  }
  host[index].mentions++;
  return &host[index];
}

/* "a,b:4,c:*". A bare name is one slot, unless the list only picks from a hostfile. */
static bool read_list(struct hostlist *hostlist, char *list, bool picks, struct error *error) {
  char *rest = NULL;
  for (char *item = strtok_r(list, ",", &rest); item; item = strtok_r(NULL, ",", &rest)) {
    struct offered_host *host = mention(hostlist, strsep(&item, ":"), error);
    uint64_t slots = !item && !picks;
    if (!host || (item && strcmp(item, "*") != 0 && strcmp(item, "auto") != 0 &&
                  !parse_count(item, &slots, error)))
      return false;
    host->slots += slots;
  }
  return true;
}

/* "NAME slots=4 max_slots=8 # comment" */
static bool read_line(void *context, char *line, struct error *error) {
  static const char *const slot_keys[] = {"slots", "cpu", "count", NULL};
  static const char *const limit_keys[] = {"max_slots", "max-slots", "slots_max", "slots-max",
                                           NULL};
  char *rest = NULL;
  line[strcspn(line, "#")] = '\0';
  const char *name = strtok_r(line, BLANKS, &rest);
  struct offered_host *host = name ? mention(context, name, error) : NULL;
  if (!host)
    return !name;
  for (const char *key = NULL; (key = strtok_r(NULL, BLANKS "=", &rest));) {
    const char *value = strtok_r(NULL, BLANKS "=", &rest);
    bool is_limit = text_find(limit_keys, key) >= 0;
    uint64_t count = 0;
    if (!value || (!is_limit && text_find(slot_keys, key) < 0))
      return fail_input(error, "only slots and max_slots are understood, not '%.60s'", key);
    if (!parse_count(value, &count, error))
      return false;
    *(is_limit ? &host->max_slots : &host->slots) += count;
  }
  return true;
}

static bool read_file(struct hostlist *hostlist, const char *name, struct error *error) {
  struct stat status;
  if (stat(name, &status) == 0 && !S_ISREG(status.st_mode))
    return fail_input(error, "%s cannot be read a second time", name);
  hostlist->in_file = true;
  bool ok = file_each_line(name, read_line, hostlist, error);
  for (struct offered_host *host = hostlist->hosts; host < hostlist->hosts + hostlist->count;
       host++)
    if (host->slots == 0) /* a host may be given a line for each slot */
      host->slots = host->mentions > 1 ? host->mentions : host->max_slots;
  return ok;
}

static bool sort_words(struct hostlist *hostlist, const struct argv *given, struct argv *lists,
                       struct argv *files, struct error *error) {
  for (size_t i = 0; i < given->count; i++) {
    const char *word = given->items[i];
    struct mpirun_option option = find_option(word);
    const char *equals = strchr(word, '=');
    bool apart = option.has_value && !equals && i + 1 < given->count;
    const char *value = apart ? given->items[++i] : equals ? equals + 1 : "";
    if (option.role == ROLE_RANKFILE ||
        (option.role == ROLE_PLACEMENT && (strstr(value, "rankfile") || strstr(value, "seq"))))
      return fail_input(error, "%s ties ranks to hosts", word);
    if (option.role == ROLE_LIST || option.role == ROLE_FILE) {
      argv_add(option.role == ROLE_LIST ? lists : files, value);
    } else if (option.role == ROLE_OTHER) {
      argv_add(&hostlist->others, word);
    } else {
      hostlist->patterned |=
          option.role == ROLE_PATTERN || strcasestr(value, "ppr:") || strcasestr(value, "pe=");
      argv_add(&hostlist->placement, word);
      if (apart)
        argv_add(&hostlist->placement, value);
    }
  }
  return !(lists->failed || files->failed) || fail_memory(error);
}

bool hostlist_read(struct hostlist *hostlist, const struct argv *given, struct error *error) {
  struct argv lists = {0};
  struct argv files = {0};
  *hostlist = (struct hostlist){0};
  bool ok = sort_words(hostlist, given, &lists, &files, error);
  for (size_t i = 0; ok && i < lists.count; i++)
    ok = read_list(hostlist, lists.items[i], files.count > 0, error);
  for (size_t i = 0; ok && lists.count == 0 && i < files.count; i++)
    ok = read_file(hostlist, files.items[i], error);
  argv_free(&lists);
  argv_free(&files);
  return ok;
}

size_t hostlist_count_live(const struct hostlist *hostlist) {
  size_t live = 0;
  for (size_t i = 0; i < hostlist->count; i++)
    live += !hostlist->hosts[i].dead;
  return live;
}

static uint64_t known_slots(const struct hostlist *hostlist, const struct offered_host *host) {
  return host->dead || hostlist->patterned ? 0 : host->slots;
}

static bool has_room(const struct offered_host *host, uint64_t slots) {
  return !host->dead && (host->max_slots == 0 || slots < host->max_slots);
}

/* Deals out slots in turn, and returns how many found no taker. */
static uint64_t deal(const struct hostlist *hostlist, uint64_t *slots, uint64_t wanted,
                     bool to_all) {
  for (uint64_t before = 0; wanted > 0 && wanted != before;) {
    before = wanted;
    for (size_t i = 0; wanted > 0 && i < hostlist->count; i++) {
      const struct offered_host *host = &hostlist->hosts[i];
      bool takes = has_room(host, slots[i]) && (to_all || known_slots(hostlist, host) == 0);
      slots[i] += takes;
      wanted -= takes;
    }
  }
  return wanted;
}

/* Every host's slots are spelt out, since Open MPI 5 may put all the excess on the first. Returns
 * whether the slots that the user gave were enough. */
static bool share_out(const struct hostlist *hostlist, struct seating *seating, uint64_t *slots) {
  uint64_t total = 0;
  for (size_t i = 0; i < hostlist->count; i++) {
    const struct offered_host *host = &hostlist->hosts[i];
    slots[i] = seating->per_host && !host->dead ? (uint64_t)seating->per_host
                                                : known_slots(hostlist, host);
    total += slots[i];
  }
  if (seating->per_host)
    seating->ranks = (int)min_u64(total, (uint64_t)seating->ranks);
  uint64_t wanted = (uint64_t)seating->ranks - min_u64(total, (uint64_t)seating->ranks);
  uint64_t excess = deal(hostlist, slots, wanted, false);
  seating->oversubscribed = excess > 0;
  deal(hostlist, slots, excess, true);
  return wanted == 0;
}

static char *spell_hosts(const struct hostlist *hostlist, const uint64_t *slots, bool as_file) {
  char *text = NULL;
  size_t bytes = 0;
  FILE *stream = open_memstream(&text, &bytes);
  if (!stream)
    return NULL;
  for (size_t i = 0; i < hostlist->count; i++) {
    const char *name = hostlist->hosts[i].name;
    if (slots[i] > 0 && as_file)
      fprintf(stream, "%s slots=%" PRIu64 "\n", name, slots[i]);
    else if (slots[i] > 0)
      fprintf(stream, "%s%s:%" PRIu64, ftell(stream) > 0 ? "," : "", name, slots[i]);
  }
  fclose(stream);
  return text;
}

static bool publish(const char *name, const char *text, struct error *error) {
  struct file_draft draft;
  return file_draft_open(&draft, name, error) &&
         file_draft_publish(&draft, file_write(draft.fd, name, text, strlen(text), error), error);
}

bool hostlist_rewrite(const struct hostlist *hostlist, struct seating *seating, const char *file,
                      struct argv *out, struct error *error) {
  uint64_t *slots = calloc(hostlist->count, sizeof *slots);
  if (!slots)
    return fail_memory(error);
  bool as_file = hostlist->in_file && file[0];
  argv_add_all(out, &hostlist->others);
  if (share_out(hostlist, seating, slots))
    argv_add_all(out, &hostlist->placement);
  else /* a batch system's own count of slots would still hold */
    argv_add(out, "--oversubscribe");
  char *hosts = spell_hosts(hostlist, slots, as_file);
  argv_add(out, as_file ? "--hostfile" : "--host");
  argv_add(out, as_file ? file : hosts);
  bool ok =
      ((hosts && !out->failed) || fail_memory(error)) && (!as_file || publish(file, hosts, error));
  free(hosts);
  free(slots);
  return ok;
}

void hostlist_free(struct hostlist *hostlist) {
  free(hostlist->hosts);
  argv_free(&hostlist->placement);
  argv_free(&hostlist->others);
  *hostlist = (struct hostlist){0};
}
