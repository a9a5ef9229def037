"""Runs a function in several processes at once."""

import multiprocessing
import traceback


def together(count, work):
    """What `work(index)` returned in each of `count` forked processes, released together."""
    context = multiprocessing.get_context("fork")
    barrier = context.Barrier(count)

    def child(index, pipe):
        try:
            barrier.wait()
            pipe.send((work(index), None))
        except BaseException:
            pipe.send((None, traceback.format_exc()))

    children = []
    for index in range(count):
        ours, theirs = context.Pipe(duplex=False)
        process = context.Process(target=child, args=(index, theirs))
        process.start()
        theirs.close()
        children.append((process, ours))
    answers = []
    for process, pipe in children:
        with pipe:
            answers.append(pipe.recv())
        process.join()
    for _, failure in answers:
        assert failure is None, failure
    return [value for value, _ in answers]
