#include "report/records/relaunch_info.h"

#include <stdlib.h>

#include "base/heap.h"
#include "base/json_util.h"
#include "base/text.h"

void relaunch_info_add_dead_host(struct relaunch_info *info, const char *name) {
  struct dead_host host;
  text_format(host.name, sizeof host.name, "%s", name);
  ARRAY_APPEND(info->dead_hosts, info->dead_host_count, host);
}

char *relaunch_info_format(const struct relaunch_info *info) {
  json_t *names = json_array();
  for (size_t i = 0; i < info->dead_host_count; i++)
    json_array_append_new(names, json_text(info->dead_hosts[i].name));
  json_t *object =
      json_pack("{so so so so so}", "why", json_text(info->why), "host", json_text(info->host),
                "dead_hosts", names, "detect_s", json_figure(info->detect_s), "noticed_unix_s",
                json_figure(info->noticed_unix_s));
  char *text = json_dumps(object, JSON_COMPACT);
  json_decref(object);
  return text;
}

bool relaunch_info_parse(struct relaunch_info *info, const char *text) {
  json_t *object = json_loads(text, 0, NULL);
  bool is_relaunch = object != NULL;
  *info = (struct relaunch_info){.detect_s = json_figure_at(object, "detect_s"),
                                 .noticed_unix_s = json_figure_at(object, "noticed_unix_s")};
  text_format(info->why, sizeof info->why, "%s", json_text_at(object, "why"));
  text_format(info->host, sizeof info->host, "%s", json_text_at(object, "host"));
  const json_t *names = json_at(object, "dead_hosts");
  for (size_t i = 0; i < json_array_size(names); i++) {
    const char *name = json_string_value(json_array_get(names, i));
    if (name)
      relaunch_info_add_dead_host(info, name);
  }
  json_decref(object);
  return is_relaunch;
}

void relaunch_info_free(struct relaunch_info *info) {
  free(info->dead_hosts);
  info->dead_hosts = NULL;
  info->dead_host_count = 0;
}
