#include "comm/agenda.h"

#include <stdlib.h>

#include "base/numbers.h"

void agenda_open(struct agenda *agenda) {
  TAILQ_INIT(&agenda->ours);
  TAILQ_INIT(&agenda->theirs);
  TAILQ_INIT(&agenda->meetings);
}

static void free_parcels(struct parcels *parcels) {
  for (struct parcel *parcel = TAILQ_FIRST(parcels), *next = NULL; parcel; parcel = next) {
    next = TAILQ_NEXT(parcel, link);
    free(parcel);
  }
}

void agenda_close(struct agenda *agenda) {
  free_parcels(&agenda->ours);
  free_parcels(&agenda->theirs);
  for (struct meeting *meeting = TAILQ_FIRST(&agenda->meetings), *next = NULL; meeting;
       meeting = next) {
    next = TAILQ_NEXT(meeting, link);
    free(meeting);
  }
  agenda_open(agenda);
}

static void *allocate(struct agenda *agenda, size_t bytes) {
  void *memory = calloc(1, bytes);
  agenda->problem = memory ? agenda->problem : "out of memory";
  return memory;
}

static struct parcel *add_parcel(struct agenda *agenda, struct parcels *list, struct nccl_move move,
                                 int tag, uint64_t serial) {
  struct parcel *parcel = allocate(agenda, sizeof *parcel);
  if (!parcel)
    return NULL;
  *parcel = (struct parcel){.move = move, .tag = tag, .serial = serial};
  TAILQ_INSERT_TAIL(list, parcel, link);
  agenda->changed = true;
  return parcel;
}

struct parcel *agenda_post(struct agenda *agenda, struct nccl_move move, int tag) {
  struct parcel *parcel = add_parcel(agenda, &agenda->ours, move, tag, ++agenda->serials);
  if (parcel && move.peer > agenda->rank)
    agenda->say(agenda->context, move.peer,
                &(struct word){.kind = WORD_POSTED,
                               .tag = tag,
                               .sends = move.sends,
                               .moves = {{parcel->serial, move.bytes}}});
  return parcel;
}

void agenda_forget(struct agenda *agenda, struct parcel *parcel) {
  TAILQ_REMOVE(&agenda->ours, parcel, link);
  free(parcel);
}

static struct meeting *meeting_with(const struct agenda *agenda, int peer) {
  struct meeting *meeting = TAILQ_FIRST(&agenda->meetings);
  while (meeting && meeting->peer != peer)
    meeting = TAILQ_NEXT(meeting, link);
  return meeting;
}

static struct meeting *add_meeting(struct agenda *agenda, int peer, uint64_t least_stamp) {
  struct meeting *meeting = allocate(agenda, sizeof *meeting);
  if (!meeting)
    return NULL;
  meeting->peer = peer;
  meeting->stamp = agenda->clock = max_u64(agenda->clock + 1, least_stamp);
  TAILQ_INSERT_TAIL(&agenda->meetings, meeting, link);
  return meeting;
}

static void settle(struct agenda *agenda, int peer, const struct word *proposal) {
  struct meeting *meeting = add_meeting(agenda, peer, proposal->stamp);
  for (int i = 0; meeting && i < proposal->count; i++) {
    struct parcel *parcel = TAILQ_FIRST(&agenda->ours);
    while (parcel && parcel->serial != proposal->moves[i].serial)
      parcel = TAILQ_NEXT(parcel, link);
    if (!parcel) {
      agenda->problem = "a peer named a message that was never posted";
      return;
    }
    parcel->move.bytes = proposal->moves[i].bytes;
    meeting->parcels[meeting->count++] = parcel;
  }
  if (meeting) {
    meeting->settled = true;
    agenda->say(agenda->context, peer,
                &(struct word){.kind = WORD_SETTLED, .stamp = meeting->stamp});
  }
}

void agenda_hear(struct agenda *agenda, int peer, const struct word *word) {
  struct meeting *proposed = meeting_with(agenda, peer);
  if (word->kind == WORD_POSTED) {
    add_parcel(agenda, &agenda->theirs,
               (struct nccl_move){NULL, word->moves[0].bytes, peer, word->sends}, word->tag,
               word->moves[0].serial);
  } else if (word->kind == WORD_PROPOSED) {
    settle(agenda, peer, word);
  } else if (proposed) {
    proposed->stamp = word->stamp;
    proposed->settled = true;
    agenda->clock = max_u64(agenda->clock, word->stamp);
  }
}

static struct parcel *counterpart_of(const struct agenda *agenda, const struct parcel *ours) {
  struct parcel *theirs = ours->matched ? NULL : TAILQ_FIRST(&agenda->theirs);
  while (theirs && (theirs->matched || theirs->move.peer != ours->move.peer ||
                    theirs->tag != ours->tag || theirs->move.sends == ours->move.sends))
    theirs = TAILQ_NEXT(theirs, link);
  return theirs;
}

/* Of all that match with the peer of `first`, from that one on. */
static void propose(struct agenda *agenda, struct parcel *first) {
  struct meeting *meeting = add_meeting(agenda, first->move.peer, 0);
  struct word word = {.kind = WORD_PROPOSED, .stamp = agenda->clock};
  for (struct parcel *ours = first; meeting && ours && word.count < AGENDA_MOST_MOVES;
       ours = TAILQ_NEXT(ours, link)) {
    struct parcel *theirs = ours->move.peer == meeting->peer ? counterpart_of(agenda, ours) : NULL;
    if (!theirs)
      continue;
    uint64_t sent = (ours->move.sends ? ours : theirs)->move.bytes;
    if (sent > min_u64(ours->move.bytes, theirs->move.bytes))
      agenda->problem = "a message is larger than its receiver expects";
    ours->matched = true;
    word.moves[word.count].serial = theirs->serial;
    word.moves[word.count++].bytes = ours->move.bytes = sent;
    meeting->parcels[meeting->count++] = ours;
    theirs->matched = true;
  }
  if (!agenda->problem)
    agenda->say(agenda->context, first->move.peer, &word);
}

/* With one meeting at a time for each peer, what is posted meanwhile joins up in the next. */
void agenda_propose(struct agenda *agenda) {
  for (struct parcel *ours = agenda->changed ? TAILQ_FIRST(&agenda->ours) : NULL; ours;
       ours = TAILQ_NEXT(ours, link))
    if (counterpart_of(agenda, ours) && !meeting_with(agenda, ours->move.peer))
      propose(agenda, ours);
  for (struct parcel *theirs = agenda->changed ? TAILQ_FIRST(&agenda->theirs) : NULL, *next = NULL;
       theirs; theirs = next) {
    next = TAILQ_NEXT(theirs, link);
    if (theirs->matched) {
      TAILQ_REMOVE(&agenda->theirs, theirs, link);
      free(theirs);
    }
  }
  agenda->changed = false;
}

/* Both ranks must break a tie alike. Ordering pairs by their higher rank and then their lower
 * comes, for the pairs that one rank is in, to the order of its peers. */
static bool is_before(const struct meeting *a, const struct meeting *b) {
  return a->stamp != b->stamp ? a->stamp < b->stamp : a->peer < b->peer;
}

struct meeting *agenda_next(const struct agenda *agenda) {
  struct meeting *first = TAILQ_FIRST(&agenda->meetings);
  for (struct meeting *meeting = first; meeting; meeting = TAILQ_NEXT(meeting, link))
    first = is_before(meeting, first) ? meeting : first;
  return first && first->settled && !agenda->problem ? first : NULL;
}

void agenda_end(struct agenda *agenda, struct meeting *meeting) {
  for (int i = 0; i < meeting->count; i++)
    meeting->parcels[i]->done = true;
  TAILQ_REMOVE(&agenda->meetings, meeting, link);
  free(meeting);
  agenda->changed = true;
}
