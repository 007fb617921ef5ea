/* The protocol `none`. The home has the only lasting copy, so there is nothing to keep coherent. */
#include "comm/coherence/protocol.h"

const struct protocol protocol_none = {
    .drops_after_read = true,
    .write = protocol_write_around,
    .deliver = protocol_deliver_basic,
};
