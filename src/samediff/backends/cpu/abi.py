"""The calling convention.

Each run has a frame of 64-bit words at the start of its arena: the header below, and then every
address and size that the program uses. A step is `void step(ptr frame, ptr arguments)`, where
`arguments` lists the frame entries that it takes. A step may split its work into parallel tasks,
`void task(ptr frame, ptr arguments, i64 number, i64 count)`.
"""

# Zero until a kernel fails, and then the number of the failed check, counted from 1.
FAILURE = 0
FAILED_VALUE = 1
POOL = 2
# How many threads may share a step's work.
THREADS = 3
# The run's own frame, since a tiled region makes inner ones. Only the root has the words after it.
ROOT_FRAME = 4
# The caller's PyThreadState, for taking the GIL back, and the time of the last check for signals.
THREAD_STATE, LAST_SIGNAL_CHECK = 5, 6
# The position in the table at which the driver goes on after a native loop.
NEXT = 7
HEADER_WORDS = 8

# The value of FAILURE after a signal handler has raised.
INTERRUPTED = -1

STEP_PARAMETERS = "ptr %frame, ptr %arguments"
TASK_PARAMETERS = "ptr %frame, ptr %arguments, i64 %number, i64 %count"
PARALLEL_FOR = "samediff_parallel_for"
# `i1 poll(ptr frame)` says whether the run has failed or been interrupted. The embedder defines it.
POLL = "samediff_poll"
# The word of the pool's state that says how many threads it has.
POOL_THREADS = 8
