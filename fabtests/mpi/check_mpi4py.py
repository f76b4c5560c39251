"""A self-checking mpi4py program for two or more ranks.

mpi4py asks for MPI_THREAD_MULTIPLE and receives objects by matched probe, so it reaches paths that
the C program does not. Like that program, it demands the library named by WEFT_LIBRARY and ends by
telling how many bytes it sent.
"""
import os
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy
from mpi4py import MPI

world = MPI.COMM_WORLD
rank, ranks = world.rank, world.size
left, right = (rank - 1) % ranks, (rank + 1) % ranks


def check_mapped_library():
    with open("/proc/self/maps") as maps:
        mapped = {line[line.index("/") :].strip() for line in maps if "/libfabric.so" in line}
    assert mapped == {os.path.realpath(os.environ["WEFT_LIBRARY"])}, mapped


def array(owner, count):
    return numpy.arange(count, dtype=numpy.int64) * ranks + owner


def objects():
    sizes = [0, 100, 10_000, 1_000_000]
    for size in sizes:
        send = world.isend({"from": rank, "text": str(rank % 10) * size}, right, tag=1)
        status = MPI.Status()
        assert world.recv(tag=1, status=status) == {"from": left, "text": str(left % 10) * size}
        assert status.source == left
        send.wait()
    return sum(sizes)


def exchange(tag):
    counts = [1, 1000, 500_000]
    for count in counts:
        received = numpy.zeros(count, dtype=numpy.int64)
        world.Sendrecv(array(rank, count), right, tag, received, left, tag)
        assert numpy.array_equal(received, array(left, count))
    return 8 * sum(counts)


def arrays():
    return exchange(2)


def threads():
    assert MPI.Query_thread() == MPI.THREAD_MULTIPLE
    with ThreadPoolExecutor(2) as pool:
        return sum(pool.map(exchange, [3, 4]))


def collectives():
    assert world.bcast(("root", rank), root=1) == ("root", 1)
    assert world.allgather(rank) == list(range(ranks))
    received = world.alltoall([(rank, peer) for peer in range(ranks)])
    assert received == [(peer, rank) for peer in range(ranks)]
    total = numpy.zeros(50_000, dtype=numpy.int64)
    world.Allreduce(array(rank, total.size), total)
    assert numpy.array_equal(total, sum(array(peer, total.size) for peer in range(ranks)))
    return 0


def windows():
    memory = numpy.zeros(10_000, dtype=numpy.int64)
    window = MPI.Win.Create(memory, memory.itemsize, comm=world)
    source = array(rank, memory.size)
    window.Fence()
    window.Put(source, right)
    window.Fence(MPI.MODE_NOSUCCEED)
    assert numpy.array_equal(memory, array(left, memory.size))
    world.Barrier()

    one, ticket = numpy.ones(1, dtype=numpy.int64), numpy.zeros(1, dtype=numpy.int64)
    window.Lock(1, MPI.LOCK_SHARED)
    window.Fetch_and_op(one, ticket, 1)
    window.Unlock(1)
    assert sorted(world.allgather(int(ticket[0]))) == list(range(ranks))
    window.Free()
    return memory.nbytes


check_mapped_library()
payload = 0
for case in [objects, arrays, threads, collectives, windows]:
    print(f"case: {case.__name__}", file=sys.stderr, flush=True)
    payload += case()
    world.Barrier()
MPI.Finalize()
print(f"finished: payload={payload}", file=sys.stderr)
