/* What the files behind comm/comm.h share. No other file includes this. */
#pragma once

#include "comm/transport/transport.h"

struct comm;

/* Takes the result of a call to the host's or the GPU's transport, and records it if it is a
 * failure. Returns `ok`. */
bool comm_check(struct comm *comm, bool on_gpu, bool ok);

/* Like comm_check(), for a call that has started `request`. */
void comm_check_started(struct comm *comm, struct request *request, bool ok);

/* comm_send_bytes() and comm_receive_bytes(), for bytes that may be on a GPU. */
void comm_send_from(struct comm *comm, struct request *request, const void *data, bool on_gpu,
                    uint64_t bytes, int peer, int tag);
void comm_receive_into(struct comm *comm, struct request *request, void *data, bool on_gpu,
                       uint64_t capacity, int peer, int tag);

/* Stamps, counts and sends a message, or only its header. */
struct message;
void comm_send_message(struct comm *comm, struct request *request, struct message *message,
                       bool with_payload, int peer, int tag);

/* Starts the sends that the modelled link has delayed for long enough. */
void comm_start_due_sends(struct comm *comm);

void comm_start_heartbeats(struct comm *comm);
