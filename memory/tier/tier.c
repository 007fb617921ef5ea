#include "memory/tier/tier.h"

#include <ctype.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#include "base/text.h"

#define GB UINT64_C(1000000000)
enum { MAX_NODE_NUMBER = 4095 };

const char *const tier_kind_names[] = {"dram", "numa", "file", "modelled", NULL};

const struct tier_preset tier_presets[] = {
    {"cxl",
     {.latency_ns = 300, .bytes_per_s = 20 * GB},
     "x8 Type 3 expanders in Melody (arXiv 2409.14317), second-hand"},
    {"cxl-pool",
     {.latency_ns = 549, .bytes_per_s = 20 * GB, .pooled = true},
     "latency behind a switch in PolarCXLMem (SIGMOD '25), bandwidth of one x8 expander in Melody, "
     "second-hand"},
    {"rdma",
     {.latency_ns = 4500, .bytes_per_s = 11 * GB, .copies = true},
     "100 Gb RDMA in PolarCXLMem (SIGMOD '25), second-hand"},
    {"ntb",
     {.latency_ns = 600, .bytes_per_s = 64 * GB, .copies = true},
     "Dolphin's bound for PCIe NTB, and the specification of PCIe 5 x16, second-hand"},
    {NULL, {0}, NULL}};

const struct tier_preset *tier_find_preset(const char *name) {
  for (const struct tier_preset *preset = tier_presets; preset->name; preset++)
    if (strcasecmp(name, preset->name) == 0)
      return preset;
  return NULL;
}

static bool take_number(const char **text, unsigned least, unsigned most, unsigned *out) {
  char *end = NULL;
  *text += strspn(*text, " ");
  if (!isdigit((unsigned char)**text))
    return false;
  unsigned long number = strtoul(*text, &end, 10);
  *text = end + strspn(end, " ");
  *out = (unsigned)number;
  return number >= least && number <= most;
}

static bool take_sign(const char **text, char sign) {
  bool there = **text == sign;
  *text += there;
  return there;
}

static bool parse_nodes(struct tier *tier, const char *text) {
  do {
    struct tier_node node = {.weight = 1};
    if (tier->node_count == TIER_MAX_NODES ||
        !take_number(&text, 0, MAX_NODE_NUMBER, &node.number) ||
        (take_sign(&text, '*') && !take_number(&text, 1, TIER_MAX_WEIGHT, &node.weight)) ||
        tier_bytes_on_node(tier, node.number, UINT32_MAX) > 0)
      return false;
    tier->nodes[tier->node_count++] = node;
  } while (take_sign(&text, '+'));
  return *text == '\0';
}

/* What follows "KIND:", or NULL. */
static const char *after_kind(const char *text, enum tier_kind kind) {
  size_t length = strlen(tier_kind_names[kind]);
  return strncasecmp(text, tier_kind_names[kind], length) == 0 && text[length] == ':'
             ? text + length + 1
             : NULL;
}

bool tier_parse(struct tier *tier, const char *text, struct error *error) {
  const char *nodes = after_kind(text, TIER_NUMA);
  const char *file = after_kind(text, TIER_FILE);
  const struct tier_preset *preset = tier_find_preset(text);
  char presets[128] = "";
  *tier = (struct tier){.kind = TIER_DRAM};
  if (nodes) {
    tier->kind = TIER_NUMA;
    return parse_nodes(tier, nodes) ||
           fail_input(error,
                      "'%.60s' is not a node such as numa:2, or up to %d different ones with "
                      "weights from 1 to %d, such as numa:0*3+2",
                      text, TIER_MAX_NODES, TIER_MAX_WEIGHT);
  }
  if (file) {
    tier->kind = TIER_FILE;
    return (file[0] && text_format(tier->file.text, sizeof tier->file.text, "%s", file)) ||
           fail_input(error, "the path after file: is empty or too long");
  }
  if (preset)
    *tier = (struct tier){.kind = TIER_MODELLED, .model = preset->model, .preset = preset};
  for (const struct tier_preset *other = tier_presets; other->name; other++)
    text_append(presets, sizeof presets, "%s, ", other->name);
  return preset || strcasecmp(text, tier_kind_names[TIER_DRAM]) == 0 ||
         fail_input(error,
                    "'%.60s' is not a tier; use dram, numa:N, file:PATH, %sor {latency: 300ns, "
                    "bandwidth: 20GB/s}",
                    text, presets);
}

static bool models_equal(const struct tier_model *a, const struct tier_model *b) {
  return a->latency_ns == b->latency_ns && a->bytes_per_s == b->bytes_per_s &&
         a->capacity_bytes == b->capacity_bytes && a->pooled == b->pooled && a->copies == b->copies;
}

bool tier_is_preset(const struct tier *tier) {
  return tier->preset && models_equal(&tier->model, &tier->preset->model);
}

struct path tier_name(const struct tier *tier) {
  struct path name =
      path_join("", tier_is_preset(tier) ? tier->preset->name : tier_kind_names[tier->kind]);
  if (tier->kind == TIER_FILE)
    text_append(name.text, sizeof name.text, ":%s", tier->file.text);
  for (int i = 0; i < tier->node_count; i++) {
    text_append(name.text, sizeof name.text, "%c%u", i ? '+' : ':', tier->nodes[i].number);
    if (tier->nodes[i].weight > 1)
      text_append(name.text, sizeof name.text, "*%u", tier->nodes[i].weight);
  }
  return name;
}

bool tier_equal(const struct tier *a, const struct tier *b) {
  return a->kind == b->kind && models_equal(&a->model, &b->model) &&
         memcmp(a->nodes, b->nodes, sizeof a->nodes) == 0 &&
         strcmp(a->file.text, b->file.text) == 0;
}

bool tier_is_device(const struct tier *tier) {
  return text_starts_with(tier->file.text, "/dev/dax");
}

uint64_t tier_bytes_on_node(const struct tier *tier, unsigned node, uint64_t bytes) {
  uint64_t weight = 0;
  uint64_t total = 0;
  for (int i = 0; i < tier->node_count; i++) {
    weight += tier->nodes[i].number == node ? tier->nodes[i].weight : 0;
    total += tier->nodes[i].weight;
  }
  return total ? bytes / total * weight : 0;
}
