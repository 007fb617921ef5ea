/* Stands between a rank and MPI, and gives one message of gradients the wrong step number. Its
 * receiver then finds an invariant broken, as it would after a defect in the protocol. It strikes
 * only once, so a relaunch would go on to a clean end. */
#include <fcntl.h>
#include <mpi.h>
#include <unistd.h>

#include "comm/comm.h"

enum { GARBLED_STEP = 3 };

int MPI_Isend(const void *buf, int count, MPI_Datatype datatype, int dest, int tag, MPI_Comm comm,
              MPI_Request *request) {
  struct message *message = (struct message *)buf;
  if (tag == TAG_GRADIENTS && message->step == GARBLED_STEP) {
    int fd = open("garbled", O_WRONLY | O_CREAT | O_EXCL, 0666);
    if (fd >= 0) {
      message->step++;
      close(fd);
    }
  }
  return PMPI_Isend(buf, count, datatype, dest, tag, comm, request);
}
